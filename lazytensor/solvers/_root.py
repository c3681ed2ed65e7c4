"""`root`: a square system of nonlinear equations, as a fit that must leave no residual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor.solvers import _implicit, _residuals
from lazytensor.solvers._driver import run
from lazytensor.solvers._least_squares import MAX_ITER, TOL
from lazytensor.solvers._marquardt import Iterate, Marquardt, Point
from lazytensor.solvers._options import Options
from lazytensor.solvers._residuals import Loss
from lazytensor.solvers._result import Result

_DRIFT = 1e3  # of an equation's size, after which it is weighed anew


@dataclass(frozen=True)
class Root(Marquardt):
    """The equations are weighted to like sizes, so that their units hide none of them."""

    name: ClassVar[str] = "root"
    advice: ClassVar[str] = "Check the data for NaN and infinities, and that fun is finite at x0."
    stall_text: ClassVar[str] = (
        "x is not a root, and no step from it brings the residuals nearer to zero.\n"
        "Check that the system has a solution and is not singular, or start elsewhere."
    )

    def start(self, x0: Any) -> Iterate:
        first = super().start(x0)
        return first._replace(point=first.point._replace(weights=lt.zeros_like(first.sizes)))

    def _tried(self, old: Iterate, x: Tensor) -> tuple[Point, Point]:
        r, columns = self._linearised(x)

        def weighted(weights: Any) -> Point:
            point = self._point(old.point, x, weights * r, weights * columns)
            return point._replace(peak=lt.max(abs(r)), weights=weights)

        sizes = lt.stop_gradient(abs(r) + lt.sum(abs(columns) * old.sizes[:, None], axis=0))
        weights: Any = old.point.weights
        is_apt = (weights * sizes > 1 / _DRIFT) & (weights * sizes < _DRIFT)
        is_apt |= (sizes < 1e-140) & (weights > 0)
        fresh = lt.where(is_apt, weights, 1 / lt.where(sizes < 1e-140, 1, sizes))
        there = weighted(weights)
        return there, lt.cond(is_apt.all(), lambda: there, lambda: weighted(fresh))

    def _error_as_residual(self, error: Tensor) -> Any:
        return error

    def observe(self, old: Iterate, new: Iterate) -> dict[str, Any]:
        return {"residual": new.residual}

    def differentiable(self, carry: Iterate, outcome: _implicit.Outcome) -> Any:
        here = carry.point
        equations = Closure.of(lambda x: here.weights * self.residuals(x), here.x)
        return _implicit.Zero(equations).solution(self.solution(carry), outcome)


@public
def root(
    fun: Callable[..., Any], x0: Any, *, args: tuple[Any, ...] = (), **options: Unpack[Options]
) -> Result:
    """Solves `fun(x, *args) = 0`, which has as many equations as unknowns.

    Near a root it is Newton's method, with a dense and automatic Jacobian. A minimum of the
    residuals that is no root ends as "stalled". `options` are as in `least_squares`.
    """
    x0 = _residuals.unknowns(x0, "x0")
    residuals = _residuals.function(fun, args, x0, is_square=True)
    return run(Root(residuals, Loss(), None, tuple(x0.shape)), x0, options, TOL, MAX_ITER)
