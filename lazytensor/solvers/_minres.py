"""MINRES, for Hermitian systems that need not be definite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, quotient, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.solvers._linear import Lanczos, Linear
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._system import Leg, System, if_hermitian, mapped_by, peak


class Iterate(NamedTuple):
    x: Tensor  # at the last restart
    r: Tensor  # as the recurrence minimises only its norm in M
    lanczos: Lanczos
    gain: Any  # the largest of the operator, so far
    leg: Leg
    residual: Any


@dataclass(frozen=True)
class Minres(System):
    name: ClassVar[str] = "minres"

    def start(self, x0: Any) -> Iterate:
        carry: Iterate = super().start(x0)
        x = if_hermitian(carry.x, self.A, carry.x, "minres needs a Hermitian A.\nUse gmres.")
        if self.M is not None:
            message = "minres needs a Hermitian, positive definite M.\nUse ichol, or gmres."
            x = if_hermitian(x, self.M, carry.x, message)
        return carry._replace(x=x)

    def _preconditioner(self, leg: Leg) -> Linear:
        return lambda r: (mapped_by(self.M, r[0]) if self.M else times(leg.weights, r[0]),)

    def first(self, x: Tensor, r: Tensor, leg: Leg, residual: Tensor) -> Iterate:
        load = times(1 / leg.weights, r)
        unit = peak(load)
        load = times(1 / unit, load)
        rate = lt.stop_gradient(quotient(residual, norm(load)))
        lanczos = Lanczos.first((lt.zeros_like(x),), (load,), self._preconditioner(leg))
        leg = leg._replace(unit=leg.unit * unit, rate=rate)
        return Iterate(x, load, lanczos, real_like(0, x), leg, residual)

    def step(self, old: Iterate) -> Iterate:
        """Paige and Saunders (1975), and the residual's recurrence from Choi (2006)."""
        leg, eps = old.leg, epsilon(old.x)
        now = old.lanczos.step(lambda v: (mapped_by(self.A, v[0]),), self._preconditioner(leg))
        c, s, beta = now.cosine[0], now.sine[0], now.beta[0]
        r = times(s * s, old.r) + times(quotient(c * now.left, beta), now.r[0][0])
        new = Iterate(old.x, r, now, lt.maximum(old.gain, now.pivot), leg, leg.rate * norm(r))

        def restarted() -> Any:
            is_null = now.pivot <= 100 * eps * new.gain  # then the step has divided by rounding
            last = lt.where(is_null, self.solution(old), self.solution(new))
            return self.restarted(last, leg)

        is_over = (beta <= 100 * eps * new.gain) | (norm(r) < eps**2)
        result: Iterate = lt.cond(is_over, restarted, lambda: new)
        return result

    def solution(self, carry: Iterate) -> Any:
        return carry.x + times(carry.leg.unit, carry.lanczos.x[0])


@public
def minres(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Unpack[Options]) -> Result:
    """Solves Ax = b for a Hermitian A, whose eigenvalues may have both signs.

    `M` is positive definite, and approximates the inverse of |A|. `tol` is 1e-5 by default, and the
    other `options` are those of `iterate`.
    """
    return Minres.solve(A, b, x0, M, options)
