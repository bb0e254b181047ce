# distill run --config configs/demo.yaml
# Cost: about three minutes of one core. It runs the whole chain on real weights, briefly; its data is model-labelled.
format: 1
teacher: minilm
student: bilstm
effort: quick
controls: false
prune: 2
verify: false
# A fifth of the usual deadline and candidates, since each trial of a bundle lasts 20 deadlines.
budget_ms: 60
candidates: 20
settings:
  towers: {schedule: {epochs: 1, min_steps: 0}}
  bilstm: {teaching: {imitation: {epochs: 2}, scores: {epochs: 1}}}
  transfer: {edits_per_sentence: 1, pairs_per_gold: 0.5}
  pruning: {ranking_tokens: 10000, repair_tokens: 15000}
  probes: {most: 8}
  clinical: {written_triples: 300, rule_made_triples: 50, gold_pairs: 200}
  timing: {round_seconds: 0.1, fewest_pairs: 12}
out: runs/demo
