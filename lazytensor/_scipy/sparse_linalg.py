"""`scipy.sparse.linalg`, by `lt.solvers`.

Those meet SciPy's tolerance by other iterates. So where one does not, a check fails, and under
`lt.compile` SciPy then gives its own last iterate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._language import arrays, nests
from lazytensor._language.tensor import Tensor
from lazytensor._scipy import Data, by_name
from lazytensor._sparse import SparseMatrix, is_sparse
from lazytensor.linalg._matrices import held, provided
from lazytensor.solvers._factors import differentiable


def _python(x: Any) -> Tensor:
    return Tensor(lt.asarray(x)._node, weak=True)


def _problem(A: Data, b: Data, x0: Data) -> tuple[Any, Tensor, Tensor]:
    operator = lt.linop.aslinearoperator(A)
    if isinstance(x0, str) or lt.asarray(b).size != operator.shape[0]:
        raise NotImplementedError("x0 is a string, or b is not one vector")
    dtype = np.result_type(operator.dtype, lt.asarray(b).dtype, 1.0)
    start = lt.zeros(operator.shape[1]) if x0 is None else lt.asarray(x0).ravel()
    return operator, lt.asarray(b).ravel().astype(dtype), start.astype(dtype)


def _iterative(name: str) -> Callable[..., Any]:
    def solve(
        A: Data,
        b: Data,
        x0: Data,
        rtol: Data,
        maxiter: Data,
        M: Data,
        atol: Data = 0.0,
        restart: Any = None,
    ) -> Any:
        A, b, start = _problem(A, b, x0)
        length = held(lt.linalg.norm(b))
        allowed, limit = (
            lt.maximum(rtol * length, atol),
            10 * len(b) if maxiter is None else maxiter,
        )
        options: dict[str, Any] = {
            "tol": allowed / lt.where(length > 0, length, 1),
            "max_iter": limit,
        }
        if name == "gmres":  # whose limit counts restarts
            options |= {"restart": restart, "max_iter": limit * min(restart or 20, len(b))}
        result = getattr(lt.solvers, name)(A, b, start, M=M, **options)
        is_met = held(lt.linalg.norm(b - A @ result.x)) <= allowed
        is_over = (result.status == "max_iter") & (name == "cg")  # the iterates are SciPy's
        message = f"{name} did not reach its tolerance.\nlt.solvers.{name} gives a status instead."
        # SciPy's cg does not test its last iterate, and its bicgstab only halfway there.
        is_last = (result.iterations >= limit) & (length > 0)
        is_met = is_met & ~(is_last & (name == "bicgstab"))
        is_sound = (is_met & (result.status != "diverged")) | is_over
        x = provided(is_sound, result.x, message, lt.solvers.ConvergenceError)
        return x, _python(lt.where(is_met & ~(is_last & (name == "cg")), 0, limit))

    return solve


class _Bidiagonal(NamedTuple):
    x: Tensor
    u: Tensor
    v: Tensor
    w: Tensor
    alpha: Any
    rhobar: Any
    phibar: Any
    rotation: tuple[Any, Any, Any]  # the last cosine, sine and component, for the estimate of |x|
    squares: tuple[Any, Any, Any, Any]  # of |A|, |A⁺|, the damped residual and |x|
    norms: tuple[Any, Any, Any]  # of the residual, of Aᴴ times that, and of x
    count: Any
    reason: Any


def lsqr(
    A: Data, b: Data, damp: Data, atol: Data, btol: Data, conlim: Data, iter_lim: Data, x0: Data
) -> Any:
    """Paige and Saunders (1982). Their estimates are results, and their stopping rules regularise,
    so `lt.solvers.lsqr`, which goes on to the minimiser, cannot stand in.
    """
    A, b, x = _problem(A, b, x0)
    b, x = (each.astype(np.result_type(each.dtype, "float64")) for each in (b, x))
    size, eps, limit = (
        lt.linalg.norm(b),
        np.finfo(float).eps,
        2 * len(x) if iter_lim is None else iter_lim,
    )

    def normalised(y: Tensor) -> tuple[Tensor, Tensor]:
        length = lt.linalg.norm(y)
        return y / lt.where(length > 0, length, 1), length

    def step(s: _Bidiagonal) -> _Bidiagonal:
        u, beta = normalised(A @ s.v - s.alpha * s.u)
        v, alpha = normalised(A.H @ u - beta * s.v)
        v, alpha = lt.where(beta > 0, v, s.v), lt.where(beta > 0, alpha, s.alpha)
        rhobar = lt.where(damp > 0, lt.hypot(s.rhobar, damp), s.rhobar)
        psi, phibar, rho = (
            damp / rhobar * s.phibar,
            s.rhobar / rhobar * s.phibar,
            lt.hypot(rhobar, beta),
        )
        c, sine = rhobar / rho, beta / rho
        theta, phi, (c2, s2, z) = sine * alpha, c * phibar, s.rotation
        gamma, rest = lt.hypot(c2 * rho, theta), phi - s2 * rho * z
        terms = (
            (beta > 0) * (s.alpha**2 + beta**2 + damp**2),
            lt.linalg.norm(s.w / rho) ** 2,
            psi**2,
            (rest / gamma) ** 2,
        )
        a2, d2, r2, x2 = (old + new for old, new in zip(s.squares, terms, strict=True))
        norms = (
            lt.sqrt((sine * phibar) ** 2 + r2),
            alpha * abs(sine * phi),
            lt.sqrt(s.squares[3] + (rest / (c2 * rho)) ** 2),
        )
        fit, reach = norms[0] / size, lt.sqrt(a2) * norms[2] / size
        slope, inverse = norms[1] / (lt.sqrt(a2) * norms[0] + eps), 1 / (lt.sqrt(a2 * d2) + eps)
        tests = [fit <= btol + atol * reach, slope <= atol, (conlim > 0) & (inverse * conlim <= 1)]
        tests += [1 + each <= 1 for each in (fit / (1 + reach), slope, inverse)]
        reason = lt.select([*tests, s.count + 1 >= limit], list(range(1, 8)), 0)
        moved, rotation = (
            (s.x + phi / rho * s.w, u, v, v - theta / rho * s.w),
            (c2 * rho / gamma, -theta / gamma, -rest / gamma),
        )
        return _Bidiagonal(
            *moved,
            alpha,
            -c * alpha,
            sine * phibar,
            rotation,
            (a2, d2, r2, x2),
            norms,
            s.count + 1,
            reason,
        )

    u, beta = normalised(b - A @ x)
    (v, alpha), zero = normalised(A.H @ u), lt.zeros(())
    first = _Bidiagonal(
        x,
        u,
        v,
        v,
        alpha,
        alpha,
        beta,
        (zero + 1, zero, zero),
        (zero,) * 4,
        (beta, alpha * beta, zero),
        0,
        lt.zeros((), int),
    )
    s = lt.while_loop(
        lambda s: (s.reason == 0) & (s.count < limit) & (alpha * beta != 0), step, first
    )
    plain = s.norms[0] ** 2 - damp**2 * s.squares[3]
    residuals = lt.sign(plain) * lt.sqrt(abs(plain)), s.norms[0]
    sizes = lt.sqrt(s.squares[0]), lt.sqrt(s.squares[0] * s.squares[1])
    return (
        s.x,
        _python(s.reason),
        _python(s.count),
        *residuals,
        *sizes,
        *s.norms[1:],
        lt.zeros(len(x)),
    )


class _Factoring:
    """SuperLU as SciPy's `spsolve` calls it, but the factors serve until the matrix changes."""

    def __init__(self, format: str) -> None:
        self._side = "T" if format == "csr" else "N"
        self._last: tuple[list[bytes], Any] = [], None

    def __call__(self, b: Any, *parts: Any) -> Any:
        from scipy import sparse

        b, parts = arrays.host_array(b), tuple(map(arrays.host_array, parts))
        key, (known, factors) = [each.tobytes() for each in parts], self._last
        if key != known:
            try:
                factors = sparse.linalg.splu(sparse.csc_array(parts, (len(b), len(b))))
            except RuntimeError:
                raise np.linalg.LinAlgError("The matrix is singular.") from None
            self._last = key, factors
        return factors.solve(b, self._side)


