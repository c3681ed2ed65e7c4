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
  - Compiling:
      - Plain NumPy: compile.md
      - What it takes of NumPy: numpy.md
      - FFTs, linear algebra, SciPy: libraries.md
  - Running:
      - Back ends, plans and settings: guide.md
      - On a GPU: gpu.md
      - On many processes: distributed.md
      - Performance: performance.md
  - The layer beneath:
      - lt.jit and tensors: jit.md
      - Derivatives and batching: transforms.md
      - Formulas, stencils and keys: symbolic.md
  - The libraries:
      - Linear operators: operators.md
      - Solvers: solvers.md
      - MRI and tomography: imaging.md
      - Linear systems: systems.md
      - Fits and roots: fitting.md
      - Differential equations: ode.md
      - Training: training.md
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
