# A method, an attack and an evaluation from files of your own, swept and tabulated like the built-in ones.
name: plugins
plugins: [embedding_noise.py, look_alikes.py, word_removal.py]
models:
  - {path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}
datasets: [movie_reviews]
methods:
  - finetune
  - {name: embedding_noise, scale: [0.02, 0.05]}
training: {epochs: 1, learning_rate: 5e-4, batch_size: 32}
evaluation:
  examples: 100
  attacks: [{name: look_alikes, max_words_changed: 0.1}]
  custom: [word_removal]
