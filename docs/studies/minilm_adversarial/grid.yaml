# FreeLB and adversarial training on MiniLM, under synonym edits and the audit; see docs/evidence.md.
name: minilm-adversarial
models: [{path: sentence-transformers/all-MiniLM-L6-v2, as: minilm}]
datasets: [{name: sst2, keep_repeats: true}]
methods:
  - finetune
  - {name: freelb, steps: 2, step_size: 0.08, init_magnitude: 0.08}
  - name: adversarial_training
    attack: {name: textfooler, search: gradient, query_budget: 16, max_words_changed: 0.1, min_similarity: null}
seeds: [0, 1, 2]
training: {epochs: 3, learning_rate: 1e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 200
  attacks: [{name: textfooler, max_words_changed: 0.1, min_similarity: 0.840845057}]
  synonyms: synonyms.json
  tagger: textblob
  audit_queries: 500
