"""Runs a measurement in a process of its own, with its own settings and a time limit."""

import contextlib
import fcntl
import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

_TURNS = "BENCHMARK_TURNS"  # names a file that each process holds, and locks alone to time its work


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """The processes that start meanwhile prepare at the same time, but each is timed `alone`."""
    with tempfile.NamedTemporaryFile() as file, environment(**{_TURNS: file.name}):
        yield


@functools.cache
def _turns() -> IO[bytes]:
    return open(os.environ[_TURNS], "rb")


def _hold(kind: int) -> None:
    if _TURNS in os.environ:
        fcntl.flock(_turns(), fcntl.LOCK_UN)  # or two that wait for each other would never go on
        fcntl.flock(_turns(), kind)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    _hold(fcntl.LOCK_EX)
    try:
        yield
    finally:
        _hold(fcntl.LOCK_SH)


def isolated(work: Callable[[], Any], timeout: float | None = None, **variables: str) -> Any:
    """`work()` from a new interpreter. An error, a crash or a hang there raises here."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender))
    with environment(**variables), sender:
        child.start()
    try:
        if not receiver.poll(timeout):
            raise TimeoutError(f"it was stopped after {timeout:.0f} s")
        succeeded, result = receiver.recv()
        child.join(10)  # time to stop its own workers
    except EOFError:
        child.join()
        raise RuntimeError(f"its process ended with status {child.exitcode}") from None
    finally:
        receiver.close()
        child.kill()
        child.join()
    if not succeeded:
        raise RuntimeError(result)
    return result


def _serve(work: Callable[[], Any], sender: Any) -> None:
    try:
        _hold(fcntl.LOCK_SH)
        sender.send((True, work()))
    except Exception as error:
        sender.send((False, f"{type(error).__name__}: {error}"))
    finally:
        _hold(fcntl.LOCK_UN)
