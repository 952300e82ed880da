site_name: weber_mi
site_description: Psychophysics of magnitude in language models
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/docstrings.py]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            separate_signature: true
            show_bases: false
            show_docstring_modules: false
            show_root_toc_entry: false
            show_source: false
nav:
  - Home: index.md
  - atlas.md
  - Guide:
      - Tutorial: tutorial.md
      - running.md
      - report.md
      - comparing.md
      - models.md
      - tasks.md
      - own-variable.md
      - own-data.md
      - notebook.md
      - prompts.md
      - interventions.md
      - paper.md
      - published.md
      - corpus.md
      - priors.md
      - glossary.md
  - Methods:
      - verdicts.md
      - choices.md
      - noise.md
      - estimates.md
      - calibration.md
      - methods.md
  - Reference:
      - api.md
      - reference.md
      - run-folder.md
      - performance.md
      - architecture.md
