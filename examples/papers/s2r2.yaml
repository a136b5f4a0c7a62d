# Tables 1 and 2 of the S²R² paper, for a GPU cluster. Try --smoke first.
# The paper gives no training settings, so these are ours. So are `finetune` and the three seeds.
name: s2r2-paper
models:
  - {path: facebook/bart-base, as: bart}
  - {path: google/flan-t5-base, as: flan-t5}
  - {path: mistralai/Mistral-7B-Instruct-v0.2, as: mistral}
datasets: [cnn_dailymail, xsum, pubmed]
exclude:
  - {model: bart, dataset: pubmed}
  - {model: [flan-t5, mistral], dataset: [cnn_dailymail, xsum]}
# R3F is fairseq's. The paper gives no η, so S²R² scales it to the run.
methods: [finetune, {name: r3f, sigma: 1e-5, share_dropout: false}, smart, s2r2]
seeds: [0, 1, 2]
training:
  epochs: 3
  learning_rate: 3e-4
  batch_size: 16
  max_length: 512
  max_target_length: 128
  max_examples: 10000  # the n that its printed bounds imply
  lora: {rank: 16}
evaluation:
  examples: 1000
  decoding: {beams: 4, max_new_tokens: 128, no_repeat_ngram: 3}
  perturbations: [typo, synonym, {name: paraphrase, max_words: 512}]
  bounds: [s2r2]
resources: {cpus: 4, gpus: 1, evaluation: {cpus: 2, gpus: 1}}
overrides:
  - {where: {dataset: cnn_dailymail}, evaluation: {transfer_to: [pubmed]}}
  - {where: {dataset: xsum}, evaluation: {transfer_to: [cnn_dailymail]}}
  - {where: {model: mistral}, training: {gradient_accumulation: 4, gradient_checkpointing: true}}
