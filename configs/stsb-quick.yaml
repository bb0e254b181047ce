# distill run --config configs/stsb-quick.yaml
# Cost: about half an hour on two cores.
format: 1
teacher: minilm
data: stsb
also_test: biosses
effort: quick
stand_in: true
out: reports/stsb-quick
