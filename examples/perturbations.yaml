# The S²R² paper's Tables 1 and 2, with small models in place of its large ones.
name: perturbations
models: [{path: google/flan-t5-small, as: flan-t5-small}]
datasets: [xsum]
methods: [finetune, r3f, smart, s2r2]
training: {epochs: 1, learning_rate: 2e-3, batch_size: 4, max_length: 192, max_target_length: 64, max_examples: 200, lora: {rank: 8}}
evaluation:
  examples: 32
  decoding: {max_new_tokens: 48}
  perturbations: [typo, synonym, {name: paraphrase, max_words: 150}]
  paraphraser: google/flan-t5-small
  bertscore_model: distilbert/distilbert-base-uncased
  attention_shift: true
  bounds: [s2r2]
  transfer_to: [pubmed]
