"""Has a rank of an MPI job watched from its start, as it may fail before it reaches `lt.dist`.

Nothing here starts MPI, which a program that has no use for it must not pay for.
"""

import atexit
import copy
import importlib.util
import os
import signal
import sys
from importlib.machinery import ModuleSpec
from typing import Any

_MODULE = "mpi4py.MPI"


def _watch(MPI: Any) -> None:
    if MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        from lazytensor.dist import _job

        _job.watch(MPI)


class _OnImport:
    """A finder that leaves the finding to the others, and sees MPI once it has started."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec and spec.loader:
            spec.loader = loader = copy.copy(spec.loader)  # it may serve other modules too
            execute = loader.exec_module

            def watched(module: Any) -> None:
                execute(module)
                _watch(module)

            loader.exec_module = watched  # type: ignore[method-assign]
        return spec


def _fail_audibly(owner: int) -> None:
    """MPICH's launcher overlooks a failure before MPI has started, unless a signal caused it."""
    if hasattr(sys, "last_value") and _MODULE not in sys.modules and os.getpid() == owner:
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def watch_for_mpi() -> None:
    if MPI := sys.modules.get(_MODULE):
        _watch(MPI)
        return
    sys.meta_path.insert(0, _OnImport())
    if os.environ.get("PMI_SIZE", "1") != "1" and importlib.util.find_spec("mpi4py"):
        atexit.register(_fail_audibly, os.getpid())
