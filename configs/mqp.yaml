# distill run --config configs/mqp.yaml --text DIR --peer-python peers/bin/python
# Cost: about two and a half hours of one core; add --dry-run for this machine's estimate. DIR holds unlabelled sentences.
#
# Medical question pairs, labelled by doctors (McCreery et al., 2020). No settings are changed.
format: 1
teacher: minilm
student: [tinybert, tower, bilstm, static]
baseline: [cnn, biosentvec, forest]
peer: [sentence-transformers, model2vec]
data: mqp
also_test: biosses
stand_in: true
seeds: 3
model_seeds: {tinybert: 1, tower: 1, bilstm: 1}  # a further seed of these costs over an hour
out: runs/mqp
