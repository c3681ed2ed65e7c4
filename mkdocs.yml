site_name: lazytensor
site_description: Compiles plain NumPy loops into fused CPU and CUDA kernels
use_directory_urls: false # so that site/index.html can be read without a server

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Coming from elsewhere: migrating.md
  - Examples: examples.md
  - The language:
      - Compiling plain NumPy: compile.md
      - Guide: guide.md
      - NumPy: numpy.md
      - Derivatives and batching: transforms.md
      - FFTs, linear algebra, sparse: libraries.md
      - Formulas and random numbers: symbolic.md
  - The libraries:
      - Linear operators: operators.md
      - MRI: mri.md
      - Solvers: solvers.md
      - Robust fits and denoisers: terms.md
      - Tomography: tomography.md
      - Fits and roots: fitting.md
      - Linear systems: systems.md
      - Differential equations: ode.md
      - Training: training.md
  - Running:
      - On a GPU: gpu.md
      - On many processes: distributed.md
      - Performance: performance.md
  - Reference:
      - The language: reference/language.md
      - NumPy's names: reference/numpy.md
      - lt.random: reference/random.md
      - lt.linop: reference/linop.md
      - lt.loss: reference/loss.md
      - lt.prox: reference/prox.md
      - lt.solvers: reference/solvers.md
      - lt.ode: reference/ode.md
      - lt.nn: reference/nn.md
      - lt.optim: reference/optim.md
      - lt.dist: reference/dist.md
  - Developing:
      - Architecture: architecture.md
      - Extending: extending.md

not_in_nav: examples/
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 88
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
