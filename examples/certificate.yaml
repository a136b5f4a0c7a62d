# A certificate that holds, for a LoRA classifier whose prior is trained on half of the rows.
name: certificate
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [sst2]
methods: [finetune]
training: {epochs: 6, learning_rate: 5e-3, batch_size: 32, lora: {rank: 4}, prior_fraction: 0.5}
evaluation:
  perturbations: [typo, synonym]
  bounds: [certificate, {name: certificate, perturbation: typo}]
