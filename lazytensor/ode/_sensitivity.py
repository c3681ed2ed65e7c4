"""Brings derivatives into the error control, by carrying *probes* along with the state.

A probe is the state's derivative along one fixed, generic change of all that is differentiated. So
the steps do not depend on the tangent or cotangent, in which a derivative then stays linear.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._transforms.activity import chosen
from lazytensor.ode._control import least_step
from lazytensor.ode._course import Course, Place, Step
from lazytensor.ode._inspection import defects
from lazytensor.ode._linear import where_finite
from lazytensor.ode._modes import Crossing
from lazytensor.ode._stiffness import Rates
from lazytensor.ode._trials import Arc, Point, Trial, least_scale, like_state, squared

SLACK = 4  # times rtol, so that a probe which moves like the state seldom decides a step
DEPTH = 1e-12  # of its peak, below which a probe's error counts for nothing
MOST_FOR_TWO_PROBES = 16  # numbers that are differentiated by


class Probes(NamedTuple):
    """Each field has a row for each probe."""

    y: Tensor
    slope: Tensor  # NaN where the last step has left none to go on with
    peak: Tensor


class Sensitivity:
    """
    Args:
        is_active: Whether `y0`, and then each of the model's operands, is differentiated by.
    """

    def __init__(self, course: Course, is_active: Sequence[bool], rtol: Tensor) -> None:
        y0, operands = course.member.y0, course.member.p
        self.course, self._is_active = course, is_active[1:]
        self._changes = _changes(chosen([y0, *operands], is_active))
        shape = len(self._changes[0]), *y0.shape
        self._first = self._changes.pop(0) if is_active[0] else lt.zeros(shape, y0.dtype)
        self.eps = float(lt.finfo(y0.dtype).eps)
        self.rtol = SLACK * lt.maximum(lt.where(rtol > 0, rtol, 1e-6), 32 * self.eps)

    def begin(self) -> Probes:
        return Probes(self._first, lt.full_like(self._first, lt.nan), _largest(self._first))

    def tangents(
        self, function: Callable[[Any, Sequence[Tensor]], Any], at: Any, tangents: Any
    ) -> Any:
        """Those of `function(at, operands)`, for each probe's row of `tangents`."""
        operands, flags = self.course.member.p, self._is_active

        def by_active(at: Any, values: list[Tensor]) -> Any:
            given = iter(values)
            pairs = zip(operands, flags, strict=True)
            return function(at, [next(given) if flag else x for x, flag in pairs])

        def along(tangents: Any, changes: list[Tensor]) -> Any:
            return lt.jvp(by_active, (at, chosen(operands, flags)), (tangents, changes))[1]

        return lt.vmap(along)(tangents, self._changes)

    def stepped(self, probes: Probes, place: Place, step: Step, gear: Tensor) -> "Probed":
        (t, y, slope), h, course = place.point, step.attempt.h, self.course

        def sloped(y: Tensor, operands: Sequence[Tensor]) -> Tensor:
            return course.field(place, operands)(t, y)

        def tried(start: tuple[Tensor, Tensor], operands: Sequence[Tensor]) -> Trial:
            return course.method.attempt(course.field(place, operands), Point(t, *start), h, gear)

        is_known = lt.all(lt.isfinite(probes.slope))
        slopes = lt.cond(is_known, lambda: probes.slope, lambda: self.tangents(sloped, y, probes.y))
        trials = self.tangents(tried, (y, slope), (probes.y, slopes))
        return Probed(self, probes, place, step, slopes, trials)


