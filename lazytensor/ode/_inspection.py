"""Looks at the right-hand side where a step passes a landmark, which its stages may all miss."""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._methods import Arc, Field, like_state
from lazytensor.ode._roots import Levels, changes_sign, root

ASIDE = 2.0**-30  # of a step, from a zero at which there may be 0 / 0
GROSS = 300  # tolerances. An interpolant's slope is far less accurate than its value.
DWARFS = 30
MOST_INSPECTED = 4  # in a step, the earliest first


class _Round(NamedTuple):
    is_pending: Tensor
    rounds: Tensor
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


def misses_a_feature(levels: Levels, defect: Levels, until: Tensor) -> Tensor:
    """Whether, at a zero of the landmarks' `levels`, the `defect` in tolerances is gross."""
    before, after = lt.vmap(levels)(lt.stack([0, until]))
    guesses = before / (before - after)

    def inspected(last: _Round) -> _Round:
        is_next = lt.arange(len(before)) == lt.argmin(lt.where(last.is_pending, guesses, lt.inf))
        zero = root(lambda x: lt.sum(lt.where(is_next, levels(x), 0)), lt.zeros(()), until)
        return _Round(last.is_pending & ~is_next, last.rounds + 1, defect(zero + ASIDE) > GROSS)

    def goes_on(last: _Round) -> Tensor:
        return lt.any(last.is_pending) & (last.rounds < MOST_INSPECTED) & ~last.is_missed

    first = _Round(
        changes_sign(before, after) & (until > 0), lt.zeros((), "int32"), lt.zeros((), bool)
    )
    is_missed: Tensor = lt.while_loop(goes_on, inspected, first).is_missed
    return is_missed
