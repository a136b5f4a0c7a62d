# Every defence for classes at its default, under the standard attacks, whose figures are exact.
# It is sized for a GPU. To add a row: --set plugins+=embedding_noise.py --set methods+=embedding_noise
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
