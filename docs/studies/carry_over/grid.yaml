# Whether training on one list of synonyms helps against other edits; see docs/evidence.md.
name: carry-over
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [{name: sst2, keep_repeats: true}]
methods:
  - finetune
  - {name: augment, edits: synonyms, rate: 0.25, worst_of: 4}
seeds: [0, 1, 2]
training:
  {epochs: 3, learning_rate: 3e-4, batch_size: 32, max_length: 64, group_by_length: true}
evaluation:
  examples: 300
  attacks:
    - {name: textfooler, max_words_changed: 0.1, min_similarity: 0.840845057}
    - {name: pwws, max_words_changed: 0.1}
    - {name: bert_attack, max_words_changed: 0.1, min_similarity: 0.2}
    - {name: deepwordbug, max_words_changed: 0.1}
  synonyms: synonyms.json
  tagger: textblob
  audit: false
