"""Signals, whose handlers Python may run, and raise from, between any two of our steps."""

import _signal as signal  # type: ignore[import-not-found]  # without enums, which cost 30 µs a call
import threading
import traceback
from typing import Any


def is_from_a_handler(error: BaseException) -> bool:
    """As a time limit's is. It says nothing about the program, and must reach the caller."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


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
