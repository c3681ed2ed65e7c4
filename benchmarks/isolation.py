"""Runs a measurement in a process of its own, with its own settings and a time limit."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any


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
        sender.send((True, work()))
    except Exception as error:
        sender.send((False, f"{type(error).__name__}: {error}"))