def spsolve(A: Data, b: Data) -> Any:
    b = lt.asarray(b)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    if not is_sparse(A) or A.shape != b.shape[:1] * 2 or b.ndim > 2:
        return lt.solvers.spsolve(A, b)
    A = nests.map_leaves(lt.asarray, A if isinstance(A, SparseMatrix) else SparseMatrix._of(A))
    b = b.astype(np.result_type(A.dtype, b.dtype, "float32"))
    given = lt.stop_gradient((b, A.data.astype(b.dtype), A.indices, A.indptr))
    return differentiable(lt.callback(_Factoring(A.format), b, *given, pure=True), A, b)


def eigsh(A: Data, k: int, which: str, v0: Data, tol: float, return_eigenvectors: bool) -> Any:
    if not return_eigenvectors or lt.linop.aslinearoperator(A).dtype.kind == "c":
        raise NotImplementedError("ARPACK gives the values in an order of its own")
    return lt.solvers.eigsh(A, k, which=which, v0=v0, tol=tol)


def svds(A: Data, k: int, tol: float, which: str, return_singular_vectors: Any) -> Any:
    if isinstance(return_singular_vectors, str):
        raise NotImplementedError("only one side's vectors are wanted")
    return lt.solvers.svds(
        A, k, tol=tol, which=which, return_singular_vectors=return_singular_vectors
    )


FUNCTIONS = by_name(lsqr, spsolve, eigsh, svds)
FUNCTIONS |= {name: _iterative(name) for name in ("cg", "bicgstab", "gmres", "minres")}
