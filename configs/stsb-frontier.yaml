# distill run --config configs/stsb-frontier.yaml
# Cost: add --dry-run for this machine's estimate. benchmarks/frontier.py makes only the int8 bundles.
#
# Accuracy against speed under one large teacher: its pruned sizes, a cross-encoder student with its own, and ensembles.
format: 1
trained_teacher: [cross-encoder/stsb-roberta-base, sentence-transformers/all-MiniLM-L6-v2]
student: none
named_students:
  tinybert6: {student: tinybert, teacher: cross-encoder/stsb-roberta-base, settings: {layers: 6, layer_weight: 0}}
  # The second teacher lends it vectors, so no assistant is trained.
  bilstm96:
    student: bilstm
    settings:
      token_width: 384
      input_width: 128
      hidden: 96
      teaching: {contrast_weight: 0, gold_repeats: 2, imitation: {batch_size: 128}, scores: {batch_size: 64}}
data: stsb
stand_in: true
prune: [2, 3]
controls: false
clinical: false
# Less text than standard effort reads, to fit an hour of one core.
teacher_pairs: 4000
settings:
  transfer: {max_edits: 8000, max_pairs: 1000}
  substitution: {copies: 1}
  pruning: {ranking_tokens: 12000, repair_tokens: 48000}
  timing: {rounds: 3, round_seconds: 0.2}