class Probed:
    """An attempted step of the probes. Its measures are those of the worst one."""

    def __init__(
        self,
        owner: Sensitivity,
        probes: Probes,
        place: Place,
        step: Step,
        slopes: Tensor,
        trials: Trial,
    ) -> None:
        self._owner, self._probes, self._place, self._step = owner, probes, place, step
        self._slopes, self._trials = slopes, trials
        y, (start, h, _) = probes.y, step.attempt
        size = lt.maximum(abs(y), abs(trials.y))
        peak = lt.fmax(probes.peak, _largest(size)).reshape(-1, *[1] * start.y.ndim)
        floor = max(DEPTH, 8 * owner.eps) * peak + least_scale(y)
        # A jump in a probe's slope, as at a kink, is located no better than time is resolved.
        blur = like_state(4 * least_step(start.t) / abs(h), y) * abs(trials.y - y)
        self._weights = 1 / (owner.rtol * size + floor + blur)
        ratios = squared(where_finite(trials.error * self._weights))
        self.error = lt.max(lt.sum(ratios.reshape(len(y), -1), 1)) * (1 / start.y.size)

    def rates(self) -> Rates:
        start, h, _ = self._step.attempt

        def of(y: Tensor, slope: Tensor, trial: Trial, weights: Tensor) -> Rates:
            return Rates.of(Point(start.t, y, slope), trial, h, weights)

        rates = lt.vmap(of)(self._probes.y, self._slopes, self._trials, self._weights)
        return Rates(*map(lt.max, rates))

    def _along_arc(self, function: Callable[[Arc, Sequence[Tensor]], Tensor]) -> Tensor:
        start, end, bulge = self._step.arc

        def of_parts(parts: Any, operands: Sequence[Tensor]) -> Tensor:
            return function(
                Arc(start._replace(y=parts[0]), end._replace(y=parts[1]), parts[2]), operands
            )

        rows = self._probes.y, self._trials.y, self._trials.bulge
        tangents: Tensor = self._owner.tangents(of_parts, (start.y, end.y, bulge), rows)
        return tangents

    def defect(self, theta: Tensor) -> Tensor:
        field = functools.partial(self._owner.course.field, self._place)
        mass = self._owner.course.method.system.mass
        found = self._along_arc(lambda arc, operands: defects(field(operands), mass, arc, theta))
        return lt.max(where_finite(abs(found) * self._weights))

    def taken(self, crossing: Crossing | None, accepted: Tensor, reached: Place) -> Probes:
        y = lt.where(accepted, self._trials.y, self._probes.y)
        if crossing and (modes := self._place.modes):

            def past_the_switch(arc: Arc, operands: Sequence[Tensor]) -> Tensor:
                theta = self._owner.course.follower(operands).moving(modes, arc, crossing.theta)
                return arc.state(theta) - like_state(arc.time(theta), y) * reached.point.slope

            jumped = functools.partial(self._along_arc, past_the_switch)
            y = lt.cond(accepted & crossing.happens, jumped, lambda: y)
        restarts = self._step.lands | (crossing.happens if crossing else False)
        slope = lt.where(restarts | ~lt.all(lt.isfinite(y)), lt.nan, self._trials.slope)
        y = where_finite(y)
        return Probes(
            y, lt.where(accepted, slope, self._slopes), lt.maximum(self._probes.peak, _largest(y))
        )


def _largest(rows: Tensor) -> Tensor:
    return lt.max(abs(rows).reshape(len(rows), -1), 1)


def _changes(values: Sequence[Tensor]) -> list[Tensor]:
    """For each value, its change in each probe.

    A value changes in proportion to itself, which no unit affects. A zero has no such scale, and
    its effect could be lost beside the others', so where it is cheap the zeros get their own probe.
    """
    total, changes = sum(x.size for x in values), []
    has_zeros = lt.any(lt.stack([lt.any(x == 0) for x in values]))
    for k, x in enumerate(values):
        turns = (lt.arange(x.size).reshape(x.shape) + 1.37 * k + 1) ** 2 * 0.6180339887
        turns = turns - lt.rint(turns)
        generic = (turns + lt.copysign(0.5, turns)).astype(x.dtype)
        is_scaled = (x != 0) & lt.isfinite(x)
        if 1 < total <= MOST_FOR_TWO_PROBES:
            sizes = [lt.where(is_scaled, abs(x), 0), ~(has_zeros & is_scaled)]
        else:
            sizes = [lt.where(is_scaled, abs(x), 1)]
        changes.append(lt.stack([generic * size for size in sizes]))
    return changes
