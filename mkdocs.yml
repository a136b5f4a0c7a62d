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
hooks: [docs/generate.py]
exclude_docs: "*.py\n__pycache__/"
nav:
  - index.md
  - verdicts.md
  - attacks.md
  - methods.md
  - generated-text.md
  - bounds.md
  - grid.md
  - models.md
  - running.md
  - extending.md
  - evidence.md
  - benchmarks.md
  - Reference:
      - reference/settings.md
      - reference/architectures.md
      - reference/citations.md
      - reference/orchestrator.md
      - reference/trainers.md
      - reference/evaluators.md
      - reference/search_spaces.md
