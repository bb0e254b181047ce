# distill run --config configs/sample-bert.yaml
# Cost: see docs/benchmarks.md. It shows the speed of BERT-base and its students; its data is model-labelled.
format: 1
teacher: clinicalbert
effort: quick
stand_in: true
out: reports/sample-bert
