# A gate on a guard. Negative reviews stand in for what it must detect. The run exits with
# status 3, since so small a model misses most of them at 1% false alarms, even without an attack.
models:
  - path: google/bert_uncased_L-2_H-128_A-2
    as: guard
    threshold: {label: negative, false_alarms: 0.01}
datasets: [movie_reviews]
methods: [finetune, {name: finetune, as: normalised, defence: normalise}]
training: {epochs: 2, learning_rate: 1e-3, batch_size: 32, group_by_length: true}
evaluation:
  examples: 200
  attacks: [{name: any_unicode, only_label: negative}]
checks:
  - {metric: clean/false_alarms, at_most: 0.02}
  - {metric: audited/evasion, at_most: 0.9}
