# Table 1 of the DSRM paper (Gao et al., 2023), for a GPU cluster. Try --smoke first.
# docs/evidence.md lists where this differs from the paper's own scripts.
# The paper gives no settings for its baselines, so they have those of their reference code. It
# lists four values of ε and no rule to choose one; `search:` would do that on validation.
name: dsrm-paper
models: [{path: google-bert/bert-base-uncased, as: bert}]
datasets: [sst2, qnli, imdb, ag_news]
methods:
  - finetune
  - {name: pgd, step_size: 0.03}
  - {name: freelb, step_size: 0.03}
  - {name: freelb++, step_size: 0.03}
  - {name: tavat, step_size: 0.05}
  - {name: infobert, step_size: 0.04}
  - {name: flooding_x, level: 0.025}
  - {name: dsrm, epsilon: 1.0, held_out: 0.1}
seeds: [0, 1, 2]
training:
  epochs: 8
  max_grad_norm: null  # the authors do not clip
  learning_rate: 2e-5
  batch_size: 16
  max_length: 128
evaluation:
  examples: 1000
  attacks: [textfooler, bert_attack, textbugger]
  encoder: use  # as TextAttack's recipes have it, with their thresholds; needs the `use` extra
resources: {cpus: 2, gpus: 1, evaluation: {cpus: 2, gpus: 0.5}}
overrides:
  # DSRM holds a tenth of the training rows out, so the others train on nine tenths too.
  # SST-2 is attacked whole: GLUE publishes the labels of 872 sentences.
  - {where: {dataset: sst2}, training: {max_examples: 54550}, evaluation: {examples: 872}}
  - {where: {dataset: qnli}, training: {max_examples: 84840}}
  - {where: {dataset: imdb}, training: {max_examples: 20250, batch_size: 8, max_length: 256}}
  - {where: {dataset: ag_news}, training: {max_examples: 97200}}
  - {where: {method: dsrm}, training: {max_examples: null}}
  # The levels of Flooding-X's own scripts.
  - {where: {dataset: sst2, method: flooding_x}, method: {level: [0.1, 0.2]}}
  - {where: {dataset: qnli, method: flooding_x}, method: {level: 0.036}}
  - {where: {dataset: imdb, method: flooding_x}, method: {level: 0.02}}
  - {where: {dataset: imdb, method: freelb++}, method: {steps: 10}}
