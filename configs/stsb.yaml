# distill run --config configs/stsb.yaml --peer-python peers/bin/python
# Cost: add --dry-run for this machine's estimate; allow about five CPU hours.
#
# The study of Chen et al. (2021) on the STS Benchmark, with stand-ins for whatever cannot be had; our students; and peers.
format: 1
trained_teacher: cross-encoder/stsb-roberta-base
student: [tinybert, tower, bilstm, static]
# All of them. BioBERT shares a stand-in with ClinicalBERT, and the first names it.
baseline: [cnn, biosentvec, clinicalbert, bluebert, biobert, forest, ensemble]
peer: all
data: stsb
also_test: biosses
stand_in: true
seeds: 10
model_seeds: {biobert: 1, bluebert: 1, clinicalbert: 1, tinybert: 3, tower: 3, bilstm: 3, static: 3}
teacher_pairs: 20000
# Controls would add a third to the cost. configs/mqp.yaml has them.
controls: false
settings:
  # Teachers and controls train for less than standard effort, to fit two cores. The BERTs get half the epochs at twice
  # Table 1's rate.
  cross-encoder: {schedule: {epochs: 2, learning_rate: 4.0e-5}}
  towers: {schedule: {epochs: 2, min_steps: 50}}
  # One student for each aim, in place of the largest that fits 100 candidates. Contrasts cost Pearson on dev.
  tinybert: {layers: 6, control: {epochs: 2}, teaching: {imitation_share: 0.1}}
  tower: {layers: 2, heads: 12, feed_forward: 1024, control: {epochs: 2}, teaching: {contrast_weight: 0}}
  bilstm: {token_width: 384, input_width: 128, hidden: 96, control: {epochs: 4}, teaching: {contrast_weight: 0}}
  static: {token_width: 256, control: {epochs: 5}, teaching: {contrast_weight: 0}}
  # Short periods, since there are some 50 points.
  timing: {round_seconds: 0.5, fewest_pairs: 32, every_bundle: false}
out: reports/stsb
