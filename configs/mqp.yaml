# distill run --config configs/mqp.yaml --text DIR
# Cost: see docs/benchmarks.md, which also names the text in DIR. It wants a GPU; --dry-run estimates it for a CPU.
#
# Medical question pairs, labelled by doctors (McCreery et al., 2020). No model's settings are changed.
format: 1
teacher: minilm
baseline: [cnn, biosentvec, forest]
data: mqp
also_test: biosses
stand_in: true
settings:
  timing: {rounds: 4, round_seconds: 0.25, fewest_pairs: 32, every_bundle: false}
out: reports/mqp
