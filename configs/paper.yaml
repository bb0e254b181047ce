# distill run --config configs/paper.yaml --data DIR --path biosentvec=FILE
# Cost: 30 runs of BERT-base and 30 of the cheap models. Allow about a day on two CPU cores, and 45 GB of store.
# Add --dry-run for this machine's estimate, and --stand-in where a checkpoint or BioSentVec cannot be had.
#
# The study of Chen et al. (2021) on the ClinicalSTS files in DIR. docs/baselines.md lists where it differs.
teacher: none
baseline: all
effort: standard
seeds: 10
settings:
  timing: {rounds: 10}
out: runs/paper
