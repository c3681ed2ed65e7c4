"""The method of Levenberg (1944) and Marquardt (1963), within bounds.

x is near the solution if the undamped Gauss-Newton step is negligible twice over: beside the
misfit, which no origin or unit changes (Bates and Watts, 1981), and beside each unknown, which on a
plateau it is not. A short damped step, or a cost that has stopped falling, counts for nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._language import nests, scope
from lazytensor._language.promotion import inexact
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, norm, quotient, ratio, squared_norm
from lazytensor.solvers._bounds import Bounds
from lazytensor.solvers._method import Method
from lazytensor.solvers._residuals import Loss, Residuals
from lazytensor.solvers._triangles import Triangle

_FIRST = 1e-2  # damping
_MARQUARDT = 1e-4  # the share of the columns' own squares in the damping
_STIFFEST = 1e12  # and its most, or an unknown that starts far too small would never move
_COLLAPSE = 1e-4  # the most that one step may shrink a column's square by, beside the cost
_APPROACH = 0.9  # of the way to a bound, which a first step towards it may go
_PATIENCE = 16  # steps whose gains are lost in rounding, and that bring x no nearer


class Point(NamedTuple):
    """With the linear model there. All but x are float64, so that no square overflows."""

    x: Tensor
    cost: Tensor
    model: Triangle  # whose solution is the Gauss-Newton step
    peak: Tensor  # the largest residual
    precision: np.dtype[Any]  # of x or of the residuals, whichever is less
    weights: Tensor | None = None  # of the residuals, if the method chooses them

    @property
    def descent(self) -> Tensor:
        return lt.sum(self.model.R * self.model.c[:, None], axis=0)

    @property
    def misfit(self) -> Tensor:
        return lt.sqrt(2 * self.cost)

    @property
    def eps(self) -> float:
        return float(np.finfo(self.precision).eps)

    @property
    def noise(self) -> Any:
        """How far rounding x and the residuals may move those."""
        return self.eps * (inner(lt.sqrt(self.model.squares), abs(self.x)) + 4 * self.misfit)


class Iterate(NamedTuple):
    point: Point  # whose cost is infinite until the first step has evaluated it
    sizes: Tensor  # the largest that each unknown has been, or 1 if it started at 0
    damping: Any
    boost: Any  # of the damping, if the next step fails
    is_cut: Tensor  # by a bound, in the last step
    is_off: Tensor  # without effect, since another reached its bound
    record: Any  # the least offset since the cost last fell
    idle: Any
    residual: Any


def _chosen(test: Any, a: Any, b: Any) -> Any:
    others = iter(nests.leaves_of(b))
    return nests.map_leaves(lambda x: lt.where(test, x, next(others)), a)


@dataclass(frozen=True)
class Marquardt(Method):
    growth: ClassVar[float] = lt.inf
    remembers: ClassVar[bool] = True

    residuals: Residuals
    loss: Loss
    bounds: Bounds | None
    shape: tuple[int, ...] = field(metadata=STATIC)

    def _box(self, x: Tensor) -> Bounds | None:
        if self.bounds is None:
            return None
        return Bounds(*(each.reshape(-1) for each in self.bounds.like(x.reshape(self.shape))))

    def _linearised(self, x: Tensor) -> tuple[Tensor, Tensor]:
        box = self._box(x)
        r, columns = self.residuals.linearised(x, box.upper if box else lt.inf)
        return r.astype(float), columns.astype(float)

    def _point(self, old: Point, x: Tensor, r: Tensor, columns: Tensor) -> Point:
        weighted, columns = self.loss.squared(r, columns)
        model = Triangle.of(columns, -weighted, old.eps)
        is_finite = lt.isfinite(lt.sum(model.squares)) & lt.all(lt.isfinite(x))
        cost = lt.where(is_finite, self.loss.cost(r), lt.nan)
        return Point(x, cost, model, lt.max(abs(r)), old.precision)

    def _tried(self, old: Iterate, x: Tensor) -> tuple[Point, Point]:
        """The point at x: to compare with the old one, and to go on from."""
        point = self._point(old.point, x, *self._linearised(x))
        return point, point

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0).reshape(-1)
        x = box.admitted(x) if (box := self._box(x)) else x
        n, unknown, one = x.size, lt.full((), lt.inf), lt.ones(())
        with scope.tracing():
            precision = max(x, self.residuals(x), key=epsilon).dtype
        point = Point(x, unknown, Triangle(lt.zeros((n, n)), lt.zeros(n)), unknown, precision)
        sizes, no = lt.where(x == 0, 1, abs(x)).astype(float), lt.zeros(n, bool)
        return Iterate(point, sizes, _FIRST * one, 2 * one, no, no, unknown, 0 * one, unknown)

    def refreshed(self, carry: Iterate) -> Iterate:
        here, first = carry.point, self.start(carry.point.x)
        now = self._tried(carry, first.point.x)[0]
        is_same = lt.isclose(now.cost, here.cost, 1e-12, 0) & lt.allclose(
            now.descent, here.descent, 1e-6, 0
        )
        is_same &= lt.allclose(now.model.squares, here.model.squares, 1e-12, 0)
        found: Iterate = _chosen(is_same, self._judged(carry, False, False), self.step(first))
        return found

    def _proposed(self, old: Iterate, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """The next x to try, and which unknowns a bound has cut short.

        The step goes as far as the first bound, which then holds its unknown while the others go
        on, as in Stark and Parker (1995). It lands on a bound only if the last one aimed there too,
        since other unknowns often lose their effect there.
        """
        here, s, no = old.point, lt.zeros_like(old.sizes), lt.zeros_like(old.is_cut)
        damping, eps = lt.sqrt(penalty), epsilon(s)
        if (box := self._box(here.x)) is None:
            return (here.x + here.model.without(no, eps, damping).solved()).astype(here.x.dtype), no
        gaps = [side.astype(float) - here.x for side in box]
        low, high = (lt.where(old.is_cut, gap, _APPROACH * gap) for gap in gaps)

        def advanced(state: tuple[Any, ...]) -> tuple[Any, ...]:
            s, is_fixed, _ = state
            rest = here.model.c - here.model.times(lt.where(is_fixed, s, 0))
            free = here.model._replace(c=rest).without(is_fixed, eps, damping).solved()
            aim = lt.where(is_fixed, s, free)
            limit = lt.clip(aim, low, high)
            is_out = (aim < low) | (aim > high)
            shares = lt.where(is_out, quotient(limit - s, aim - s), 1)
            stops = is_out & (shares <= shares.min())
            return (
                lt.where(stops, limit, s + shares.min() * (aim - s)),
                is_fixed | stops,
                stops.any(),
            )

        is_held = box.blocks(here.x, here.descent)
        s, is_fixed, _ = lt.while_loop(lambda state: state[2], advanced, (s, is_held, True))
        x = lt.select([s <= gaps[0], s >= gaps[1]], [*box], (here.x + s).astype(here.x.dtype))
        return lt.clip(x, *box), is_fixed

    def step(self, old: Iterate) -> Iterate:
        """The damping follows the gain ratio as in Nielsen (1999), but may change much faster.

        It resists relative changes, which keeps an unknown with a small column from being thrown
        onto a plateau (Transtrum and Sethna, 2012).
        """
        here, is_first = old.point, old.point.cost == lt.inf
        before = here.model.squares
        scales = lt.minimum(2 * here.cost / old.sizes**2, _STIFFEST * before)
        scales = lt.stop_gradient(lt.where(is_first, 1, scales + _MARQUARDT * before))
        x, is_cut = self._proposed(old, old.damping * scales)
        there, kept = self._tried(old, x)

        s = x.astype(float) - here.x
        change = here.model.times(s)
        expected, gain = inner(change, here.model.c - change / 2), here.cost - there.cost
        blur = 8 * here.misfit * here.noise
        # A gain that is lost in the rounding of the cost still shows in the gradients.
        is_blurred = (expected <= blur) & (abs(gain) <= blur)
        gain_by_slopes = inner(s, here.descent + there.descent) / 2
        rho = lt.where(is_blurred, gain_by_slopes, gain) / lt.where(expected == 0, 1, expected)
        rho = lt.select([expected < 0, is_blurred & (expected == 0)], [0, 1], rho)

        box = self._box(x)
        lands = lt.any((s != 0) & ((x == box.lower) | (x == box.upper))) if box else False
        after = there.model.squares
        is_intact = lt.all(after * here.cost >= _COLLAPSE * before * there.cost) | lands
        succeeds = (rho > 1e-4) & is_intact
        moves = succeeds | is_first

        least = lt.where(abs(rho - 1) < 0.03, lt.where(is_blurred, 1e-3, 0.1), 1 / 3)
        factor = lt.where(succeeds, lt.maximum(1 - (2 * rho - 1) ** 3, least), old.boost)
        # Any damping far below this would only repeat a poor step.
        felt = 0.1 * quotient(squared_norm(change), inner(scales * s, s))
        damping = lt.fmax(old.damping * factor, lt.where(factor > 1, felt, 0))
        new = Iterate(
            _chosen(moves, kept, here),
            lt.where(moves, lt.maximum(old.sizes, abs(x)), old.sizes),
            lt.stop_gradient(lt.where(is_first, old.damping, lt.clip(damping, 1e-100, 1e100))),
            lt.where(moves, 2, lt.minimum(2 * old.boost, 1e6)),
            is_cut & moves,
            lt.where(moves, (after == 0) & (old.is_off | (lands & (before > 0))), old.is_off),
            *old[-3:],
        )
        return self._judged(new, moves & (is_first | ~is_blurred), ~(expected > blur))

    def _judged(self, new: Iterate, has_gained: Any, is_spent: Any) -> Iterate:
        here = new.point
        eps, noise, model, is_held = here.eps, here.noise, here.model, new.is_off
        if box := self._box(here.x):
            is_held = is_held | box.blocks(here.x, here.descent)
            model = model.without(is_held, eps)
        offset = ratio(lt.maximum(norm(model.c) - noise, 0), here.misfit)
        # An unknown that tends to zero is judged by the size that it has had.
        error = lt.max(lt.maximum(abs(model.solved()) - eps**0.75 * new.sizes, 0) / _size(here.x))
        error = lt.where(lt.any(model.is_dropped & ~is_held) | lt.isnan(error), lt.inf, error)

        is_nearer = has_gained | (offset < 0.999 * new.record)
        idle = lt.where(is_nearer, 0, new.idle + is_spent)
        underflows = here.peak < max(1e3 * float(np.finfo(here.precision).tiny), 1e-140)
        idle = lt.where(underflows, _PATIENCE, idle)
        # The function may be noisier than rounding alone would make it. Then x has the last word.
        at_last = lt.where(here.misfit < 8 * noise, 0, self._error_as_residual(error))
        residual = lt.select(
            [~lt.isfinite(here.cost), here.peak == 0, idle >= _PATIENCE],
            [lt.nan, 0, at_last],
            lt.maximum(offset, self._error_as_residual(error)),
        )
        record = lt.where(is_nearer, offset, new.record)
        return new._replace(record=record, idle=idle, residual=residual)

    def _error_as_residual(self, error: Tensor) -> Any:
        """As for the other minimisers, x is near if its relative error is below √tol."""
        return error * error

    def observe(self, old: Iterate, new: Iterate) -> dict[str, Any]:
        return {"residual": new.residual, "cost": new.point.cost}

    def is_stuck(self, carry: Iterate) -> Any:
        return carry.idle >= _PATIENCE

    def solution(self, carry: Iterate) -> Any:
        """NaN if it could not start, since a start would pass for an answer."""
        return lt.where(lt.isnan(carry.residual), lt.nan, carry.point.x).reshape(self.shape)


def _size(x: Tensor) -> Any:
    return abs(x).astype(float) + lt.finfo(float).tiny
