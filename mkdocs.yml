site_name: emjax
site_description: Sequence and tree models from weak supervision, in JAX
use_directory_urls: false  # so that the built site opens from disk

nav:
  - Home: index.md
  - tutorial.md
  - choosing.md
  - switching.md
  - Supervision:
      - few-labels.md
      - partial-labels.md
      - dictionaries.md
      - constraints.md
      - example-labels.md
      - votes.md
      - language-models.md
      - texts.md
      - no-labels.md
  - Models:
      - hmm.md
      - numbers.md
      - series.md
      - crf.md
      - segments.md
      - pretrained.md
      - parsing.md
      - alignment.md
  - Data:
      - data.md
      - files.md
      - tables.md
      - annotations.md
  - Using emjax:
      - command.md
      - training.md
      - inspecting.md
      - errors.md
      - labelling.md
      - saving.md
      - rules.md
      - structures.md
      - extending.md
  - Scale:
      - scale.md
      - cluster.md
  - Background:
      - em.md
      - results.md
      - performance.md
      - architecture.md
      - CHANGELOG.md
  - API reference:
      - reference/training.md
      - reference/data.md
      - reference/models.md
      - reference/emissions.md
      - reference/encoders.md
      - reference/parsers.md
      - reference/aligners.md
      - reference/learners.md
      - reference/constraints.md
      - reference/heuristics.md
      - reference/structures.md
      - reference/metrics.md
      - reference/plots.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site/style.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {default_lang: python}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/site/signatures.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
