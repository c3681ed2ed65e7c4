"""Keeps a call that runs again in Python from printing its first lines twice."""

import contextlib
import sys
import threading
from typing import Any


class _Skipping:
    """Standard output, less what this thread has printed already."""

    def __init__(self, count: int) -> None:
        self._count, self._thread = count, threading.get_ident()

    def __enter__(self) -> None:
        self._stream, self._is_over, sys.stdout = sys.stdout, False, self

    def __exit__(self, *_: object) -> None:
        self._count, self._is_over = 0, True
        while isinstance(sys.stdout, _Skipping) and sys.stdout._is_over:  # threads end in any order
            sys.stdout = sys.stdout._stream

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stream.write(text)
        self._stream.write(text[self._count :])
        self._count = max(self._count - len(text), 0)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def without_repeating(printed: int) -> contextlib.AbstractContextManager[Any]:
    return _Skipping(printed) if printed else contextlib.nullcontext()
