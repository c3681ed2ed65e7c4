"""BiCGSTAB, which starts again with another shadow residual when it breaks down."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, quotient, squared_norm
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._scaling import noise
from lazytensor.solvers._system import Leg, System


class Iterate(NamedTuple):
    x: Tensor
    r: Tensor
    p: Tensor
    shadow: Tensor
    rho: Any
    size: Any  # of r
    leg: Leg
    residual: Any


@dataclass(frozen=True)
class Bicgstab(System):
    name: ClassVar[str] = "bicgstab"
    stall_text: ClassVar[str] = System.stall_text + " gmres cannot break down, as this can."

    def first(self, x: Tensor, r: Tensor, leg: Leg, residual: Tensor) -> Iterate:
        shadow = lt.cond(leg.number == 0, lambda: r, lambda: noise(r, leg.number))
        return Iterate(x, r, r, shadow, lt.vdot(shadow, r), norm(r), leg, residual)

    def step(self, old: Iterate) -> Iterate:
        """Van der Vorst (1992), section 5."""
        leg, eps = old.leg, epsilon(old.x)
        y = self.preconditioned(old.p, leg)
        v = self.weighted_product(y, leg)
        alpha = quotient(old.rho, lt.vdot(old.shadow, v))
        alpha = lt.where(eps**0.75 * abs(alpha) * norm(v) > old.size, 0, alpha)
        s = old.r - alpha * v
        z = self.preconditioned(s, leg)
        t = self.weighted_product(z, leg)
        omega, longest = quotient(lt.vdot(t, s), squared_norm(t)), quotient(norm(s), norm(t))
        # Sleijpen and van der Vorst (1995): the next step divides by omega, so it must not vanish.
        omega = lt.where(abs(omega) < eps**0.5 * longest, 0.7 * longest, omega)
        x, r = old.x + (leg.unit * alpha) * y + (leg.unit * omega) * z, s - omega * t

        rho, size = lt.vdot(old.shadow, r), norm(r)
        p = r + quotient(rho, old.rho) * quotient(alpha, omega) * (old.p - omega * v)
        is_broken = (alpha == 0) | (omega == 0) | (abs(rho) <= eps**2 * size) | (size < eps**2)
        new = Iterate(x, r, p, old.shadow, rho, size, leg, leg.rate * size)
        result: Iterate = lt.cond(is_broken, lambda: self.restarted(x, leg), lambda: new)
        return result


@public
def bicgstab(
    A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Unpack[Options]
) -> Result:
    """Solves Ax = b for any square A, in little memory. An iteration is two products with A.

    `M` approximates the inverse of A. `tol` is 1e-5 by default, and the other `options` are those
    of `iterate`.
    """
    return Bicgstab.solve(A, b, x0, M, options)
