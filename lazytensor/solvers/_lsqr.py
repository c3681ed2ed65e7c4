"""LSQR: least squares by Golub and Kahan's bidiagonalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import single
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, quotient, ratio, real_like, root, squared_norm
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import TOLERANCE, DampedLeastSquares, Krylov
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    """The matrix is A above damp I, so that x is damped and not x - x0. So u has two parts."""

    x: Tensor
    u: Tensor
    u_below: Tensor
    v: Tensor
    w: Tensor
    alpha: Any
    rho_bar: Any
    phi_bar: Any
    scale: Any
    residual: Any
    cost: Any


@dataclass(frozen=True)
class Lsqr(DampedLeastSquares):
    name: ClassVar[str] = "lsqr"

    def _bidiagonalised(self, u: Tensor, below: Tensor, v: Tensor) -> tuple[Any, ...]:
        beta = root(squared_norm(u) + squared_norm(below))
        # The adjoint does not wait for beta, so it can share the product's pass over A.
        v = (self.back(u, v) + real_like(self.damp, v) * below) * quotient(1, beta) - beta * v
        alpha = norm(v)
        return beta, u * quotient(1, beta), below * quotient(1, beta), alpha, v * quotient(1, alpha)

    def restart(self, x: Tensor, scale: Any) -> Iterate:
        r, below = self.remainder(x), -real_like(self.damp, x) * x
        beta, u, below, alpha, v = self._bidiagonalised(r, below, lt.zeros_like(x))
        residual = ratio(alpha * beta, scale)
        return Iterate(x, u, below, v, v, alpha, alpha, beta, scale, residual, beta**2 / 2)

    def step(self, old: Iterate) -> Iterate:
        """Paige and Saunders (1982), section 4."""
        beta, u, below, alpha, v = self._bidiagonalised(
            self.forward(old.v) - old.alpha * old.u,
            real_like(self.damp, old.v) * old.v - old.alpha * old.u_below,
            old.v,
        )
        rho = root(old.rho_bar**2 + beta**2)
        c, s = quotient(old.rho_bar, rho), lt.where(rho == 0, 1, quotient(beta, rho))
        theta, rho_bar = s * alpha, -c * alpha
        phi, phi_bar = c * old.phi_bar, s * old.phi_bar
        x, w = old.x + quotient(phi, rho) * old.w, v - quotient(theta, rho) * old.w
        residual, cost = ratio(phi_bar * abs(rho_bar), old.scale), phi_bar**2 / 2
        return Iterate(x, u, below, v, w, alpha, rho_bar, phi_bar, old.scale, residual, cost)


@public
def lsqr(A: Any, b: Any, x0: Any = None, *, damp: Any = 0.0, **options: Unpack[Options]) -> Result:
    """Solves the problem of `cgls`, somewhat more stably where A is ill-conditioned."""
    A, b, x0 = Krylov.arguments(A, b, x0)
    return run(Lsqr(A, b, single(damp, "damp")), x0, options, TOLERANCE)
