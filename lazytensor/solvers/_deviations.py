"""Fits of a dense matrix under a loss that is not smooth, such as least absolute deviations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._vectors import matched, real_like
from lazytensor.linop._base import applied
from lazytensor.prox._algebra import Scaled
from lazytensor.prox._shifted import Shifted
from lazytensor.prox._shrinkage import lengths, widened
from lazytensor.prox._term import Term
from lazytensor.solvers import _problem
from lazytensor.solvers._admm import Admm, Iterate, Scales

_MOST_COLUMNS = 2048  # beyond which a factorisation may cost more than it saves


def _shifted_part(h: Term) -> Term:
    return _shifted_part(h._term) if isinstance(h, Scaled) else h


@dataclass(frozen=True)
class Deviations(Admm):
    """Minimises g(Ax - b): Boyd and others (2011), section 6.1.

    Each x is an exact least-squares fit, so the iteration is the same in any units of the columns.
    """

    @classmethod
    def of(cls, term: Term, shape: Shape, real: bool) -> Deviations | None:
        """If the term is such a fit, with more rows than columns."""
        (h, A), *others = term._blocks(shape)
        if others or real or not isinstance(A, lt.linop.Matrix) or is_sparse(A.matrix):
            return None
        rows, columns = A.matrix.shape
        is_fit = isinstance(_shifted_part(h), Shifted) and h._has("prox") and h._has("convex")
        if not is_fit or columns >= min(rows, _MOST_COLUMNS + 1):
            return None
        return cls(_problem.Zero(), h, A, None, real)

    def start(self, x0: Any) -> Iterate:
        first, shifted = super().start(x0), _shifted_part(self.h)
        assert isinstance(shifted, Shifted) and isinstance(self.L, lt.linop.Matrix)
        _problem.as_gradient(self.L._adjoint(b := shifted._origin(first.z)), first.x, self.real)
        # The spread of the data, which neither outliers nor a pedestal change.
        apart = abs(b - lt.median(b.real))
        spread = _problem.positive_or(lt.mean(apart), _problem.positive_or(lt.max(abs(b)), 1))
        spread = lt.stop_gradient(_problem.positive_or(lt.median(apart), spread))
        slope = lt.max(abs(self.h._conjugate_prox((b + spread) / spread, 1 / spread)))
        rho = lt.stop_gradient(_problem.positive_or(slope, 1)) / spread
        scales = first.scales._replace(rho=rho, extent=spread * b.size**0.5)

        matrix = widened(lt.stop_gradient(lt.asarray(self.L.matrix)))
        units = _problem.positive_or(lengths(matrix, 0), 1)
        # LAPACK raises for NaN, where a solver should report that it has diverged.
        even = lt.where(lt.isfinite(matrix), matrix / units, 0)
        inverse = lt.linalg.pinv(even, rtol=None) / units.T
        return first._replace(scales=scales, memory=inverse)

    def _is_probed(self) -> bool:
        return False

    def _extent(self, scales: Scales, image: Tensor, z: Tensor) -> Any:
        return scales.extent

    def _nearest(self, old: Iterate, target: Tensor, rho: Any) -> tuple[Any, Any, Any]:
        change = old.memory @ widened(target - applied(self.L, old.x, "L"))
        none = real_like(0, old.x)
        return old.x + matched(change, old.x).reshape(old.x.shape), none, none
