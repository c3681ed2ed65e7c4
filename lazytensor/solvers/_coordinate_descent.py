"""Cyclic coordinate descent for the lasso, the elastic net and their relatives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language import nests
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, ratio, real_like, squared_norm
from lazytensor.prox._term import Term
from lazytensor.solvers import _problem
from lazytensor.solvers._columns import Columns, columns_of, matrix_of
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    r: Any
    curvatures: Tensor
    scale: Any
    residual: Any
    cost: Any


@dataclass(frozen=True)
class CoordinateDescent(Minimiser):
    name: ClassVar[str] = "coordinate_descent"
    confirms: ClassVar[bool] = True

    f: Term
    columns: Columns
    g: Term

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0)
        columns, unknown = self.columns.like(x), real_like(lt.inf, x)
        if x.shape != (count := columns.columns.shape[:1]):
            raise ValueError(f"x0 has shape {x.shape}, but A has {count[0]} columns.")
        scale = _problem.data_norm(_problem.as_gradient(columns.pulls(columns.b), x, real=False))
        # The coefficient of an empty column meets only g, and any step will do for it.
        curvatures = columns.curvatures()
        curvatures = lt.where(
            curvatures == 0, 1e-6 * _problem.positive_or(lt.max(curvatures), 1), curvatures
        )
        return Iterate(x, columns.misfit(x), curvatures, lt.stop_gradient(scale), unknown, unknown)

    def step(self, old: Iterate) -> Iterate:
        """One sweep of Friedman, Hastie and Tibshirani's naive updates (2010)."""
        columns = self.columns.like(old.x)

        def update(j: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            x, r = state
            g = nests.map_leaves(
                lambda w: lt.broadcast_to(w, x.shape)[j] if lt.asarray(w).ndim else w, self.g
            )
            tau = 1 / old.curvatures[j]
            best = g._prox(x[j] + tau * columns.pull(j, r), tau)
            is_active = (best != 0) | (x[j] != 0)
            r = lt.cond(is_active, lambda: columns.moved(r, j, best - x[j]), lambda: r)
            return x.at[j].set(best), r

        x, r = lt.fori_loop(0, len(old.x), update, (old.x, old.r))
        new = old._replace(x=x, r=r, cost=squared_norm(columns.vector(r)) / 2 + self.g._cost(x))
        return new._replace(residual=_relative(old.curvatures * (x - old.x), new))

    def confirmed(self, carry: Iterate) -> Iterate:
        """r keeps the rounding of every earlier iterate, which after a far start is large."""
        columns = self.columns.like(carry.x)
        r = columns.misfit(carry.x)
        drift = _relative(columns.pulls(columns.vector(r) - columns.vector(carry.r)), carry)
        return carry._replace(r=r, residual=lt.maximum(carry.residual, drift))

    def objective(self, carry: Iterate) -> Objective:
        return Objective.of([self.f, self.g], [], 1 / carry.curvatures, real=False)

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(x=x, r=self.columns.like(x).misfit(x), cost=cost)

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        r = self.columns.like(carry.x).vector(carry.r)
        return carry.curvatures, carry.scale + norm(r * norm(carry.curvatures) ** 0.5)


def _relative(gradient: Tensor, at: Iterate) -> Tensor:
    return ratio(norm(gradient), _problem.positive_or(at.scale, norm(at.curvatures * at.x)))


@public
def coordinate_descent(f: Any, g: Any, x0: Any, **options: Unpack[Options]) -> Result:
    """Minimises f + g one coefficient at a time. An iteration is a sweep over them all.

    f is `LeastSquares` of a dense or sparse matrix, which is copied unless it is stored by columns.
    g acts on each element alone, as L1, ElasticNet and Box do. `options` are those of `iterate`.
    """
    if matrix_of(f) is None:
        raise TypeError(
            "coordinate_descent needs LeastSquares of a matrix and a vector.\n"
            "For any other f, use fista."
        )
    g = _problem.term_or_zero(g, "g")
    if not g._has("elementwise"):
        raise TypeError(f"{g!r} couples the coefficients, so they cannot move alone.\nUse fista.")
    return run(CoordinateDescent(f, columns_of(f), g), held(x0, "x0"), options)
