# distill run --config configs/paper-compressed.yaml --data DIR --path biosentvec=FILE
# Cost: that of paper.yaml, whose models it reuses from the store, and about as long again for the students.
# Add --dry-run for this machine's estimate, and --stand-in where a checkpoint or BioSentVec cannot be had.
#
# The study of Chen et al. (2021), and every student of ClinicalBERT with its control.
teacher: clinicalbert
student: all
baseline: all
effort: standard
seeds: 10
settings:
  timing: {rounds: 10}
out: runs/paper-compressed
