# S²R² against its baselines on Flan-T5-small, with attention shift and a certificate.
# Nothing is tuned. R3F's σ is about SMART's radius, and S²R²'s η is 1.
name: xsum
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods: [finetune, {name: r3f, sigma: 0.5}, smart, {name: s2r2, eta: 1}, none]
seeds: [0, 1, 2]
training:
  epochs: 1
  learning_rate: 2e-3
  batch_size: 4
  max_length: 192
  max_target_length: 64
  lora: {rank: 8}
  prior_fraction: 0.5  # train on half of the rows, and certify on the others
  posterior_epochs: 0
evaluation:
  examples: 96
  decoding: {max_new_tokens: 48, no_repeat_ngram: 3}
  perturbations: [typo, synonym, {name: paraphrase, max_words: 140}]
  paraphraser: google/flan-t5-small
  bertscore_model: distilbert/distilbert-base-uncased
  attention_shift: true
  bounds: [s2r2, {name: certificate, draws: 128, deviations: 1, smallest_deviation: 1e-3}]
