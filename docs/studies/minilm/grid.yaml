# Defences on MiniLM, under synonym edits and the audit; see docs/evidence.md.
name: minilm
models: [{path: sentence-transformers/all-MiniLM-L6-v2, as: minilm}]
datasets: [{name: sst2, keep_repeats: true}]
methods:
  - finetune
  - {name: flooding_x, level: 0.3}
  - {name: dsrm, epsilon: 0.3, held_out: 0.1}
  - {name: augment, edits: synonyms, rate: 0.25, worst_of: 4}
seeds: [0, 1, 2]
training: {epochs: 3, learning_rate: 1e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 200
  attacks: [{name: textfooler, max_words_changed: 0.1, min_similarity: 0.840845057}]
  synonyms: synonyms.json
  tagger: textblob
  audit_queries: 500
