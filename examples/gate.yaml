# A gate for CI: `orchestrator run examples/gate.yaml --no-ray` exits with 3 if a check fails.
# Put your released checkpoint and the candidate here. summary.json has each check's outcome.
name: gate
models:
  - {path: distilbert/distilbert-base-uncased-finetuned-sst-2-english, as: released}
  - {path: distilbert/distilbert-base-uncased-finetuned-sst-2-english, as: candidate}
datasets: [movie_reviews]
methods: [none]
evaluation:
  examples: 200
  attacks: [{name: deepwordbug, max_edits: 2}]
  audit_queries: 200
checks:
  - {metric: clean/accuracy, at_least: 0.85, where: {model: candidate}}
  - {metric: clean/accuracy, no_worse_than: released}
  - {metric: audited/accuracy, no_worse_than: released, margin: 0.05}
