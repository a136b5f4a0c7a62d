# S²R² against R3F and training on edited text, on XSum and in transfer; see docs/evidence.md.
# σ and η are the winners of ../xsum_search/grid.yaml, on validation rows.
name: xsum
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods:
  - finetune
  - {name: r3f, sigma: 5.03}
  - {name: s2r2, eta: 17.6}
  - {name: s2r2, eta: 1.78, as: s2r2_mild}  # the next trial below the winner
  - {name: augment, edits: both, synonyms: wordnet, worst_of: 1, consistency: 1}
  - none
seeds: [0, 1, 2]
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
  transfer_to: [cnn_dailymail]
