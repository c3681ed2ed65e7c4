"""Preconditioned conjugate gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, quotient, ratio, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.prox._term import Term
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import TOLERANCE, Krylov, reciprocal
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    r: Tensor
    p: Tensor
    rz: Any
    sign: Any  # of the last curvature
    is_indefinite: Any
    scale: Any
    residual: Any


@nest
class _Energy(Term):
    """sign (<x, Ax> / 2 - <b, x>), whose minimiser solves Ax = b."""

    A: LinearOperator
    b: Tensor
    sign: Tensor  # -1 if A is negative definite

    def __init__(self, A: LinearOperator, b: Tensor, sign: Tensor) -> None:
        self._define(A=A, b=b, sign=sign)

    def _has(self, trait: str) -> bool:
        return trait in ("smooth", "quadratic", "convex")

    def _hessian_product(self, v: Tensor) -> Any:
        return self.sign * applied(self.A, v, "cg").reshape(v.shape)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        gradient = self._hessian_product(x) - self.sign * self.b
        return inner(x, gradient - self.sign * self.b) / 2, gradient

    def _value(self, x: Tensor) -> Any:
        return self._value_and_grad(x)[0]


@dataclass(frozen=True)
class ConjugateGradients(Krylov):
    name: ClassVar[str] = "cg"
    advice: ClassVar[str] = "Check A and b for NaN. If A is not Hermitian, use gmres."
    fault_text: ClassVar[str] = (
        "A is not positive definite.\nUse minres, or gmres for any square A."
    )
    is_fragile: ClassVar[bool] = True

    M: LinearOperator | None

    def scale(self, b: Tensor) -> Tensor:
        return norm(b)

    def _preconditioned(self, r: Tensor) -> Tensor:
        return applied(self.M, r, "The preconditioner").reshape(r.shape)

    def restart(self, x: Tensor, scale: Any) -> Iterate:
        r = self.remainder(x).reshape(x.shape)
        z, no = self._preconditioned(r), lt.zeros((), bool)
        return Iterate(x, r, z, inner(r, z), real_like(0, x), no, scale, ratio(norm(r), scale))

    def step(self, old: Iterate) -> Iterate:
        """Hestenes and Stiefel (1952), as in Saad's algorithm 9.1."""
        q = self.forward(old.p).reshape(old.p.shape)
        unit = reciprocal(old.rz)
        curvature = inner(times(unit, old.p), q)
        alpha = quotient(unit * old.rz, curvature)
        x, r = old.x + alpha * old.p, old.r - alpha * q
        z = self._preconditioned(r)
        rz = inner(r, z)
        p = z + quotient(rz, old.rz) * old.p

        sign, is_noise = lt.sign(curvature), old.residual < 100 * lt.finfo(x.dtype).eps
        is_indefinite = ((sign == 0) | (sign == -old.sign)) & ~is_noise
        return Iterate(x, r, p, rz, sign, is_indefinite, old.scale, ratio(norm(r), old.scale))

    def observe(self, old: Iterate, new: Iterate) -> dict[str, Any]:
        return {"residual": new.residual}

    def fault(self, new: Iterate) -> Any:
        return new.is_indefinite

    def objective(self, carry: Iterate) -> Objective:
        b = self.load(carry.x).reshape(carry.x.shape)
        sign = lt.where(inner(b, self.forward(b).reshape(b.shape)) < 0, real_like(-1, b), 1)
        return Objective(_Energy(self.A, b, sign), preconditioner=self.M, is_system=True)


@public
def cg(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Unpack[Options]) -> Result:
    """Solves Ax = b for a Hermitian, positive definite A.

    The preconditioner `M` approximates the inverse of A, as in SciPy. `tol` is 1e-5 by default, and
    the other `options` are those of `iterate`.
    """
    A, b, x0, M = Krylov.square_arguments("cg", A, b, x0, M)
    return run(ConjugateGradients(A, b, M), x0, options, TOLERANCE)
