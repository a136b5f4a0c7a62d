# Chooses R3F's σ and S²R²'s η on XSum's validation rows; see docs/evidence.md.
name: xsum-search
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods:
  - finetune
  - {name: r3f, lambda: 1, sigma: {low: 0.1, high: 10, log: true}}
  - {name: s2r2, lambda: 1, eta: {low: 0.1, high: 100, log: true}}
seeds: [0]
search: {trials: 4, objective: s2r2/empirical_risk, max_clean_drop: 0.02, training_seed: 0}
training:
  epochs: 1
  learning_rate: 2e-3
  batch_size: 4
  max_length: 192
  max_target_length: 64
  max_examples: 300
  lora: {rank: 8}
evaluation:
  examples: 96
  decoding: {max_new_tokens: 48, no_repeat_ngram: 3}
  perturbations: [typo, synonym, {name: paraphrase, max_words: 140}]
  paraphraser: google/flan-t5-small
  bertscore_model: distilbert/distilbert-base-uncased
  bounds: [s2r2]
overrides:
  # A range of one choice leaves fine-tuning as it is.
  - {where: {method: finetune}, training: {learning_rate: {choices: [2e-3]}}}
