"""Preconditioned conjugate gradients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, quotient, ratio, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import TOLERANCE, Krylov, reciprocal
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


@dataclass(frozen=True)
class ConjugateGradients(Krylov):
    name: ClassVar[str] = "cg"
    advice: ClassVar[str] = "Check A and b for NaN. If A is not Hermitian, use lsqr."
    fault_text: ClassVar[str] = "A is not positive definite.\nUse lsqr, which takes any operator."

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


@lt.jit
def _with_implicit_derivatives(method: ConjugateGradients, x: Tensor, options: Options) -> Any:
    """`x`, with the first and second derivatives of the exact solution.

    Those of the iterations can be far off: they explore only what b excites, such as the symmetric
    modes of a symmetric load. So two steps of iterative refinement follow, each of length zero.
    """

    def solve(r: Tensor) -> Any:
        problem = replace(method, b=r.reshape(method.A.output_shape))
        solved = run(problem, lt.zeros_like(r), options, TOLERANCE)
        return lt.stop_gradient(lt.where(solved.status == "diverged", lt.nan, solved.x))

    inverse = lt.custom_vjp(solve)
    inverse.defvjp(lambda r: (inverse(r), None), lambda _, ct: (inverse(ct),))
    refined = lt.custom_vjp(lambda x, r: x)
    refined.defvjp(lambda x, r: (x, None), lambda _, ct: (ct, inverse(ct)))
    x = lt.stop_gradient(x)
    for _ in range(2):
        x = refined(x, (method.data(x) - method.forward(x)).reshape(x.shape))
    return x


@public
def cg(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Unpack[Options]) -> Result:
    """Solves Ax = b for a Hermitian, positive definite A, until |b - Ax| <= tol |b|.

    The preconditioner `M` approximates the inverse of A, as in SciPy. `tol` is 1e-5 by default, and
    the other `options` are those of `iterate`.
    """
    A, b, x0 = Krylov.arguments(A, b, x0)
    M = None if M is None else lt.linop.aslinearoperator(M)
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"cg needs a square operator, not {A!r}.\nFor least squares, use lsqr.")
    if M is not None and M.shape != A.shape:
        raise ValueError(f"The preconditioner {M!r} does not fit {A!r}.")
    result = run(method := ConjugateGradients(A, b, M), x0, options, TOLERANCE)
    is_unrolled = not isinstance(tol := options.get("tol"), Tensor) and tol == 0
    if is_unrolled or not isinstance(getattr(result, "x", None), Tensor):
        return result
    x = _with_implicit_derivatives(method, result.x, options | {"state": None})
    return replace(result, x=x)
