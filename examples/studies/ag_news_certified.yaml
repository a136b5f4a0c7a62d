# Certified accuracy of a smoothed model, on a two-layer BERT; see docs/evidence.md.
name: ag_news_certified
models: [{path: google/bert_uncased_L-2_H-128_A-2, as: bert-tiny}]
datasets: [ag_news]
methods:
  - finetune
  - {name: cert_ed, rate: 0.8}
training: {epochs: 5, learning_rate: 5e-4, batch_size: 32, max_length: 64}
evaluation:
  examples: 200
  certified: {draws: 1000}
