# distill run --config configs/stsb.yaml --peer-python peers/bin/python
# Cost: about six CPU hours on a CPU with bfloat16; add --dry-run for this machine's estimate.
#
# The study of Chen et al. (2021) on the STS Benchmark, with stand-ins for whatever cannot be had; our students; and peers.
format: 1
trained_teacher: cross-encoder/stsb-roberta-base
student: [tinybert, tower, bilstm, static]
named_students:
  # The study that the paper leads to: its own BERT teaches.
  bert-tinybert: {student: tinybert, teacher: clinicalbert}
  bert-bilstm: {student: bilstm, teacher: clinicalbert}
# BioBERT shares a stand-in with ClinicalBERT, and the first names it.
baseline: [cnn, biosentvec, clinicalbert, bluebert, biobert, forest, ensemble]
peer: all
data: stsb
also_test: biosses
stand_in: true
seeds: 3
model_seeds:
  {biobert: 1, bluebert: 1, clinicalbert: 1, bert-tinybert: 1, bert-bilstm: 1, tower-assistant-control: 0,
   bilstm-assistant-control: 0, static-assistant-control: 0, bert-bilstm-assistant-control: 0}
model_prune: {cross-encoder/stsb-roberta-base: [3, 4], clinicalbert: 3, tinybert: [2, 3]}
teacher_pairs: 12000
settings:
  # Teachers and controls train for less than standard effort, to fit two cores. The BERTs get half the epochs at twice
  # Table 1's rate.
  cross-encoder: {schedule: {epochs: 2, learning_rate: 4.0e-5}}
  towers: {schedule: {epochs: 2, min_steps: 50}}
  # One student for each aim, in place of the largest that fits 100 candidates. Contrasts cost Pearson on dev.
  tinybert: {layers: 6, layer_weight: 0}  # with every label, matching the teacher's layers gains nothing on dev
  tower: {layers: 2, heads: 12, feed_forward: 1024, control: {epochs: 2}, teaching: {contrast_weight: 0}}
  bilstm: {token_width: 384, input_width: 128, hidden: 96, control: {epochs: 4}, teaching: {contrast_weight: 0}}
  static: {token_width: 256, control: {epochs: 5}, teaching: {contrast_weight: 0}}
  # Short periods, since there are some 90 points.
  timing: {round_seconds: 0.5, fewest_pairs: 32, every_bundle: false}
out: reports/stsb
