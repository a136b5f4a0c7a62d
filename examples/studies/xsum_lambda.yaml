# S²R²'s λ against the KL, the risk and the paper's bound, at the settings of xsum.yaml.
name: xsum-lambda
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods: [finetune, {name: s2r2, eta: 1, lambda: [0, 1, 10, 100]}]
seeds: [0, 1, 2]
training:
  epochs: 1
  learning_rate: 2e-3
  batch_size: 4
  max_length: 192
  max_target_length: 64
  lora: {rank: 8}
  prior_fraction: 0.5
  posterior_epochs: 0
evaluation:
  examples: 96
  decoding: {max_new_tokens: 48, no_repeat_ngram: 3}
  perturbations: [typo, synonym, {name: paraphrase, max_words: 140}]
  paraphraser: google/flan-t5-small
  bertscore_model: distilbert/distilbert-base-uncased
  bounds: [s2r2]
