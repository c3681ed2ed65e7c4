"""Looks at the right-hand side where a step passes a landmark, which its stages may all miss."""

from collections.abc import Callable
from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._methods import Arc, Field, like_state
from lazytensor.ode._roots import Piece, changes_sign, next_crossing, root

ASIDE = 2.0**-30  # of a step, from a zero at which there may be 0 / 0
GROSS = 300  # tolerances. An interpolant's slope is far less accurate than its value.
DWARFS = 30
NEARBY = 2.0**-8  # of a step
REFINEMENTS = 4


class _Search(NamedTuple):
    piece: Piece
    is_missed: Tensor


class _Round(NamedTuple):
    is_pending: Tensor
    is_missed: Tensor


def defects(f: Field, arc: Arc, theta: Tensor) -> Tensor:
    """How far the slope of `arc` is from what `f` asks for there, times the step."""
    y, rise = lt.jvp(arc.state, (theta,), (lt.ones(()),))
    found: Tensor = like_state(arc.end.t - arc.start.t, y) * f(arc.time(theta), y) - rise
    # Rounding beside a 0 / 0 gives infinities too, but there the slope does not turn round.
    is_pole = lt.isinf(found) & changes_sign(arc.start.slope.real, arc.end.slope.real)
    return lt.where(lt.isfinite(found) | is_pole, found, 0)


def pole_weights(arc: Arc) -> Tensor:
    """Those at which a defect is gross if it dwarfs the step's own motion, whatever atol allows."""
    h = like_state(arc.end.t - arc.start.t, arc.start.y)
    motion = abs(h * arc.start.slope) + abs(h * arc.end.slope) + abs(arc.end.y - arc.start.y)
    return lt.where(motion > 0, GROSS / DWARFS / motion, 0)


def is_barred(f: Field, level: Field, arc: Arc, theta: Tensor) -> Tensor:
    """Whether `arc` runs on through a zero of `level` that the state cannot reach.

    The barrier in `y / (K + y)` may be thinner than the tolerance, or than θ resolves. So the zero
    is refined in the state itself, and `f` is asked whether it still advances just before it.
    """
    t, eps = arc.time(theta), float(lt.finfo(arc.start.y.dtype).eps)
    early, y, late = (arc.state(theta + x) for x in (-NEARBY, 0, NEARBY))
    rise, change = late - early, level(t, late) - level(t, early)

    def moved(y: Tensor, by: Tensor) -> Tensor:
        return y - like_state(by / change, y) * rise

    def refined(_: Tensor, y: Tensor) -> Tensor:
        new = moved(y, level(t, y))
        return lt.where(abs(new) < NEARBY * abs(y), 0, new)  # what is left would be rounding

    y = lt.fori_loop(0, REFINEMENTS, refined, y)
    ulps = like_state(2 + lt.arange(y.size).reshape(y.shape) % 7, y)
    y = moved(y, lt.copysign(level(t, y + eps * ulps * y), change))

    def advance(slope: Tensor) -> Tensor:
        """As a fraction of the arc's own."""
        step = like_state(2 * NEARBY * (arc.end.t - arc.start.t), y) * slope
        step = step * lt.where(abs(step) <= abs(rise), 1, abs(rise) / abs(step))
        return level(t, y + step) / change

    return (advance(f(t, y)) < 1 / DWARFS) & (advance(arc.end.slope) > 0)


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
