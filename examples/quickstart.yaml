# Fine-tuning against training on typos, on a two-layer BERT, in a few minutes on two cores.
name: quickstart
models:
  - {path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}
datasets: [movie_reviews]
methods: [finetune, augment]
seeds: [0, 1]
training:
  {epochs: 2, learning_rate: 1e-3, batch_size: 32, group_by_length: true}
evaluation:
  examples: 200
  attacks: [any_typo, any_unicode]  # the standard attacks that need no download
