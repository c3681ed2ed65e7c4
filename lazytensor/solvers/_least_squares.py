"""`least_squares`: a nonlinear fit, with its covariance and its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Unpack, cast

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor.solvers import _implicit, _residuals
from lazytensor.solvers._bounds import Bounds
from lazytensor.solvers._driver import run
from lazytensor.solvers._marquardt import Iterate, Marquardt
from lazytensor.solvers._options import Options
from lazytensor.solvers._residuals import Loss
from lazytensor.solvers._result import Result

TOL, MAX_ITER = 1e-7, 2000


@dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """What `least_squares` and `curve_fit` return: a `Result`, with more.

    Attributes:
        cost: Half the sum of the squared residuals at `x`, or of their losses.
        covariance: Of the flattened `x`, from the Jacobian there. It is infinite for parameters
            that the data do not determine.
    """

    cost: Any
    covariance: Any = field(repr=False)


@dataclass(frozen=True)
class _Stationary(_implicit.Zero):
    """The gradient vanishes, but for the unknowns that stay where they are `held`."""

    function: Closure  # the cost
    is_held: Tensor
    held: Tensor
    lengths: Tensor  # of the columns, by which the equations get like sizes

    def equations(self, x: Tensor) -> Any:
        gradient = lt.grad(lambda x: self.function(x))(x)
        return lt.where(self.is_held, (x - self.held) * self.lengths, gradient / self.lengths)


@dataclass(frozen=True)
class LeastSquares(Marquardt):
    name: ClassVar[str] = "least_squares"
    result: ClassVar[type[Result]] = Fit
    advice: ClassVar[str] = (
        "Check the data for NaN and infinities, and that the residuals are finite at the start, "
        "which must be within the bounds."
    )
    stall_text: ClassVar[str] = (
        "the data do not determine every parameter there, or the cost has a kink or no minimum.\n"
        "Start nearer to the solution, bound the parameters, or remove those that are redundant."
    )

    has_known_variance: bool = False  # of 1, so that it is not estimated from the residuals

    def findings(self, carry: Iterate) -> dict[str, Any]:
        here, model = carry.point, carry.point.model
        is_pinned = lt.zeros(here.x.shape, bool)
        if box := self._box(here.x):
            is_pinned = box.lower == box.upper
            model = model.without(is_pinned, here.eps)
        inverse = model.solved(lt.eye(here.x.size))
        covariance, is_idle = inverse @ inverse.T, model.squares == 0
        is_unknown = is_idle | is_idle[:, None] | lt.any(model.is_dropped & ~is_idle)
        if not self.has_known_variance:
            spare = self.residuals.count(here.x) - lt.sum(~is_pinned)
            covariance, is_unknown = covariance * (2 * here.cost / spare), is_unknown | (spare <= 0)
        cases = [lt.isnan(carry.residual), is_pinned | is_pinned[:, None], is_unknown]
        return {"cost": here.cost, "covariance": lt.select(cases, [lt.nan, 0, lt.inf], covariance)}

    def differentiable(self, carry: Iterate, outcome: _implicit.Outcome) -> Any:
        here, is_held, held = carry.point, carry.is_off, carry.point.x
        if box := self._box(here.x):
            is_held = is_held | box.blocks(here.x, here.descent)
            held = lt.select([here.x == box.lower, here.x == box.upper], [*box], here.x)
        cost = Closure.of(lambda x: self.loss.cost(self.residuals(x)), here.x)
        lengths = lt.sqrt(lt.where(here.model.squares > 0, here.model.squares, 1))
        equations = _Stationary(cost, is_held, held, lengths)
        return equations.solution(self.solution(carry), outcome)


@public
def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    *,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    loss: str = "linear",
    f_scale: Any = 1.0,
    **options: Unpack[Options],
) -> Fit:
    """Minimises half the sum of the squares of `fun(x, *args)`, by Levenberg-Marquardt.

    The Jacobian and the scaling are automatic. `options` are those of `iterate`, with a `tol` of
    1e-7 and a `max_iter` of 2,000 by default.

    Args:
        bounds: `(lower, upper)`, each a number or an array like `x0`; or SciPy's `Bounds`.
        loss: "linear", or to resist outliers "soft_l1", "huber", "cauchy" or "arctan", as in SciPy.
        f_scale: The residual beyond which such a loss takes a point for an outlier.
    """
    x0 = _residuals.unknowns(x0, "x0")
    if box := Bounds.of(bounds, tuple(x0.shape)):
        box.check(x0, "x0")
    residuals = _residuals.function(fun, args, x0)
    method = LeastSquares(residuals, Loss.of(loss, f_scale), box, tuple(x0.shape))
    return cast(Fit, run(method, x0, options, TOL, MAX_ITER))
