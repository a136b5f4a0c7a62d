# examples/leaderboard.yaml as it was run on a GPU; see docs/evidence.md.
name: leaderboard
models: [{path: sentence-transformers/all-MiniLM-L6-v2, as: minilm}]
datasets: [sst2]
methods: [finetune, label_smoothing, pgd, freelb, freelb++, tavat, infobert, flooding_x, dsrm, r3f, smart,
          augment, adversarial_training, ascc, ranmask, cert_ed]
seeds: [0, 1, 2]
training: {epochs: 2, learning_rate: 1e-4, batch_size: 32}
evaluation:
  examples: 200
  attacks: [standard]
  synonyms: synonyms.json
overrides:  # on a GPU, these methods' steps can be replayed as graphs
  - where: {method: [finetune, label_smoothing, pgd, freelb, freelb++, tavat, flooding_x, dsrm, r3f, smart]}
    training: {capture: true}
