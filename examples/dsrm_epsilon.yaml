# The DSRM paper's Figure 2, at a size for two cores: clean and robust accuracy against ε.
name: dsrm-epsilon
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods: [finetune, {name: dsrm, epsilon: [0.2, 0.35, 0.5, 0.65, 0.8, 1.0]}]
seeds: [0, 1, 2]
training: {epochs: 1, learning_rate: 5e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 200
  attacks: [{name: deepwordbug, max_words_changed: 0.1}]
