"""Extreme eigenpairs of a Hermitian operator, by Lanczos's method with thick restarts.

One Krylov space holds only one copy of a repeated eigenvalue. So once the wanted pairs have
converged, the search goes on from a new random vector, until that adds nothing to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, norm, quotient, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.solvers._basis import orthogonalised
from lazytensor.solvers._scaling import noise

MERITS: dict[str, Callable[[Tensor], Tensor]] = {
    "LM": abs,
    "SM": lambda values: -abs(values),
    "LA": lambda values: values,
    "SA": lambda values: -values,
}
_RESOLVED = 0.01  # a Ritz vector's share of what a search looks for, if it has found nothing


class Space(NamedTuple):
    basis: Tensor
    projected: Tensor  # its lower triangle
    v: Tensor  # the next vector of the basis
    count: Any  # of the rows that are filled
    found: Any  # the merit of the wanted pairs when this search began
    restarts: Any
    is_done: Any


@dataclass(frozen=True)
class ThickRestart:
    product: Callable[[Tensor], Tensor]
    k: int
    size: int
    which: str
    tol: Any

    def first(self, v: Tensor) -> Space:
        basis = lt.zeros((self.size, v.size), v.dtype)
        projected, zero = lt.zeros((self.size + 1,) * 2, v.real.dtype), lt.zeros((), "int64")
        unknown = lt.full(self.k, -math.inf, v.real.dtype)
        return Space(basis, projected, v, zero, unknown, zero, lt.zeros((), bool))

    def _purged(self, w: Tensor, basis: Tensor, count: Any) -> tuple[Tensor, Tensor]:
        """Daniel, Gragg, Kaufman and Stewart (1976): a pass that removes much is repeated."""

        def again(state: tuple[Any, ...]) -> tuple[Any, ...]:
            w, size, _, passes = state
            w, _ = orthogonalised(w, basis, count)
            return w, norm(w), norm(w) < 0.7 * size, passes + 1

        start = w, norm(w), True, 0
        w, size, shrinks, _ = lt.while_loop(lambda state: state[2] & (state[3] < 3), again, start)
        return w, lt.where(shrinks, 0, size)

    def _extended(self, j: Tensor, space: Space) -> Space:
        v, basis = space.v, space.basis.at[j].set(space.v)
        image = self.product(v)
        alpha, last = inner(v, image), lt.maximum(j - 1, 0)
        w = image - times(alpha, v) - times(space.projected[j, last] * (j > 0), basis[last])
        w, beta = self._purged(w, basis, j + 1)
        beta = lt.where(beta <= epsilon(v) * norm(image), 0, beta)  # the space is invariant
        projected = space.projected.at[j, j].set(alpha).at[j + 1, j].set(beta)
        v = lt.cond(
            beta == 0,
            lambda: self._fresh(basis, j + 1, self.size * space.restarts + j),
            lambda: times(1 / beta, w),
        )
        return space._replace(basis=basis, projected=projected, v=v)

    def _fresh(self, basis: Tensor, count: Any, number: Any) -> Tensor:
        w, size = self._purged(noise(basis[0], number + 3), basis, count)
        return times(quotient(1, size), w)

    def step(self, old: Space) -> Space:
        """Wu and Simon (2000), algorithm 3. The best Ritz vectors then lead the basis."""
        k, m, kept = self.k, self.size, (self.k + self.size) // 2
        full = lt.fori_loop(old.count, m, self._extended, old)
        is_finite = lt.all(lt.isfinite(full.projected))
        values, vectors = lt.linalg.eigh(lt.where(is_finite, full.projected[:m, :m], 0))
        rounding = epsilon(values) * lt.max(abs(values))
        order = lt.argsort(-MERITS[self.which](values))[:kept]
        values, vectors = values[order], vectors[:, order]
        couplings, merits = full.projected[m, m - 1] * vectors[-1], MERITS[self.which](values)
        basis = full.basis.at[:kept].set(vectors.T @ full.basis)

        allowed = lt.maximum(real_like(self.tol, values) * abs(values), rounding)
        has_converged = lt.all(abs(couplings[:k]) <= allowed[:k])
        # Only a copy of a value that is better than the last would change the answer.
        margin = 2 * allowed[:k] + 100 * rounding
        copy = lt.min(lt.where(merits[:k] > merits[k - 1] + margin, merits[:k], math.inf))
        is_new = lt.any(merits[:k] > old.found + margin) & (copy < math.inf)
        is_clear = abs(couplings[k]) <= _RESOLVED * (copy - merits[k])
        searches, is_done = has_converged & is_new, has_converged & ~is_new & is_clear

        count = lt.where(searches, k, kept)
        diagonal = lt.pad(lt.where(lt.arange(kept) < count, values, 0), (0, m + 1 - kept))
        projected = lt.diag(diagonal).at[kept, :kept].set(lt.where(searches, 0, couplings))
        number = m * old.restarts + m // 2 + 2**20
        v = lt.cond(searches, lambda: self._fresh(basis, k, number), lambda: full.v)
        found = lt.where(searches, merits[:k], old.found)
        return Space(basis, projected, v, count, found, old.restarts + 1, is_done | ~is_finite)

    def run(self, v: Tensor, most: Any) -> tuple[Tensor, Tensor]:
        """The vectors as rows, and whether it ended in `most` restarts."""
        last = lt.while_loop(
            lambda space: ~space.is_done & (space.restarts < most), self.step, self.first(v)
        )
        return last.basis[: self.k], last.is_done
