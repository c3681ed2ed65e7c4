"""Ends the whole job when one rank fails or leaves, since the others would wait for it for ever."""

import atexit
import contextlib
import functools
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

E = TypeVar("E", bound=BaseException)

PATIENCE = 5.0  # seconds in which all ranks may report an error that they share

# Each tells some ranks that this one leaves. What it gives says whether they all have answered.
farewells: list[Callable[[], Callable[[], bool]]] = []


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
        _watch(MPI)
    return MPI


def _watch(MPI: Any) -> None:
    previous, owner = sys.excepthook, os.getpid()

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        previous(kind, error, trace)
        if os.getpid() == owner and not MPI.Is_finalized():
            sys.stderr.flush()
            if not (is_shared(error) and _leave(PATIENCE)):
                abort(f"stopped with {kind.__name__}")

    def leave(*_: object) -> None:
        if os.getpid() == owner and not MPI.Is_finalized():
            _leave()

    sys.excepthook = report
    atexit.register(leave)
    # MPI.Finalize, which a program may call itself, begins by deleting this attribute.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=leave), True)


def _leave(patience: float = float("inf")) -> bool:
    deadline, pending = time.monotonic() + patience, [start() for start in farewells]
    farewells.clear()
    while pending := [is_answered for is_answered in pending if not is_answered()]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def shared(error: E) -> E:
    """Marks an error that every rank raises at the same point, so that it may be caught."""
    error.is_on_every_rank = True  # type: ignore[attr-defined]
    return error


def is_shared(error: BaseException) -> bool:
    return getattr(error, "is_on_every_rank", False)


def abort(what: str, rank: int | None = None) -> NoReturn:
    world = mpi().COMM_WORLD
    rank = world.rank if rank is None else rank
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not save the job
        sys.stderr.write(f"lazytensor is ending the job, because rank {rank} {what}.\n")
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(0.2)  # a launcher drops the output that it has not yet passed on
    world.Abort(1)
    os._exit(1)


class Committed:
    """Around work in which other ranks wait for this one's messages, so it cannot back out."""

    def __init__(self, ranks: int) -> None:
        self._is_alone = ranks == 1

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and not self._is_alone and not is_shared(error):
            traceback.print_exception(error)
            abort(f"raised {type(error).__name__} in the middle of a distributed call")
