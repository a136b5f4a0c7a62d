# Every defence of the DSRM paper, at a size for two cores. Each scales its strength to the run.
name: all-defences
models:
  - {path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}
datasets: [sst2, qnli]
methods: [finetune, label_smoothing, pgd, freelb, {name: freelb++, steps: 10}, tavat, infobert, flooding_x, dsrm]
training: {epochs: 2, learning_rate: 5e-4, batch_size: 32, group_by_length: true}
evaluation:
  examples: 100
  attacks: [{name: deepwordbug, max_edits: 1}]
