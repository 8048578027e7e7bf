site_name: clengine
site_description: Contrastive learning in energy-based dynamical systems
strict: true
theme: {name: readthedocs, highlightjs: false}
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
nav:
  - index.md
  - Using it:
      - tutorial.md
      - concepts.md
      - fields.md
      - mechanics.md
      - forces-and-updates.md
      - sampling.md
      - training.md
      - explain.md
      - network.md
      - analysis.md
      - plots.md
      - plugins.md
      - field-plugins.md
      - long-runs.md
  - Reference:
      - spec.md
      - dynamics.md
      - files.md
      - reference.md
      - commands.md
      - result-format.md
  - Evidence:
      - results.md
      - departures.md
      - performance.md
  - architecture.md
  - contributing.md
