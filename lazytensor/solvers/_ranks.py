"""What the ranks of a distributed run must settle between slices, lest one be left waiting."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import lazytensor as lt

if TYPE_CHECKING:
    from lazytensor.dist._group import Group


class Agreement:
    """For one run. Without `ranks` there is nobody to agree with."""

    def __init__(self, ranks: Group | None) -> None:
        self._ranks = ranks if ranks and ranks.size > 1 else None
        self._is_interrupted = False

    @property
    def speaks(self) -> bool:
        """Whether this process shows progress and warnings."""
        return not (self._ranks and self._ranks.rank)

    def least(self, count: int) -> int:
        """Of the iterations that the ranks want next. One that has had Ctrl-C wants none."""
        if not self._ranks:
            return count
        wish = 0 if self._is_interrupted else count
        return int(lt.dist.allreduce(wish, "min", self._ranks.given))

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the block. Among ranks it waits for `least`, and only a second one raises."""
        if not self._ranks:
            with contextlib.suppress(KeyboardInterrupt):
                yield
            return
        usual = signal.default_int_handler
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not usual:
            yield
            return

        def note(*_: Any) -> None:
            self._is_interrupted = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
