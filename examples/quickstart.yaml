# Three defences and two attacks on a two-layer BERT, in a few minutes on two cores.
name: quickstart
models:
  - {path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}
datasets: [movie_reviews]
methods:
  - finetune
  - {name: freelb, steps: 2}
  - {name: dsrm, epsilon: 0.5}  # the paper's 1.0 collapses a model this small
seeds: [0, 1]
training: {epochs: 1, learning_rate: 5e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 100
  attacks:  # unlimited, both leave next to nothing of any method
    - {name: deepwordbug, max_words_changed: 0.1}
    - {name: bert_attack, query_budget: 60}
