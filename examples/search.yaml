# Tunes two methods with as many trials each, then trains the winners on three seeds.
name: search
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods:
  - flooding_x                                              # over its default range
  - {name: dsrm, epsilon: {low: 0.1, high: 1.5, log: true}}
seeds: [0, 1, 2]
search: {trials: 12, objective: deepwordbug/accuracy}
training: {epochs: 1, learning_rate: 5e-4, batch_size: 32, max_examples: 3000}
evaluation:
  examples: 200
  attacks: [{name: deepwordbug, max_words_changed: 0.1}]
