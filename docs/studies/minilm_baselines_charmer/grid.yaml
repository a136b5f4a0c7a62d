# The models of the study `minilm-baselines` under character edits; see docs/evidence.md.
name: minilm-baselines-charmer
models: [{path: sentence-transformers/all-MiniLM-L6-v2, as: minilm}]
datasets: [{name: sst2, keep_repeats: true}]
methods:
  - finetune
  - label_smoothing
  - {name: infobert, steps: 2, step_size: 0.08}
seeds: [0, 1, 2]
training: {epochs: 3, learning_rate: 1e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 128
  attacks: [{name: charmer, max_edits: 1, positions: 1}]
  synonyms: synonyms.json
  tagger: textblob
  audit: false
