"""Finds where functions of the state cross zero within a step, on the step's interpolant."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language.records import STATIC
from lazytensor.ode._methods import Arc

PIECES = 4  # of a step, each of which is searched, as two crossings in one would cancel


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


class Findings(NamedTuple):
    logs: tuple[Log, ...]
    ended: Tensor
    theta: Tensor  # how far along the arc the solve goes


def search(
    events: Sequence[Event], p: Any, arc: Arc, is_real: Tensor, logs: tuple[Log, ...]
) -> Findings:
    """Notes the events along `arc` up to the first terminal one, unless its step was rejected."""
    levels = [functools.partial(_level, event, p, arc) for event in events]

    def search_piece(k: Tensor, before: Findings) -> Findings:
        low, high = ((k + end).astype(arc.start.t.dtype) / PIECES for end in (0, 1))
        ended, theta, roots = before.ended, before.theta, []
        for event, level in zip(events, levels, strict=True):
            crosses = _crosses(event, level(low), level(high)) & ~before.ended
            root = lt.cond(crosses, functools.partial(_root, level, low, high), lambda: high)
            roots.append((crosses, root))
            if event.terminal:
                theta = lt.where(crosses & (root <= theta), root, theta)
                ended = ended | crosses
        noted = (
            log.noted(crosses & (root <= theta), arc.time(root), arc.state(root))
            for log, (crosses, root) in zip(before.logs, roots, strict=True)
        )
        return Findings(tuple(noted), ended, theta)

    crossings = (
        _crosses(event, level(k / PIECES), level((k + 1) / PIECES))
        for event, level in zip(events, levels, strict=True)
        for k in range(PIECES)
    )
    pieces = lt.where(is_real & functools.reduce(operator.or_, crossings), PIECES, 0)
    nothing = Findings(logs, lt.zeros((), bool), lt.ones_like(arc.start.t))
    findings: Findings = lt.fori_loop(0, pieces, search_piece, nothing)
    return findings


def _level(event: Event, p: Any, arc: Arc, theta: Tensor | float) -> Tensor:
    value = lt.asarray(event.fn(arc.time(theta), arc.state(theta), p))
    if value.size != 1 or value.dtype.kind not in "fi":
        raise ValueError(
            f"An event's fn must give one real number, not {value.dtype}{list(value.shape)}.\n"
            "Give a value that changes sign at the event, and one Event for each condition."
        )
    return value.reshape(()).astype(arc.start.t.dtype)


def _crosses(event: Event, before: Tensor, after: Tensor) -> Tensor:
    rises, falls = (before < 0) & (after >= 0), (before > 0) & (after <= 0)
    crosses: Tensor = {0: rises | falls, 1: rises, -1: falls}[event.direction]
    return crosses


class _Bracket(NamedTuple):
    old: Tensor
    old_level: Tensor
    new: Tensor
    new_level: Tensor
    rounds: Tensor


def _root(level: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """The Illinois method, bisecting in every fourth round so that it ends whatever `level` is.

    The result is at or just past the crossing, so that a solve begun there does not meet it again.
    """
    eps = float(lt.finfo(low.dtype).eps)

    def is_open(b: _Bracket) -> Tensor:
        return (abs(b.new - b.old) > 2 * eps) & (b.new_level != 0)

    def narrowed(b: _Bracket) -> _Bracket:
        secant = b.new - (b.new - b.old) * (b.new_level / (b.new_level - b.old_level))
        inside = lt.clip(secant, lt.minimum(b.old, b.new) + eps, lt.maximum(b.old, b.new) - eps)
        theta = lt.where((b.rounds & 3 == 3) | lt.isnan(secant), (b.old + b.new) / 2, inside)
        value = level(theta)
        flips = (value < 0) != (b.new_level < 0)
        old_level = lt.where(flips, b.new_level, b.old_level / 2)
        return _Bracket(lt.where(flips, b.new, b.old), old_level, theta, value, b.rounds + 1)

    first = _Bracket(low, level(low), high, level(high), lt.zeros((), "int32"))
    last = lt.while_loop(is_open, narrowed, first)
    theta = lt.stop_gradient(
        lt.where(last.new_level == 0, last.new, lt.maximum(last.old, last.new))
    )
    # A Newton step of length zero has the root's derivative, by the implicit function theorem.
    value, slope = lt.jvp(level, (theta,), (lt.ones_like(theta),))
    shift = (value - lt.stop_gradient(value)) / lt.stop_gradient(
        lt.where(abs(slope) > 0, slope, lt.inf)
    )
    root: Tensor = theta - lt.where(lt.isfinite(value), shift, 0)
    return root
