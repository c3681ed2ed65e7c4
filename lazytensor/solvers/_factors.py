"""Sparse factorisations, complete and incomplete. SciPy's SuperLU makes and applies them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import lazytensor as lt
from lazytensor._arguments import held, single
from lazytensor._language import arrays, nests
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact, is_array_like
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_foreign, is_sparse
from lazytensor._transforms.closures import with_rule
from lazytensor.linop._base import LinearOperator

_SINGULAR = "The matrix is singular, to this precision.\nFor least squares, use lt.solvers.lsqr."
_SYMMETRIC = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True, "Equil": False},
}


def on_host(A: Any, who: str) -> Any:
    """A square matrix of finite entries, as SciPy's compressed columns in double precision."""
    from scipy import sparse

    A = A.matrix if isinstance(A, lt.linop.Matrix) else A
    is_known = is_foreign(A) or (is_array_like(A) and not isinstance(A, Tensor))
    if not is_known:
        raise TypeError(
            f"{who} factors a matrix whose entries are known, which {A!r} is not.\n"
            "Pass a SciPy or NumPy matrix, from outside jit, vmap and grad."
        )
    A = arrays.host_array(A) if not is_foreign(A) else A if sparse.issparse(A) else A.get()
    _require_square(A, who)
    matrix = sparse.csc_array(A, dtype=np.result_type(A.dtype, float), copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise ValueError(f"{who} got a matrix with NaN or infinite entries.")
    return matrix


def _require_square(A: Any, who: str) -> None:
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"{who} needs a square matrix, not one of shape {tuple(A.shape)}.")


def _superlu(name: str, matrix: Any, message: str, **options: Any) -> Any:
    from scipy.sparse import linalg

    try:
        return getattr(linalg, name)(matrix, **options)
    except RuntimeError as error:
        if "singular" not in str(error) and "factorize" not in str(error):
            raise
        raise LinAlgError(message) from None


@dataclass(frozen=True, eq=False)
class _OnHost:
    """An operator as `aslinearoperator` takes it."""

    matvec: Callable[[Any], Any] = field(repr=False)
    rmatvec: Callable[[Any], Any] = field(repr=False)
    shape: tuple[int, int]
    dtype: Any


def _operator(matrix: Any, forward: Callable[..., Any], adjoint: Callable[..., Any]) -> Any:
    return lt.linop.aslinearoperator(_OnHost(forward, adjoint, matrix.shape, matrix.dtype))


def _row_weights(matrix: Any) -> Any:
    """Pivots are chosen by size, which must not depend on the equations' units."""
    sizes = abs(matrix).sum(axis=1)
    return np.exp2(-np.floor(np.log2(np.where(sizes > 0, sizes, 1))))


def _inverse(name: str, matrix: Any, message: str, **options: Any) -> _OnHost:
    w = _row_weights(matrix)
    lu = _superlu(name, matrix.multiply(w[:, None]).tocsc(), message, **options)
    return _OnHost(
        lambda b: lu.solve((w * b.T).T), lambda b: w * lu.solve(b, "H"), matrix.shape, matrix.dtype
    )


def _checked_inverse(matrix: Any) -> _OnHost:
    """Rounding leaves a singular matrix a tiny pivot, which only a general load reveals."""
    inverse, w = _inverse("splu", matrix, _SINGULAR), _row_weights(matrix)
    load = np.random.default_rng(0).standard_normal(len(w))
    missed = w * (matrix @ inverse.matvec(load / w)) - load
    if not np.linalg.norm(missed) <= 1e-3 * np.linalg.norm(load) / len(w) ** 0.25:
        raise LinAlgError(_SINGULAR)
    return inverse


def unchecked_inverse(matrix: Any, message: str) -> LinearOperator:
    """For inverse iteration, to which a matrix that is nearly singular does no harm."""
    return lt.linop.aslinearoperator(_inverse("splu", matrix, message))


@public
def factorized(A: Any) -> LinearOperator:
    """The inverse of a sparse matrix as an operator, from one LU factorisation."""
    return lt.linop.aslinearoperator(_checked_inverse(on_host(A, "factorized")))


@public
def ilu(A: Any, *, drop_tol: float = 1e-4, fill_factor: float = 10) -> LinearOperator:
    """A preconditioner for `gmres` and `bicgstab`: the inverse of an incomplete LU factorisation.

    It drops entries below `drop_tol` of their column, and keeps to about `fill_factor` times the
    entries of A, as SciPy's `spilu` does.
    """
    matrix, options = on_host(A, "ilu"), _dropping(drop_tol, fill_factor)
    pattern = matrix != 0
    if matrix.diagonal().all() and not (pattern != pattern.T).nnz:  # which then fills in far less
        options["permc_spec"] = _SYMMETRIC["permc_spec"]
    return lt.linop.aslinearoperator(_inverse("spilu", matrix, _INCOMPLETE, **options))


