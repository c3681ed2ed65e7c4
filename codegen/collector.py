"""Holds off Python's cycle collector while large graphs are built. They have no cycles, and
searching them again and again would take as long as building them.
"""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Of several threads in here, only the first finds it running, and so starts it again."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
