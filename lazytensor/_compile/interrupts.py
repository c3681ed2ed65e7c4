"""Holds back Ctrl-C, which Python may raise between any two of our steps."""

import _signal as signal  # type: ignore[import-not-found]  # without enums, which cost 30 µs a call
import threading
from typing import Any


class Deferral:
    """From `begin` to its exit, Ctrl-C waits."""

    _handler: Any = None
    _held: tuple[Any, ...] = ()

    def __enter__(self) -> "Deferral":
        return self

    def begin(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, lambda *held: setattr(self, "_held", held))

    def __exit__(self, *_: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
            if self._held:
                self._handler(*self._held)
