# distill run --config configs/mqp.yaml --text DIR
# Cost: hours on two cores; add --dry-run for this machine's estimate. DIR holds unlabelled sentences.
#
# Medical question pairs, labelled by doctors (McCreery et al., 2020). No settings are changed.
format: 1
teacher: minilm
baseline: [cnn, biosentvec, forest]
data: mqp
also_test: biosses
stand_in: true
out: reports/mqp
