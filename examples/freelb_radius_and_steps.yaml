# The DSRM paper's Figure 3: FreeLB's radius at ten steps, and its steps at a length of 0.05.
# The paper only plots its values, so these are ours. It needs a GPU.
name: freelb-radius-and-steps
models: [{path: google-bert/bert-base-uncased, as: bert}]
datasets: [imdb]
methods:
  - finetune
  - {name: freelb, as: freelb-radius, steps: 10, step_size: 0.1, epsilon: [0.01, 0.03, 0.1, 0.3, 1.0]}
  - {name: freelb, as: freelb-steps, step_size: 0.05, steps: [2, 5, 10, 20, 30]}
seeds: [0, 1, 2]
training: {epochs: 3, learning_rate: 2e-5, batch_size: 8, max_length: 256}
evaluation:
  examples: 800
  attacks: [textfooler, textbugger, bert_attack]
