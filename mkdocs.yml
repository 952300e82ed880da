site_name: weber_mi
site_description: Psychophysics of magnitude in language models
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate, content.code.copy]
extra_css: [site.css]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight: { pygments_lang_class: true }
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
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - glossary.md
      - models.md
  - Look inside a model:
      - notebook.md
      - prompts.md
      - interventions.md
  - Run a study:
      - running.md
      - report.md
      - tasks.md
      - own-variable.md
      - comparing.md
  - Methods:
      - verdicts.md
      - Choices: choices.md
      - noise.md
      - estimates.md
      - calibration.md
  - Results:
      - atlas.md
      - published.md
      - priors.md
  - Cacioli's paper:
      - paper.md
      - methods.md
      - corpus.md
  - Reference:
      - api.md
      - reference.md
      - run-folder.md
      - performance.md
      - architecture.md
  - Data from elsewhere:
      - Other tools and servers: own-data.md
      - people.md
      - tables.md
