site_name: robustness-orchestrator
theme: {name: readthedocs, highlightjs: false}  # it would come from a CDN
use_directory_urls: false  # so that site/index.html opens without a server
strict: true
validation: {omitted_files: warn, anchors: warn}
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            preload_modules: [evaluators]
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Walk-throughs:
      - walkthroughs/test-a-model.md
      - walkthroughs/compare-defences.md
      - walkthroughs/write-a-defence.md
      - walkthroughs/notebook.md
  - Concepts: [threat-models.md, worst-case.md, validity.md, statistics.md, glossary.md]
  - Studies: [running.md, testing.md, grid.md, data.md, models.md, search.md, review.md, clusters.md]
  - Parts:
      [methods.md, defences.md, summarisation.md, attacks.md, perturbations.md, bounds.md, plugins.md]
  - Python reference:
      - reference/orchestrator.md
      - reference/trainers.md
      - reference/evaluators.md
      - reference/search_spaces.md
  - Evidence: [results.md, agreement.md, benchmarks.md, citations.md]
  - architecture.md
