"""State that survives `fork`, after which only one of the parent's threads exists."""

import contextlib
import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lock:
    """Re-entrant. In a forked child it is free, even if another thread held it in the parent."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()

    def forget_other_threads(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _after_fork() -> None:
    for lock in _locks:
        lock.forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class lazy(Generic[T]):
    """`functools.cached_property` without the lock that, in Python 3.11, all instances share.

    Threads that ask at once may each compute a value, but all get the first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs have no cycles, and searching them again and again would take as long as building
    them. Of several threads in here, only the first finds it running, and so starts it again.
    """
    if not gc.isenabled():
        yield
        return
    _pausers.append(None)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        del _pausers[-1:]


def _resume_in_child() -> None:
    if _pausers:
        _pausers.clear()
        gc.enable()


_pausers: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
