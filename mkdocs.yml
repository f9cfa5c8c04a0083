# The manual as a site. `make docs` builds it, and docs/development.md explains the hooks.
site_name: abstain
site_description: Classifiers that may answer "I don't know"
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Getting started:
      - Overview: index.md
      - tutorial.md
      - glossary.md
  - Research:
      - research.md
      - extending.md
      - checking.md
      - sweeps.md
      - reports.md
      - comparing.md
      - python.md
      - wandb.md
      - deferral.md
      - pu.md
  - Production:
      - tables.md
      - text.md
      - images.md
      - costs.md
      - scorecard.md
      - answers.md
      - deployment.md
      - segments.md
      - labels.md
      - monitoring.md
      - queue.md
      - reasons.md
  - Reference:
      - commands.md
      - settings.md
      - api.md
      - configuration.md
      - methods.md
      - data.md
      - runs.md
      - development.md
      - Changelog: repository/CHANGELOG.md
  - Results:
      - results.md
      - performance.md

theme:
  name: material
  custom_dir: manual/theme
  font: false # web fonts would come from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.tabs.sticky
    - toc.follow
extra_css: [manual.css]
extra:
  generator: false
  polyfills: [iframe-worker.js] # without one of this name, the offline plugin links to a CDN

hooks:
  - manual/commands.py
  - manual/settings.py
  - manual/repository.py

plugins:
  - offline
  - search:
      # Dots separate words too, so that "folds" finds `data.folds`.
      separator: '[\s\-,:;=()\[\]"/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # Griffe finds none in a NamedTuple
            docstring_section_style: list
            extensions: [manual/docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
