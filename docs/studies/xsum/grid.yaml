# S²R² and its baselines under attack, with a sweep of λ; see docs/evidence.md.
name: xsum
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods: [finetune, r3f, smart, augment, {name: s2r2, lambda: [0, 1, 100]}, none]
seeds: [0, 1, 2]
training:
  epochs: 1
  learning_rate: 2e-3
  batch_size: 4
  max_length: 96
  max_target_length: 48
  max_examples: 256
  lora: {rank: 8}
evaluation:
  examples: 16
  decoding: {max_new_tokens: 32, no_repeat_ngram: 3}
  attacks: [{name: any_typo, max_edits: 2, query_budget: 32}]
  generations: 8
