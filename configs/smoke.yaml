# distill run --config configs/smoke.yaml --data FILE
# Cost: two to four minutes on 80 pairs. It proves an install from end to end; its figures mean nothing.
format: 1
teacher: minilm
student: tinybert
effort: quick
stand_in: true
verify: false
budget_ms: 30
candidates: 10
settings:
  towers: {schedule: {epochs: 1, min_steps: 0}}
  tinybert: {layers: 2, control: {epochs: 1, min_steps: 0}}
  transfer: {edits_per_sentence: 1, pairs_per_gold: 1}
  probes: {most: 4}
  clinical: {written_triples: 100, rule_made_triples: 30}
  timing: {rounds: 1, round_seconds: 0.05, fewest_pairs: 8}
