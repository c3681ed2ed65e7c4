"""Conjugate gradients on the normal equations, which are never formed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

from lazytensor._arguments import single
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, quotient, ratio, real_like, root, squared_norm
from lazytensor.linop._arithmetic import times
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import TOLERANCE, DampedLeastSquares, Krylov, reciprocal
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    r: Tensor
    p: Tensor
    slope: Any  # of the cost, along -p
    gamma: Any
    scale: Any
    residual: Any
    cost: Any


@dataclass(frozen=True)
class Cgls(DampedLeastSquares):
    name: ClassVar[str] = "cgls"

    def _turned(self, x: Tensor, r: Tensor, scale: Any, old: Iterate | None) -> Iterate:
        shift = real_like(self.damp, x) ** 2
        s = self.back(r, x) - shift * x
        gamma = squared_norm(s)
        p = s if old is None else s + quotient(gamma, old.gamma) * old.p
        cost = (squared_norm(r) + shift * squared_norm(x)) / 2
        return Iterate(x, r, p, inner(p, s), gamma, scale, ratio(root(gamma), scale), cost)

    def restart(self, x: Tensor, scale: Any) -> Iterate:
        return self._turned(x, self.remainder(x), scale, None)

    def step(self, old: Iterate) -> Iterate:
        """Björck (1996), algorithm 7.4.1.

        The slope equals his gamma in exact arithmetic. In rounding, only it keeps the iteration
        from diverging once it has converged.
        """
        q, shift = self.forward(old.p), real_like(self.damp, old.x) ** 2
        unit = reciprocal(old.slope)
        curvature = inner(times(unit, q), q) + shift * inner(times(unit, old.p), old.p)
        alpha = quotient(unit * old.slope, curvature)
        return self._turned(old.x + alpha * old.p, old.r - alpha * q, old.scale, old)


@public
def cgls(A: Any, b: Any, x0: Any = None, *, damp: Any = 0.0, **options: Unpack[Options]) -> Result:
    """Minimises (|Ax - b|^2 + damp^2 |x|^2) / 2. Of many minimisers it finds the nearest to x0.

    `tol` is 1e-5 by default, and the other `options` are those of `iterate`.
    """
    A, b, x0 = Krylov.arguments(A, b, x0)
    return run(Cgls(A, b, single(damp, "damp")), x0, options, TOLERANCE)
