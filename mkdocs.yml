site_name: neurofault
site_description: A debugger for trained neural networks
strict: true
use_directory_urls: false
exclude_docs: /hooks.py
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another host
  navigation_depth: 2

markdown_extensions:
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            docstring_section_style: list
            filters: ["!^_", "!^summary$"]

nav:
  - index.md
  - Tutorial:
      - install.md
      - tutorial.md
  - How to, by symptom:
      - My accuracy is lower than in training: causes.md
      - My model does not learn: not-learning.md
      - My fine-tuned model is worse: fine-tuning.md
      - My weights, tokenizer or targets may be wrong: around-the-model.md
      - I doubt my labels or my data: data-faults.md
      - My exported model is worse: exports.md
      - My model may have a backdoor: backdoors.md
      - My object detector is worse: detection.md
      - My segmentation model is worse: segmentation.md
      - My text classifier is worse: text.md
      - My model of a table is worse: tables.md
      - My embeddings are worse: embeddings.md
      - I want CI to stop a worse version: ci.md
      - My run is slow or too large: scaling.md
      - My files are refused: troubleshooting.md
      - I want baselines for my own method: own-methods.md
  - Reference:
      - commands.md
      - options.md
      - python.md
      - api.md
      - models.md
      - data.md
      - run-folder.md
      - training.md
      - CHANGELOG.md
  - Explanation:
      - methods.md
      - measures.md
      - performance.md
      - reproduction.md
      - architecture.md
