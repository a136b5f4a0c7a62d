# TextFooler's two edits on a two-layer BERT, audited to the exact worst case; see docs/attacks.md.
name: sst2-worst-case
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods: [finetune, {name: flooding_x, level: 0.3}, {name: dsrm, epsilon: 0.3, held_out: 0.1}]
training:
  {epochs: 2, learning_rate: 5e-4, batch_size: 32, max_length: 64, max_examples: 3200,
   group_by_length: true, select: accuracy}
evaluation:
  examples: 100
  attacks: [{name: textfooler, max_edits: 2, min_similarity: null}]
  tagger: textblob
