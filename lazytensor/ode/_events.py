"""Finds where functions of the state cross zero within a step, on the step's interpolant."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language.records import STATIC
from lazytensor.ode._roots import (
    Piece,
    changes_sign,
    keeps_clear,
    next_crossing,
    root,
    with_derivative,
)
from lazytensor.ode._trials import Arc

MOST_IN_A_STEP = 2**31  # reverse mode needs a bound


@dataclass(frozen=True)
class Event:
    """Fires where the scalar `fn(t, y, p)` crosses or reaches zero, but not where it starts there.

    Args:
        direction: 1 to fire only where it rises as the solve proceeds, -1 where it falls.
        terminal: Whether the solve ends there.
    """

    fn: Callable[[Any, Any, Any], Any]
    direction: int = field(default=0, metadata=STATIC)
    terminal: bool = field(default=True, metadata=STATIC)

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"An Event takes a function fn(t, y, p), not {self.fn!r}.")
        if self.direction not in (-1, 0, 1):
            raise ValueError(f"An Event's direction is -1, 0 or 1, not {self.direction!r}.")
        if self.terminal not in (False, True):
            raise ValueError(f"An Event's terminal is True or False, not {self.terminal!r}.")


class Log(NamedTuple):
    """The occurrences of one event. Those beyond the last row are only counted."""

    found: Tensor
    times: Tensor
    states: Tensor

    @staticmethod
    def empty(rows: int, t: Tensor, y: Tensor) -> "Log":
        times, states = (lt.full((rows, *x.shape), lt.nan, x.dtype) for x in (t, y))
        return Log(lt.zeros((), "int32"), times, states)

    def noted(self, fires: Tensor, t: Tensor, y: Tensor) -> "Log":
        is_kept = fires & (self.found < len(self.times))
        i = lt.minimum(self.found, len(self.times) - 1)
        times, states = (
            rows.at[i].set(lt.where(is_kept, x, rows[i]))
            for rows, x in ((self.times, t), (self.states, y))
        )
        return Log(self.found + fires, times, states)


class Trigger(NamedTuple):
    """What the search needs to know of an event besides its level."""

    direction: int
    terminal: bool

    def crosses(self, before: Tensor, after: Tensor) -> Tensor:
        rises, falls = (before < 0) & (after >= 0), (before > 0) & (after <= 0)
        crosses: Tensor = {0: rises | falls, 1: rises, -1: falls}[self.direction]
        return crosses


class Findings(NamedTuple):
    logs: tuple[Log, ...]
    ended: Tensor
    theta: Tensor  # where it ended, if it did
    piece: Piece


def search(
    triggers: Sequence[Trigger],
    functions: Sequence[Callable[[Tensor, Tensor], Tensor]],
    landmarks: Callable[[Tensor, Tensor], Tensor] | None,
    arc: Arc,
    until: Tensor,
    logs: tuple[Log, ...],
    is_differentiated: bool,
) -> Findings:
    """Notes the events along `arc`, as far as `until` or the first terminal one."""
    frozen = lt.stop_gradient(arc)

    def level(k: int, along: Arc, theta: Tensor) -> Tensor:
        return functions[k](along.time(theta), along.state(theta))

    def levels(theta: Tensor) -> Tensor:
        return lt.stack([level(k, frozen, theta) for k in range(len(triggers))])

    def marks(theta: Tensor) -> Tensor:
        assert landmarks
        return landmarks(frozen.time(theta), frozen.state(theta))

    def crossings(before: Tensor, after: Tensor) -> Tensor:
        return lt.stack([each.crosses(before[k], after[k]) for k, each in enumerate(triggers)])

    def located(k: int, piece: Piece) -> Tensor:
        theta = root(functools.partial(level, k, frozen), piece.low, piece.high)
        if not is_differentiated:
            return theta
        return with_derivative(functools.partial(level, k, arc), theta)

    def noted(before: Findings) -> Findings:
        _, ended, theta, piece = before
        piece = next_crossing(levels, marks if landmarks else None, crossings, piece, until)
        fired = piece.crosses & crossings(levels(piece.low), levels(piece.high))
        roots = [
            lt.cond(fired[k], functools.partial(located, k), lambda piece: piece.high, piece)
            for k in range(len(triggers))
        ]
        for trigger, fires, at in zip(triggers, fired, roots, strict=True):
            if trigger.terminal:
                theta, ended = lt.where(fires & (at <= theta), at, theta), ended | fires
        logs = tuple(
            log.noted(fires & (at <= theta), arc.time(at), arc.state(at))
            for log, fires, at in zip(before.logs, fired, roots, strict=True)
        )
        return Findings(logs, ended, theta, piece)

    def goes_on(found: Findings) -> Tensor:
        return ~found.ended & (found.piece.high < end)

    is_quiet = keeps_clear(levels)
    if landmarks:
        is_quiet = is_quiet & ~lt.any(changes_sign(marks(lt.zeros(())), marks(until)))
    end = lt.where(is_quiet, 0, until)
    first = Findings(logs, lt.zeros((), bool), lt.ones(()), Piece.before_the_step())
    findings: Findings = lt.while_loop(goes_on, noted, first, MOST_IN_A_STEP)
    return findings
