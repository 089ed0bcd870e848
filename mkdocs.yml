site_name: jaxpool
site_description: Fast pooling, convolution and resizing for JAX, with Apple's descriptors

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Tutorial: tutorial.md
  - Installing: install.md
  - Semantics: semantics.md
  - Porting: porting.md
  - accelerate, to_lax and explain: accelerate.md
  - Sharding and export: sharding.md
  - Performance: performance.md
  - FAQ: faq.md
  - Apple:
      - Descriptors and layers: apple-guide.md
      - GPUs: apple-gpu.md
      - Core ML: coreml.md
  - API reference:
      - jaxpool: api.md
      - jaxpool.apple: api-apple.md
  - Development: development.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tabbed:
      alternate_style: true
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - redirects:
      redirect_maps:
        index.md: tutorial.md
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
