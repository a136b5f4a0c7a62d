# The DSRM paper's model and settings, on less data and for less time; see docs/results.md.
name: bert
models: [{path: google-bert/bert-base-uncased, as: bert}]
datasets: [sst2]
methods:
  - finetune
  - {name: flooding_x, level: 0.2}
  - {name: dsrm, epsilon: 1.0}
seeds: [0, 1]
training:
  epochs: 1
  select: last
  max_grad_norm: null
  learning_rate: 2e-5
  batch_size: 16
  max_length: 128
  max_examples: 6228  # as many rows as DSRM has left after it holds a tenth out
evaluation:
  examples: 100
  attacks: [textfooler]
  synonyms: synonyms.json
  tagger: textblob
  audit: true
  audit_queries: 500
overrides:
  - {where: {method: dsrm}, training: {max_examples: null}}
