# `make docs` builds the manual into site/. It needs no network.
site_name: snrbench
hooks: [docs/mkdocs_hooks.py]
use_directory_urls: false # so that the pages open from disk
watch: [README.md, CHANGELOG.md, config, src]

# A broken link or anchor, or a page that the nav leaves out, fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the default fonts come from the web
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub gives, so that one link works there and here.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            line_length: 80
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial:
      - From a plain VAE script: docs/tutorial.md
  - How-to:
      - Check your loss: docs/audit.md
      - Find your log p(x): docs/evaluate.md
      - Choose what to train with: docs/advice.md
      - Use it in your loop: docs/own-loop.md
      - Bring your own model: docs/own-model.md
      - Bring a Pyro model: docs/pyro.md
      - Bring your own data: docs/data.md
      - Write an estimator: docs/own-estimator.md
      - Benchmark an estimator: docs/suite.md
      - Read the report: docs/report.md
      - Run on a cluster: docs/clusters.md
      - Run on a GPU: docs/gpu.md
  - Reference:
      - The config: config/README.md
      - Python calls: docs/api.md
      - Results and the command: docs/results.md
      - Estimators: docs/estimators.md
      - What is measured: docs/measurement.md
      - Training and evaluation: docs/training.md
      - The cross-check: docs/cross-check.md
      - Speed: docs/speed.md
      - Architecture: docs/architecture.md
      - Glossary: docs/glossary.md
      - Upgrading: CHANGELOG.md
  - Studies:
      - The Gaussian study: docs/gaussian-study.md
      - The MNIST study: docs/mnist-study.md
      - The discrete study: docs/discrete-study.md
