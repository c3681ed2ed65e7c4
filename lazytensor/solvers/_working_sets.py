"""The lasso and the elastic net, by coordinate descent over the coefficients that matter.

The duality gap decides when to stop, so the objective is then proved to be near its least value.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import lazytensor as lt
from lazytensor._language import nests
from lazytensor._language.control import tensors_of
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, products, quotient, ratio, real_like, squared_norm
from lazytensor.prox._shrinkage import shrunk
from lazytensor.prox._term import Term
from lazytensor.solvers import _implicit
from lazytensor.solvers._columns import Columns
from lazytensor.solvers._method import Method
from lazytensor.solvers._objective import Objective

_MEMORY = 6  # iterates from which one is extrapolated
_MOST_SWEEPS = 60  # over one working set
_NEARLY = 0.97  # of the pull that would free a coefficient, from which it is in the working set


class Iterate(NamedTuple):
    x: Tensor
    r: Any
    pulls: Tensor  # the misfit's negative gradient
    residual: Any
    cost: Any


class _Sweeps(NamedTuple):
    x: Tensor
    r: Any
    past: Any  # of both
    violation: Any  # the largest that the last sweep met, relative to l1
    left: Any  # what the next would meet, at the rate so far
    goal: Any
    count: Any


def _listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that are chosen, at the front of an array, and their number."""
    places = lt.where(chosen, lt.cumsum(chosen), 0)
    return lt.zeros(len(chosen) + 1, int).at[places].set(lt.arange(len(chosen)))[1:], chosen.sum()


@dataclass(frozen=True)
class WorkingSets(Method):
    """Minimises f + l1 |x| + l2 |x|^2 / 2, where `columns` stands for f, and l1 is positive."""

    name: ClassVar[str] = "path"
    growth: ClassVar[float] = math.inf

    f: Term
    columns: Columns
    curvatures: Tensor
    l1: Tensor
    l2: Tensor
    tol: Any

    def start(self, x0: tuple[Tensor, Tensor]) -> Iterate:
        """From guesses at x and at its pulls."""
        x, pulls = x0
        r = self._misfit(x)
        return Iterate(x, r, pulls, real_like(math.inf, x), self._cost(x, r))

    def _misfit(self, x: Tensor) -> Any:
        order, count = _listed(x != 0)
        zero = self.columns.blank(x.dtype)
        return lt.fori_loop(
            0, count, lambda k, r: self.columns.moved(r, order[k], x[order[k]]), zero
        )

    def _cost(self, x: Tensor, r: Any) -> Any:
        penalty = lt.sum(self.l1 * abs(x) + self.l2 * products(x, x) / 2)
        return squared_norm(self.columns.vector(r)) / 2 + penalty

    def _extrapolated(self, now: _Sweeps) -> _Sweeps:
        """Anderson's method, kept if it lowers the objective (Bertrand and Massias, 2021)."""
        changes = lt.diff(lt.vmap(self.columns.vector)(now.past[1]), axis=0)
        gram = lt.sum(products(changes[:, None], changes), axis=-1)
        gram = gram / lt.max(gram) + 100 * epsilon(gram) * lt.eye(len(gram), dtype=gram.dtype)
        shares = lt.linalg.lu_solve(lt.linalg.lu_factor(gram), lt.ones(len(gram), gram.dtype))
        x, r = nests.map_leaves(lambda each: (shares / lt.sum(shares)) @ each[1:], now.past)
        is_better = self._cost(x, r) < self._cost(now.x, now.r)
        x, r = lt.cond(is_better, lambda: (x, r), lambda: (now.x, now.r))
        return now._replace(x=x, r=r)

    def step(self, old: Iterate) -> Iterate:
        """Friedman, Hastie and Tibshirani (2010), sections 2.1 and 2.6."""
        columns, l1, l2 = self.columns, self.l1, self.l2
        order, count = _listed((old.x != 0) | (abs(old.pulls) > _NEARLY * l1))

        def update(k: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            (x, r, violation), j = state, order[k]
            curvature = self.curvatures[j] + l2[j]
            pull = self.curvatures[j] * x[j] + columns.pull(j, r)
            best = quotient(shrunk(pull, l1[j]), curvature)
            r = lt.cond(best != x[j], lambda: columns.moved(r, j, best - x[j]), lambda: r)
            return x.at[j].set(best), r, lt.maximum(violation, curvature * abs(best - x[j]) / l1[j])

        def sweep(last: _Sweeps) -> _Sweeps:
            x, r, violation = lt.fori_loop(0, count, update, (last.x, last.r, real_like(0, l1)))
            (rows, structure), slot = tensors_of(last.past), last.count % _MEMORY
            rows = [a.at[slot].set(row) for a, row in zip(rows, tensors_of((x, r))[0], strict=True)]
            left = violation * lt.where(violation < last.violation, violation / last.violation, 1)
            past = nests.unflatten(structure, iter(rows))
            is_short = (last.count == 0) & (old.residual < math.inf)  # of the gap that is wanted
            goal = lt.where(is_short, violation * self.tol / old.residual / 2, last.goal)
            now = _Sweeps(x, r, past, violation, left, goal, last.count + 1)
            x, r = lt.cond(
                slot == _MEMORY - 1, lambda: self._extrapolated(now)[:2], lambda: now[:2]
            )
            return now._replace(x=x, r=r)

        # The gap is about the violation times the penalty.
        goal = self.tol * lt.minimum(ratio(old.cost, lt.sum(l1 * abs(old.x))), self.tol**-0.5)
        past = nests.map_leaves(lambda a: lt.zeros((_MEMORY, *a.shape), a.dtype), (old.x, old.r))
        last = lt.while_loop(
            lambda now: (now.left > now.goal) & (now.count < _MOST_SWEEPS),
            sweep,
            _Sweeps(old.x, old.r, past, 0.0, math.inf, goal, 0),
        )
        return self._measured(last.x)

    def _measured(self, x: Tensor) -> Iterate:
        """The gap to the dual point that is the misfit, scaled until it is feasible."""
        r = self._misfit(x)
        vector = self.columns.vector(r)
        pulls = self.columns.pulls(vector)
        slopes, penalty = pulls - self.l2 * x, lt.sum(self.l1 * abs(x))
        share = 1 / lt.maximum(lt.max(abs(slopes) / self.l1), 1)
        smooth = (squared_norm(vector) + inner(self.l2 * x, x)) / 2
        gap = (1 - share) ** 2 * smooth + penalty - share * inner(x, slopes)
        return Iterate(x, r, pulls, ratio(gap, smooth + penalty), smooth + penalty)

    def differentiable(self, carry: Iterate, outcome: _implicit.Outcome) -> Any:
        problem = Objective(self.f, lt.prox.ElasticNet(self.l1, self.l2))
        return _implicit.of_objective(problem, carry.x, outcome)
