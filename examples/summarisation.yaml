# S²R² and its baselines on summaries of NLP papers, in about ten minutes on two cores.
name: summarisation
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [aclsum]
methods: [none, finetune, r3f, smart, s2r2]
training:
  epochs: 1
  learning_rate: 2e-3
  batch_size: 4
  max_length: 192
  max_target_length: 64
  lora: {rank: 8}
evaluation:
  examples: 32
  decoding: {max_new_tokens: 48}
