# distill run --config configs/stsb-quick.yaml
# Cost: over an hour of CPU time on a slow core; see docs/benchmarks.md.
format: 1
teacher: minilm
data: stsb
also_test: biosses
effort: quick
stand_in: true
out: reports/stsb-quick
