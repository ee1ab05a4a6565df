site_name: likelynet
site_dir: build/site
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/site_hooks.py]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site_hooks.py:FamilyFormulas]
            filters: ["!^_"]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - questions.md
  - PyTorch: [pytorch.md, families.md, derivations.md]
  - Tables: [tables.md, answers.md, diagnostics.md, files.md, large-tables.md, model-files.md]
  - Formulas: [linear-models.md, smooths-and-groups.md]
  - reference.md
  - About: [moving.md, limits.md, benchmarks.md, architecture.md]
