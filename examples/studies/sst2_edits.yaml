# Training on edited text against fine-tuning, on a two-layer BERT; see docs/methods.md.
# The defence trains on the synonyms that TextFooler attacks with: `evaluation.synonyms`.
name: sst2-edits
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods:
  - finetune
  - {name: augment, edits: synonyms, rate: 0.25, worst_of: 4}
seeds: [0, 1, 2]
training:
  {epochs: 3, learning_rate: 3e-4, batch_size: 32, max_length: 64, group_by_length: true}
evaluation:
  examples: 300
  attacks: [{name: textfooler, max_words_changed: 0.1}]
  tagger: textblob
