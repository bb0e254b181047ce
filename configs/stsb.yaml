# distill run --config configs/stsb.yaml --text DIR --peer-python peers/bin/python
# Cost: many hours on two cores; add --dry-run for this machine's estimate. DIR holds unlabelled sentences.
#
# The study of Chen et al. (2021) on the STS Benchmark, with stand-ins for whatever cannot be had; our students; and peers.
format: 1
teacher: minilm
student: [tower, bilstm, static]
named_students:
  bert-tinybert: {student: tinybert, teacher: clinicalbert}
  bert-bilstm: {student: bilstm, teacher: clinicalbert}
baseline: all
peer: all
data: stsb
also_test: biosses
stand_in: true
seeds: 10
model_seeds: {biobert: 1, bluebert: 1, clinicalbert: 1, tower: 3, bilstm: 3, static: 3, bert-tinybert: 1, bert-bilstm: 1}
settings:
  # Half of the standard epochs at twice Table 1's rate, to fit a CPU.
  cross-encoder: {schedule: {epochs: 2, learning_rate: 4.0e-5}}
  # An accurate, a balanced and a fastest student, in place of the largest that fits 100 candidates.
  tower: {layers: 3, heads: 8, feed_forward: 768}
  bilstm: {token_width: 384, input_width: 128, hidden: 96}
  static: {token_width: 256}
  # Short rounds, since there are some 60 points.
  timing: {rounds: 4, round_seconds: 0.25, fewest_pairs: 32, every_bundle: false}
out: reports/stsb
