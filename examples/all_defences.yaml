# Every defence of the DSRM paper, at a size for two cores.
# The papers' radii and levels suit BERT-base; a two-layer model collapses under them.
name: all-defences
models:
  - {path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}
datasets: [sst2, qnli]
methods:
  - finetune
  - label_smoothing
  - {name: pgd, step_size: 0.002, init_magnitude: 0.01}
  - {name: freelb, step_size: 0.005, init_magnitude: 0.01}
  - {name: freelb++, steps: 10, step_size: 0.003, init_magnitude: 0.01}
  - {name: tavat, step_size: 0.01, init_magnitude: 0.02, epsilon: 0.03}
  - {name: infobert, step_size: 0.01, init_magnitude: 0.01}
  - {name: flooding_x, level: 0.45}
  - {name: dsrm, epsilon: 0.5}
training: {epochs: 1, learning_rate: 5e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 100
  attacks: [{name: deepwordbug, max_words_changed: 0.1}]
overrides:  # its loss stays higher on QNLI
  - {where: {dataset: qnli, method: flooding_x}, method: {level: 0.6}}
  - {where: {dataset: qnli, method: dsrm}, method: {epsilon: 0.62}}
