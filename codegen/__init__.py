"""The compiler behind lazytensor: Graph, then Stages, then Program, then source and a binary.

Nothing here is public. `docs/architecture.md` follows a program through it.
"""

from codegen import sources as sources
