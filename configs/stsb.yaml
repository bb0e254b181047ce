# distill run --config configs/stsb.yaml
# Cost: two epochs of two BERT-base models, and 30 runs of the cheap ones. Allow two to five hours on two cores.
#
# The study of Chen et al. (2021) on the STS Benchmark, with stand-ins for whatever cannot be had.
format: 1
teacher: none
baseline: all
data: stsb
also_test: biosses
stand_in: true
seeds: 10
model_seeds: {biobert: 1, bluebert: 1, clinicalbert: 1}
settings:
  # Half of the standard epochs at twice Table 1's rate, to fit a CPU.
  cross-encoder: {schedule: {epochs: 2, learning_rate: 4.0e-5}}
out: reports/stsb
