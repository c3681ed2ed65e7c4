"""Looks at the right-hand side where a step passes a landmark, which its stages may all miss."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._mass import Matrix
from lazytensor.ode._roots import Piece, changes_sign, next_crossing, root
from lazytensor.ode._trials import Arc, Field, like_state

ASIDE = 2.0**-30  # of a step, from a zero at which there may be 0 / 0
WELL_ASIDE = 2.0**-12  # from one at which there is
GROSS = 300  # tolerances. An interpolant's slope is far less accurate than its value.
DWARFS = 30
LEAP = 8
NEARBY = 2.0**-8  # of a step
REFINEMENTS = 4
RESOLVED = 32  # times its rounding, which a change of a level must be to be measured
MOST_MAGNIFIED = 2.0**60
PROBES = 5  # before a zero: at its rounding, at a half, a quarter and an eighth of that, and on it


class _Search(NamedTuple):
    piece: Piece
    is_missed: Tensor


class _Round(NamedTuple):
    is_pending: Tensor
    is_missed: Tensor


class _Move(NamedTuple):
    scale: Tensor
    change: Tensor


def defects(f: Field, mass: Matrix | None, arc: Arc, theta: Tensor) -> Tensor:
    """How far the slope of `arc` is from what `f` asks for there, times the step."""
    y, rise = lt.jvp(arc.state, (theta,), (lt.ones(()),))
    wanted = like_state(arc.end.t - arc.start.t, y) * f(arc.time(theta), y)
    found: Tensor = wanted - (mass.times(rise) if mass else rise)
    # Rounding beside a 0 / 0 gives infinities too, but there the slope does not turn round.
    is_pole = lt.isinf(found) & changes_sign(arc.start.slope.real, arc.end.slope.real)
    return lt.where(lt.isfinite(found) | is_pole, found, 0)


def pole_weights(arc: Arc) -> Tensor:
    """Those at which a defect is gross if it dwarfs the step's own motion, whatever atol allows."""
    h = like_state(arc.end.t - arc.start.t, arc.start.y)
    motion = abs(h * arc.start.slope) + abs(h * arc.end.slope) + abs(arc.end.y - arc.start.y)
    return lt.where(motion > 0, GROSS / DWARFS / motion, 0)


