# distill run --config configs/stsb-quick.yaml --peer model2vec --peer-python peers/bin/python
# Cost: about 40 minutes on two cores. The two flags add the peer; docs/studies.md has its environment.
format: 1
teacher: minilm
student: [bilstm, tinybert, static]
data: stsb
also_test: biosses
effort: quick
stand_in: true
settings:
  bilstm: {token_width: 256, input_width: 128, hidden: 96}
  static: {token_width: 256}
out: reports/stsb-quick
