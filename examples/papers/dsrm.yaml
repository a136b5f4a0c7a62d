# Table 1 of the DSRM paper (Gao et al., 2023): 96 cells, for a GPU cluster. Try --smoke first.
# The paper gives no settings for its baselines, so they have those of their reference code. It
# lists four values of ε and no rule to choose one; `search:` would do that on validation.
name: dsrm-paper
models: [{path: google-bert/bert-base-uncased, as: bert}]
datasets: [sst2, qnli, imdb, ag_news]
methods:
  - finetune
  - pgd
  - freelb
  - freelb++
  - tavat
  - infobert
  - flooding_x
  - {name: dsrm, epsilon: 1.0}
seeds: [0, 1, 2]
training: {epochs: 8, keep_best: 3, learning_rate: 2e-5, batch_size: 16, max_length: 128}
evaluation:
  examples: 1000
  attacks: [textfooler, bert_attack, textbugger]
  encoder: use  # as TextAttack's recipes have it; needs the `use` extra
  audit: true   # not in the paper
resources: {cpus: 2, gpus: 1, evaluation: {cpus: 2, gpus: 0.5}}
overrides:
  - {where: {dataset: sst2}, evaluation: {examples: 1821}}  # the whole test split
  - {where: {dataset: imdb}, training: {batch_size: 8, max_length: 256}}
  - {where: {dataset: imdb, method: freelb++}, method: {steps: 10}}
