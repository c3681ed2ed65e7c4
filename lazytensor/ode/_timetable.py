"""Walks along given times in a member's direction: those to sample at, and those to stop at.

The times and the samples may be many, so they are only ever read and written one at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._trials import Field


class Timetable:
    """Monotonic times, numbered in the order in which a member meets them."""

    def __init__(self, times: Tensor, direction: Tensor) -> None:
        self.times, self._direction = times, direction
        self._is_reversed = direction * (times[-1] - times[0]) < 0

    def position(self, k: Tensor) -> Tensor:
        last = len(self.times) - 1
        k = lt.minimum(k, last)
        return lt.where(self._is_reversed, last - k, k)

    def passed(self, k: Tensor, t: Tensor) -> Tensor:
        """How many of the times are not beyond `t`, given that `k` are."""

        def is_behind(k: Tensor) -> Tensor:
            is_ahead = self._direction * (self.times[self.position(k)] - t) > 0
            return (k < len(self.times)) & ~is_ahead

        count: Tensor = lt.while_loop(is_behind, lambda k: k + 1, k)
        return count

    def passed_earlier(self, k: Tensor, t: Tensor) -> Tensor:
        """How many of the times are not beyond `t`, given that at most `k` are."""

        def is_ahead(k: Tensor) -> Tensor:
            latest = self.times[self.position(lt.maximum(k - 1, 0))]
            return (k > 0) & (self._direction * (latest - t) > 0)

        count: Tensor = lt.while_loop(is_ahead, lambda k: k - 1, k)
        return count


class Samples(NamedTuple):
    taken: Tensor
    ys: Tensor

    @staticmethod
    def blank(table: Timetable, y: Tensor) -> "Samples":
        return Samples(
            lt.zeros((), "int32"), lt.full((len(table.times), *y.shape), lt.nan, y.dtype)
        )

    def extended(
        self, table: Timetable, since: Tensor, until: Tensor, state: Callable[[Tensor], Tensor]
    ) -> "Samples":
        def take(k: Tensor, ys: Tensor) -> Tensor:
            i = table.position(k)
            t = table.times[i]
            is_within = (lt.minimum(since, until) <= t) & (t <= lt.maximum(since, until))
            return ys.at[i].set(lt.where(is_within, state(lt.where(is_within, t, since)), lt.nan))

        # Counted first, so that reverse mode can undo the writes without checkpoints.
        taken = table.passed(self.taken, until)
        return Samples(taken, lt.fori_loop(self.taken, taken, take, self.ys))


class Leg(NamedTuple):
    """The stretch from one stop to the next."""

    passed: Tensor
    target: Tensor
    earliest: Tensor  # the times just inside its ends
    latest: Tensor

    @staticmethod
    def after(stops: Timetable, passed: Tensor, t: Tensor, t_final: Tensor) -> "Leg":
        passed = stops.passed(passed, t)
        stop = stops.times[stops.position(passed)]
        is_due = (lt.minimum(t, t_final) < stop) & (stop < lt.maximum(t, t_final))
        target = lt.where(is_due, stop, t_final)
        low, high = lt.stop_gradient((lt.minimum(t, target), lt.maximum(t, target)))
        return Leg(passed, target, lt.nextafter(low, high), lt.nextafter(high, low))

    def confined(self, f: Field) -> Field:
        """`f`, kept on this side of a jump at either end, whether it is written with < or <=."""

        def inside(t: Tensor, y: Tensor) -> Tensor:
            held = lt.stop_gradient(t)
            return f(lt.clip(held, self.earliest, self.latest) + (t - held), y)

        return inside