_INCOMPLETE = (
    "The incomplete factors are singular.\nLower drop_tol or raise fill_factor, unless the matrix "
    "is singular itself."
)


def _dropping(drop_tol: Any, fill_factor: Any) -> dict[str, Any]:
    if single(drop_tol, "drop_tol") > 1 or single(fill_factor, "fill_factor") < 1:
        raise ValueError("drop_tol can be at most 1, and fill_factor must be at least 1.")
    return {"drop_tol": float(drop_tol), "fill_factor": float(fill_factor)}


def cholesky(matrix: Any, name: str, **dropping: Any) -> tuple[LinearOperator, LinearOperator]:
    """C and its inverse, where C C.H is the matrix, or near it if entries are dropped."""
    from scipy import sparse

    message = f"{name} must be Hermitian and positive definite."
    if not ((diagonal := matrix.diagonal().real) > 0).all():
        raise LinAlgError(message)
    d = np.sqrt(diagonal)
    scaled = sparse.csc_array(matrix.multiply(1 / d).multiply(1 / d[:, None]))
    if abs(scaled - scaled.T.conj()).max() > 1e-6:
        raise LinAlgError(message)
    lu = _superlu("spilu" if dropping else "splu", scaled, message, **_SYMMETRIC, **dropping)
    pivots = lu.U.diagonal().real
    if not dropping and ((pivots <= 0).any() or (lu.perm_r != lu.perm_c).any()):
        raise LinAlgError(message)
    # SuperLU drops less from U than from L, so the triangle is taken from there.
    lower = sparse.csc_array(lu.U.T.conj().multiply(abs(pivots) ** -0.5))
    triangle = _superlu("splu", lower, message, permc_spec="NATURAL", diag_pivot_thresh=0.0)
    order, back = lu.perm_c, np.argsort(lu.perm_c)
    inverse = _operator(
        matrix, lambda b: triangle.solve((b / d)[back]), lambda b: triangle.solve(b, "H")[order] / d
    )
    return lt.linop.Matrix(sparse.csr_array(lower[order].multiply(d[:, None]))), inverse


@public
def ichol(A: Any, *, drop_tol: float = 1e-3, fill_factor: float = 10) -> LinearOperator:
    """A preconditioner for `cg` and `minres`: the inverse of an incomplete Cholesky factorisation.

    A is Hermitian and positive definite, and so is the result. The options are those of `ilu`.
    """
    _, inverse = cholesky(on_host(A, "ichol"), "ichol's A", **_dropping(drop_tol, fill_factor))
    preconditioner: LinearOperator = inverse.H @ inverse
    return preconditioner


def _solved_on_host(A: Any, b: Any) -> Any:
    matrix, load = on_host(A, "spsolve"), arrays.host_array(b)
    if not np.isfinite(load).all():
        raise ValueError("spsolve got a b with NaN or infinite entries.")
    solve = _checked_inverse(matrix).matvec
    if load.dtype.kind == "c" and matrix.dtype.kind != "c":
        return solve(load.real) + 1j * solve(load.imag)
    return solve(load)


def differentiable(x: Tensor, A: Any, b: Tensor) -> Tensor:
    """The solution of Ax = b, however it was found, with its derivatives."""
    solution: Tensor = with_rule(x, (A, b), _derivative)
    return solution


def _solved(A: Any, b: Tensor) -> Tensor:
    x = lt.callback(_solved_on_host, b, *lt.stop_gradient((A, b)), pure=True)
    return differentiable(x, A, b)


def _derivative(system: tuple[Any, Tensor], x: Tensor, ct: Tensor) -> tuple[Any, Tensor]:
    return lambda given: given[1] - given[0] @ x, _solved(system[0].T.conj(), ct)


@public
def spsolve(A: Any, b: Any) -> Any:
    """The solution of Ax = b by sparse LU factorisation. `b` is a vector, or has a column for each.

    A singular A raises `LinAlgError`. Each call factors A anew, which `factorized` saves.
    """
    A, b = A if is_sparse(A) else held(A, "A"), held(b, "b")
    _require_square(A, "spsolve")
    if len(b.shape) not in (1, 2) or b.shape[0] != A.shape[0]:
        raise ValueError(f"b has shape {tuple(b.shape)}, but A has {A.shape[0]} rows.")
    dtype = np.result_type(A.dtype, b.dtype, 1.0)
    A = A.tocsr() if is_foreign(A) else A
    if not any(isinstance(leaf, Tensor) for leaf in nests.leaves_of((A, b))):
        return _solved_on_host(A, b).astype(dtype)
    return _solved(nests.map_leaves(lt.asarray, A), inexact(b).astype(dtype))
