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
  - Starting:
      - tutorial.md
      - concepts.md
      - spec.md
      - gallery.md
      - notebooks.md
  - Building a network:
      - files.md
      - dynamics.md
      - fields.md
      - training.md
      - forces-and-updates.md
      - mechanics.md
      - sampling.md
  - Working with it:
      - explain.md
      - network.md
      - analysis.md
      - plots.md
      - long-runs.md
      - jax.md
  - Extending it:
      - plugins.md
      - field-plugins.md
      - more-plugins.md
  - Reference:
      - reference.md
      - glossary.md
      - commands.md
      - result-format.md
      - limits.md
  - Evidence:
      - results.md
      - departures.md
      - performance.md
  - architecture.md
  - contributing.md
