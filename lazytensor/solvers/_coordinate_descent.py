"""Cyclic coordinate descent for the lasso, the elastic net and their relatives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import numpy as np

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language import nests
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._vectors import matched, norm, products, ratio, real_like, squared_norm
from lazytensor.loss import LeastSquares
from lazytensor.prox._term import Term
from lazytensor.solvers import _problem
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    r: Tensor
    curvatures: Tensor
    scale: Any
    residual: Any
    cost: Any


@dataclass(frozen=True)
class CoordinateDescent(Minimiser):
    name: ClassVar[str] = "coordinate_descent"
    confirms: ClassVar[bool] = True

    columns: Any  # of A, each contiguous
    b: Any
    g: Term

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0)
        columns, b, unknown = matched(self.columns, x), matched(self.b, x), real_like(lt.inf, x)
        if x.shape != columns.shape[:1]:
            raise ValueError(f"x0 has shape {x.shape}, but A has {len(columns)} columns.")
        scale = _problem.data_norm(_problem.as_gradient(columns.conj() @ b, x, real=False))
        # The coefficient of an empty column meets only g, and any step will do for it.
        curvatures = lt.sum(products(columns, columns), axis=1)
        curvatures = lt.where(
            curvatures == 0, 1e-6 * _problem.positive_or(lt.max(curvatures), 1), curvatures
        )
        return Iterate(x, b - x @ columns, curvatures, lt.stop_gradient(scale), unknown, unknown)

    def step(self, old: Iterate) -> Iterate:
        """One sweep of Friedman, Hastie and Tibshirani's naive updates (2010)."""
        columns = matched(self.columns, old.x)

        def update(j: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            x, r = state
            g = nests.map_leaves(
                lambda w: lt.broadcast_to(w, x.shape)[j] if lt.asarray(w).ndim else w, self.g
            )
            tau = 1 / old.curvatures[j]
            best = g._prox(x[j] + tau * lt.vdot(columns[j], r), tau)
            is_active = (best != 0) | (x[j] != 0)
            r = lt.cond(is_active, lambda: r - (best - x[j]) * columns[j], lambda: r)
            return x.at[j].set(best), r

        x, r = lt.fori_loop(0, len(columns), update, (old.x, old.r))
        new = old._replace(x=x, r=r, cost=squared_norm(r) / 2 + self.g._cost(x))
        return new._replace(residual=_relative(old.curvatures * (x - old.x), new))

    def confirmed(self, carry: Iterate) -> Iterate:
        """r keeps the rounding of every earlier iterate, which after a far start is large."""
        columns = matched(self.columns, carry.x)
        r = matched(self.b, carry.x) - carry.x @ columns
        drift = _relative(columns.conj() @ (r - carry.r), carry)
        return carry._replace(r=r, residual=lt.maximum(carry.residual, drift))

    def objective(self, carry: Iterate) -> Objective:
        f = LeastSquares(self.columns.T, self.b)
        return Objective.of([f, self.g], [], 1 / carry.curvatures, real=False)

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(x=x, r=matched(self.b, x) - x @ matched(self.columns, x), cost=cost)

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        return carry.curvatures, carry.scale + norm(carry.r * norm(carry.curvatures) ** 0.5)


def _relative(gradient: Tensor, at: Iterate) -> Tensor:
    return ratio(norm(gradient), _problem.positive_or(at.scale, norm(at.curvatures * at.x)))


@lt.jit
def _transposed(matrix: Tensor) -> Tensor:
    return matrix.T


@public
def coordinate_descent(f: Any, g: Any, x0: Any, **options: Unpack[Options]) -> Result:
    """Minimises f + g one coefficient at a time. An iteration is a sweep over them all.

    f is `LeastSquares` of a dense matrix, which is copied unless it is in Fortran order. g acts on
    each element alone, as L1, ElasticNet and Box do. `options` are those of `iterate`.
    """
    A = f._operator if isinstance(f, LeastSquares) else None
    if not isinstance(A, lt.linop.Matrix) or is_sparse(A.matrix) or len(A.input_shape) > 1:
        raise TypeError(
            "coordinate_descent needs LeastSquares of a dense matrix and a vector.\n"
            "For any other f, use fista."
        )
    g = _problem.term_or_zero(g, "g")
    if not g._has("elementwise"):
        raise TypeError(f"{g!r} couples the coefficients, so they cannot move alone.\nUse fista.")
    is_on_host = isinstance(A.matrix, np.ndarray)
    columns = np.ascontiguousarray(A.matrix.T) if is_on_host else _transposed(A.matrix)
    return run(CoordinateDescent(columns, f._term.data, g), held(x0, "x0"), options)
