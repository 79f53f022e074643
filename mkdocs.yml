site_name: cudnngraph
site_description: Build, autotune and train convolutional encoder/decoders on cuDNN or on SIMD CPU kernels
copyright: MIT licence, The cudnngraph authors
site_dir: build/manual
use_directory_urls: false  # so that the pages open from a disk too

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - A first model:
      - install.md
      - getting-started.md
      - examples.md
  - Bringing a network:
      - pytorch.md
      - onnx.md
      - darknet.md
      - gocunets.md
  - Jobs on folders:
      - tasks.md
      - denoise.md
      - segment.md
      - classify.md
      - images.md
      - bioimage.md
  - GPUs and clusters:
      - gpu.md
      - distributed.md
  - Your own networks:
      - layers.md
      - modules.md
      - training.md
      - tuning.md
      - arrays.md
  - Reference:
      - command-line.md
      - Python API:
          - Overview: reference/index.md
          - reference/builder.md
          - reference/modules.md
          - reference/network.md
          - reference/training.md
          - reference/devices.md
          - reference/images.md
          - reference/tasks.md
          - reference/errors.md
      - formats.md
      - limits.md
      - performance.md
      - architecture.md

theme:
  name: material
  font: false  # the manual fetches nothing from other hosts
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: {icon: material/weather-night, name: Dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: {icon: material/weather-sunny, name: Light colours}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight

extra_css: [site/style.css]
hooks: [docs/site/generated.py]
exclude_docs: |
  site/*.py
  __pycache__/

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_source: false
            signature_crossrefs: true
