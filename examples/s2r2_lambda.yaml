# S²R²'s λ against the KL, the risk and the paper's bound, at a size for two cores.
name: s2r2-lambda
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods: [finetune, {name: s2r2, eta: 1, lambda: [0.1, 1, 10, 100]}]
training:
  {epochs: 1, learning_rate: 2e-3, batch_size: 4, max_length: 192, max_target_length: 64,
   max_examples: 200, lora: {rank: 8}}
evaluation:
  examples: 32
  decoding: {max_new_tokens: 48}
  perturbations: [typo, synonym]
  bertscore_model: distilbert/distilbert-base-uncased
  bounds: [s2r2]
