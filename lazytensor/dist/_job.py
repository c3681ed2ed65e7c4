"""Ends the whole job when one rank fails or leaves, since the others would wait for it for ever."""

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from lazytensor.dist import _board

E = TypeVar("E", bound=BaseException)

PATIENCE = 5.0  # seconds in which all ranks may report an error that they share

farewells: list[Callable[[], None]] = []  # each tells one group that this rank leaves
_unanswered: list[Callable[[], bool]] = []  # each says whether a group has all left too
_lock = threading.Lock()


class _Trail(threading.local):
    def __init__(self) -> None:
        self.meetings: deque[int] = deque(maxlen=10)


trail = _Trail()


@functools.cache
def mpi() -> Any:
    """`mpi4py.MPI`. Importing it starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise ImportError(
            "lt.dist needs mpi4py and an MPI library, which could not be loaded.\nRun `pip install "
            "'lazytensor[mpi]'`, and `pip install mpich` if the machine has no MPI."
        ) from error
    if MPI.Is_initialized() and MPI.COMM_WORLD.size > 1:
        watch(MPI)
    return MPI


@functools.cache
def watch(MPI: Any) -> None:
    previous, owner = sys.excepthook, os.getpid()
    _board.post(None, None)  # a name server may have outlived an earlier job

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        previous(kind, error, trace)
        if os.getpid() == owner and not MPI.Is_finalized():
            sys.stderr.flush()
            if not (is_shared(error) and _leave(PATIENCE)):
                abort(f"rank {MPI.COMM_WORLD.rank} stopped with {kind.__name__}")

    def leave(*_: object) -> None:
        if os.getpid() == owner and not MPI.Is_finalized():
            _leave()

    sys.excepthook = report
    atexit.register(leave)
    # MPI.Finalize, which a program may call itself, begins by deleting this attribute.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=leave), True)


def _leave(patience: float = float("inf")) -> bool:
    _board.post(None, _board.Notice(tuple(trail.meetings)))
    deadline = time.monotonic() + patience
    for farewell in [*farewells]:
        farewell()
    while not all_answered():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def expect(is_answered: Callable[[], bool]) -> None:
    with _lock:
        _unanswered.append(is_answered)


def all_answered() -> bool:
    with _lock:
        _unanswered[:] = [is_answered for is_answered in _unanswered if not is_answered()]
        return not _unanswered


def shared(error: E) -> E:
    """Marks an error that every rank raises at the same point, so that it may be caught."""
    error.is_on_every_rank = True  # type: ignore[attr-defined]
    return error


def is_shared(error: BaseException) -> bool:
    return getattr(error, "is_on_every_rank", False)


def abort(reason: str) -> NoReturn:
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not save the job
        sys.stderr.write(f"lazytensor is ending the job, because {reason}.\n")
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(0.2)  # a launcher drops the output that it has not yet passed on
    mpi().COMM_WORLD.Abort(1)
    os._exit(1)
