# The DSRM paper's model and settings, on less data and for less time; see docs/evidence.md.
name: bert
models: [{path: google-bert/bert-base-uncased, as: bert}]
datasets: [{name: sst2, keep_repeats: true}]
methods:
  - finetune
  - {name: flooding_x, level: 0.2}
  - {name: dsrm, epsilon: 1.0, held_out: 0.1}
seeds: [0, 1]
training:
  epochs: 1
  max_grad_norm: null
  learning_rate: 2e-5
  batch_size: 16
  max_length: 128
  max_examples: 6228  # as many rows as DSRM has left after it holds a tenth out
evaluation:
  examples: 100
  attacks: [{name: textfooler, min_similarity: 0.840845057}]
  synonyms: synonyms.json
  tagger: textblob
  audit_queries: 500
overrides:
  - {where: {method: dsrm}, training: {max_examples: null}}