class Zero:
    """Where a step passes a zero of a `level` that depends on the state.

    The barrier in `y / (K + y)` may be thinner than the tolerance, or than θ resolves. So the zero
    is refined in the state itself.
    """

    def __init__(self, level: Field, arc: Arc, theta: Tensor) -> None:
        self._arc, self._t = arc, arc.time(theta)
        self._level = functools.partial(level, self._t)
        early, y, late = (arc.state(theta + x) for x in (-NEARBY, 0, NEARBY))
        # In a step of few units in the last place, only its ends are far enough apart.
        is_tiny = abs(self._level(late) - self._level(early)) <= RESOLVED * self._rounding(early)
        early, late = lt.where(is_tiny, arc.start.y, early), lt.where(is_tiny, arc.end.y, late)
        self._width = lt.where(is_tiny, 1, 2 * NEARBY)
        self._rise, self._change = late - early, self._level(late) - self._level(early)
        self._is_own_pole = abs(self._level(y)) > abs(self._level(early)) + abs(self._level(late))

        def refined(_: Tensor, y: Tensor) -> Tensor:
            new = self._moved(y, self._level(y))
            return lt.where(abs(new) < NEARBY * abs(y), 0, new)  # what is left would be rounding

        self._y: Tensor = lt.fori_loop(0, REFINEMENTS, refined, y)

    def _moved(self, y: Tensor, by: Tensor) -> Tensor:
        return y - like_state(by / self._change, y) * self._rise

    def _rounding(self, y: Tensor) -> Tensor:
        """Of the level. States move by different amounts, so that they cannot cancel."""
        ulps = like_state(2 + lt.arange(y.size).reshape(y.shape) % 7, y)
        return abs(self._level(y + float(lt.finfo(y.dtype).eps) * ulps * y) - self._level(y))

    def _advance(self, slope: Tensor) -> Tensor:
        """How fast `slope` moves the level there, as a fraction of how fast the step does.

        A move that would be lost to rounding is magnified until it shows.
        """
        (start, end, _), y, most = self._arc, self._y, LEAP * abs(self._rise)
        step = like_state(self._width * (end.t - start.t), y) * slope
        step = lt.where(abs(step) > most, most * lt.sign(step), step)

        def magnified(last: _Move) -> _Move:
            there = y + like_state(last.scale, y) * step
            change = self._level(there) - self._level(y)
            is_lost = abs(change) <= RESOLVED * self._rounding(there)
            return _Move(last.scale * RESOLVED, lt.where(is_lost, 0, change / last.scale))

        first = _Move(lt.ones_like(self._change), lt.zeros_like(self._change))
        last: _Move = lt.while_loop(
            lambda x: (x.change == 0) & (x.scale < MOST_MAGNIFIED), magnified, first
        )
        return last.change / self._change

    def is_removable(self, f: Field) -> Tensor:
        """Whether `f` is 0 / 0 there, and so mere rounding close by."""
        return lt.any(lt.isnan(f(self._t, self._y))) & (abs(self._change) > 0)

    def is_leapt(self) -> Tensor:
        """Whether the step goes far beyond what its slopes explain, as after a stage on a pole."""
        start, end, _ = self._arc
        h, eps = like_state(end.t - start.t, start.y), float(lt.finfo(start.y.dtype).eps)
        explained = abs(h * start.slope) + abs(h * end.slope) + eps * abs(start.y)
        leaps = abs(end.y - start.y) > LEAP * explained
        # Only states that take the level across zero count, not noise in others.
        return changes_sign(
            self._level(lt.where(leaps, start.y, end.y)), self._level(end.y)
        ) & lt.any(leaps)

    def is_barred(self, f: Field) -> Tensor:
        """Whether the step runs on beyond it, although `f` does not advance just before it."""
        end, y, rounding = self._arc.end, self._y, self._rounding(self._y)

        def probed(k: Tensor, is_held: Tensor) -> Tensor:
            aside = lt.where(k < PROBES - 1, rounding / (1 << k).astype(rounding.dtype), 0)
            before = self._moved(y, lt.copysign(aside, self._change))
            return is_held | (self._advance(f(self._t, before)) < 1 / DWARFS)

        is_zero = abs(self._level(y)) <= lt.maximum(self._width * abs(self._change) / 2, rounding)
        runs_on = (self._level(end.y) / self._change > 0) & (self._advance(end.slope) > 0)
        is_held: Tensor = lt.fori_loop(0, PROBES, probed, lt.zeros((), bool))
        return is_zero & ~self._is_own_pole & runs_on & is_held


def misses_a_feature(
    landmarks: Field, arc: Arc, until: Tensor, is_missed: Callable[[Field, Tensor], Tensor]
) -> Tensor:
    """Whether something `is_missed` at any zero of one of the `landmarks`, given it and its θ."""

    def levels(theta: Tensor) -> Tensor:
        return landmarks(arc.time(theta), arc.state(theta))

    def searched(last: _Search) -> _Search:
        piece = next_crossing(levels, None, changes_sign, last.piece, until)
        before, after = lt.vmap(levels)(lt.stack([piece.low, piece.high]))

        def inspected(last: _Round) -> _Round:
            is_next = lt.arange(len(before)) == lt.argmax(last.is_pending)

            def level(t: Tensor, y: Tensor) -> Tensor:
                return lt.sum(lt.where(is_next, landmarks(t, y), 0))

            zero = root(lambda x: level(arc.time(x), arc.state(x)), piece.low, piece.high)
            return _Round(last.is_pending & ~is_next, is_missed(level, zero))

        first = _Round(changes_sign(before, after) & piece.crosses, last.is_missed)
        found = lt.while_loop(lambda x: lt.any(x.is_pending) & ~x.is_missed, inspected, first)
        return _Search(piece, found.is_missed)

    first = _Search(Piece.before_the_step(), lt.zeros((), bool))
    last: _Search = lt.while_loop(lambda x: (x.piece.high < until) & ~x.is_missed, searched, first)
    return last.is_missed
