# The DSRM paper's Figure 2 at the settings of sst2.yaml, with Flooding at the same levels.
name: sst2-epsilon
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods:
  - finetune
  - {name: dsrm, epsilon: [0.2, 0.4, 0.6, 0.8, 1.0]}
  - {name: flooding_x, level: [0.4, 0.6]}
seeds: [0, 1, 2]
training:
  {epochs: 2, learning_rate: 5e-4, batch_size: 32, max_length: 64, max_examples: 3200,
   group_by_length: true}
evaluation:
  examples: 150
  attacks: [{name: textfooler, max_words_changed: 0.1}]
  tagger: textblob
