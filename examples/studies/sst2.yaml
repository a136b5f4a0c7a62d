# DSRM against its baselines on a two-layer BERT, each tuned with four trials; see docs/grid.md.
# Each method searches the one setting that sets its strength, and fine-tuning its learning rate.
name: sst2
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods:
  - {name: finetune, as: untuned}
  - finetune
  - label_smoothing
  - {name: pgd, init_magnitude: 0.01, step_size: {low: 0.001, high: 0.03, log: true}}
  - {name: freelb, init_magnitude: 0.01, step_size: {low: 0.002, high: 0.06, log: true}}
  - {name: freelb++, steps: 10, init_magnitude: 0.01, step_size: {low: 0.001, high: 0.03, log: true}}
  - {name: tavat, init_magnitude: 0.02, epsilon: {low: 0.005, high: 0.15, log: true}}
  - {name: infobert, init_magnitude: 0.01, step_size: {low: 0.004, high: 0.12, log: true}}
  - {name: flooding_x, level: {low: 0.2, high: 0.6}}
  - {name: dsrm, epsilon: {low: 0.2, high: 0.6}}
baseline: untuned
seeds: [0, 1, 2]
search: {trials: 4, objective: textfooler/accuracy}
training:
  {epochs: 2, learning_rate: 5e-4, batch_size: 32, max_length: 64, max_examples: 3200,
   group_by_length: true}
evaluation:
  examples: 150
  attacks:  # unlimited, they leave too little of any method to compare
    - {name: textfooler, max_words_changed: 0.1}
    - {name: textbugger, max_words_changed: 0.1}
    - {name: bert_attack, max_words_changed: 0.1}
  tagger: textblob
overrides:  # the defences all train at this rate, so one row shows fine-tuning at it too
  - {where: {method: untuned}, training: {learning_rate: {choices: [5e-4]}}}
