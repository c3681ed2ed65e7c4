"""`scipy.linalg`, with its own defaults: finite input, upper factors, and its tolerances."""

from __future__ import annotations

from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._scipy import Data, by_name
from lazytensor.linalg._matrices import adjoint, as_square, hermitian_from, in_double, provided
from lazytensor.linalg._systems import _finite


def _checked(a: Data, check_finite: bool) -> Tensor:
    x = lt.asarray(a)
    if x.dtype.itemsize < 4:
        raise NotImplementedError(f"SciPy factors {x.dtype} in single precision")
    return _finite(x, check_finite) if x.dtype.kind in "fc" else x.astype("float64")


def _solved(a: Tensor, b: Data) -> Any:
    """SciPy takes the last axis of `b` for a stack of vectors where NumPy would not."""
    if a.ndim > 2 and lt.asarray(b).ndim not in (1, a.ndim):
        raise NotImplementedError("the stacks of matrices and right-hand sides differ in rank")
    return b


def solve(
    a: Data, b: Data, lower: bool, check_finite: bool, assume_a: Any, transposed: bool
) -> Any:
    a = as_square(_checked(a, check_finite), ValueError)
    b, kind = _solved(a, _checked(b, check_finite)), (assume_a or "gen")[:3]
    if transposed and (a.dtype.kind == "c" or b.dtype.kind == "c"):
        raise NotImplementedError("SciPy solves no transposed complex system")
    if kind == "pos":
        return lt.linalg.cho_solve(lt.linalg.cho_factor(a, lower), b)
    if kind in ("sym", "her"):
        strict = lt.tril(a, -1) if lower else lt.triu(a, 1)
        symmetric = (lt.tril(a) if lower else lt.triu(a)) + strict.mT
        a = hermitian_from(a, lower) if kind == "her" else symmetric
    elif kind != "gen":
        raise NotImplementedError(f"assume_a is {assume_a!r}")
    return lt.linalg.solve(a.mT if transposed else a, b)


def solve_triangular(
    a: Data, b: Data, trans: Any, lower: bool, unit_diagonal: bool, check_finite: bool
) -> Any:
    a, b = (_checked(x, check_finite) for x in (a, b))
    return lt.linalg.solve_triangular(a, _solved(a, b), trans, lower, unit_diagonal)


def solve_banded(l_and_u: Any, ab: Data, b: Data, check_finite: bool) -> Any:
    ab, b = (_checked(x, check_finite) for x in (ab, b))
    return lt.linalg.solve_banded(l_and_u, ab, _solved(ab, b))


def inv(a: Data, check_finite: bool) -> Any:
    return lt.linalg.inv(as_square(_checked(a, check_finite), ValueError))


def det(a: Data, check_finite: bool) -> Any:
    x = as_square(_checked(a, check_finite), ValueError)
    return lt.linalg.det(in_double(x))


def cholesky(a: Data, lower: bool, check_finite: bool) -> Any:
    return lt.linalg.cholesky(_checked(a, check_finite), upper=not lower)


def cho_factor(a: Data, lower: bool, check_finite: bool) -> Any:
    """As LAPACK does, it leaves the other triangle as it was."""
    x = _checked(a, check_finite)
    if x.ndim != 2:
        raise NotImplementedError("it is given a stack")
    return cholesky(x, lower, False) + (lt.triu(x, 1) if lower else lt.tril(x, -1)), lower


def cho_solve(c_and_lower: Data, b: Data, check_finite: bool) -> Any:
    c, b = (_checked(x, check_finite) for x in (c_and_lower[0], b))
    return lt.linalg.cho_solve((c, c_and_lower[1]), _solved(c, b))


def lu_factor(a: Data, check_finite: bool) -> Any:
    if (x := _checked(a, check_finite)).shape[-1] != x.shape[-2]:
        raise NotImplementedError("the matrix is not square")
    return lt.linalg.lu_factor(x)


def lu_solve(lu_and_piv: Data, b: Data, trans: Any, check_finite: bool) -> Any:
    b = _solved(lt.asarray(lu_and_piv[0]), _checked(b, check_finite))
    return lt.linalg.lu_solve(lu_and_piv, b, trans)


def qr(a: Data, mode: str, check_finite: bool) -> Any:
    x = _checked(a, check_finite)
    if mode not in ("full", "economic", "r"):
        raise NotImplementedError(f"mode is {mode!r}")
    q, r = lt.linalg.qr(x, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def svd(a: Data, full_matrices: bool, compute_uv: bool, check_finite: bool) -> Any:
    found = lt.linalg.svd(_checked(a, check_finite), full_matrices, compute_uv)
    return tuple(found) if compute_uv else found


def svdvals(a: Data, check_finite: bool) -> Any:
    return lt.linalg.svdvals(_checked(a, check_finite))


def pinv(a: Data, rtol: Data, check_finite: bool) -> Any:
    return lt.linalg.pinv(_checked(a, check_finite), rtol=rtol)


def lstsq(a: Data, b: Data, cond: Data, check_finite: bool) -> Any:
    a, b = (_checked(x, check_finite) for x in (a, b))
    eps = np.finfo(np.result_type(a.dtype, b.dtype)).eps
    x, squares, rank, singular = lt.linalg.lstsq(a, b, eps if cond is None else cond)
    return (
        x,
        squares[0] if b.ndim == 1 and squares.size else squares,
        Tensor(rank.astype(int)._node, weak=True),
        singular,
    )


def eigh(
    a: Data,
    b: Data,
    lower: bool,
    eigvals_only: bool,
    type: int,
    check_finite: bool,
    subset_by_index: Any,
) -> Any:
    """With `b`, Cholesky's factor reduces it to an ordinary problem, as in LAPACK."""
    x = hermitian_from(as_square(_checked(a, check_finite), ValueError), lower)
    if b is not None:
        metric = hermitian_from(as_square(_checked(b, check_finite), ValueError), lower)
        factor = lt.linalg.cholesky(metric.astype(np.result_type(metric.dtype, x.dtype)))
        if type == 1:
            half = lt.linalg.solve_triangular(factor, x, lower=True)
            x = lt.linalg.solve_triangular(factor, adjoint(half), lower=True)
        else:
            x = adjoint(factor) @ x @ factor
    first, last = subset_by_index or (0, x.shape[-1] - 1)
    if type not in (1, 2, 3) or not 0 <= first <= last < x.shape[-1]:
        raise ValueError("type must be 1, 2 or 3, and subset_by_index within the matrix.")
    side = "L" if lower else "U"
    if eigvals_only:
        return lt.linalg.eigvalsh(x, side)[..., first : last + 1]
    values, vectors = (each[..., first : last + 1] for each in lt.linalg.eigh(x, side))
    if b is not None and type == 3:
        return values, factor @ vectors
    return values, vectors if b is None else lt.linalg.solve_triangular(factor, vectors, "C", True)


def eigvalsh(
    a: Data, b: Data, lower: bool, check_finite: bool, type: int, subset_by_index: Any
) -> Any:
    return eigh(a, b, lower, True, type, check_finite, subset_by_index)


def eigvals(a: Data, check_finite: bool) -> Any:
    return lt.linalg.eigvals(_checked(a, check_finite))


def eig(a: Data, check_finite: bool) -> Any:
    if (x := _checked(a, check_finite)).dtype.kind != "c":
        raise NotImplementedError("whether its vectors are real is known only at run time")
    return tuple(lt.linalg.eig(x))


def norm(a: Data, ord: Any, axis: Any, keepdims: bool, check_finite: bool) -> Any:
    """Where SciPy asks BLAS or LAPACK, it gives a Python float, and squares cannot overflow."""
    x = _checked(a, check_finite)
    orders = {1: (None, 2), 2: () if 1 in x.shape else (1, np.inf)}.get(x.ndim, ())
    is_inexact = lt.asarray(a).dtype.kind in "fc"
    if not (x.size and is_inexact) or ord not in orders or axis is not None or keepdims:
        return lt.linalg.norm(x, ord, axis, keepdims)
    if x.ndim == 2 and lt.asarray(a)._root is not None:
        raise NotImplementedError("the type of the result depends on the strides of a view")
    length = lt.linalg.norm(x.astype(np.result_type(x.dtype, "float64")), ord)
    is_sound = ((length > 1e-140) & (length < 1e140)) | ~lt.isfinite(x).all() | (x == 0).all()
    length = provided(
        is_sound, length, "The squares of this array leave the range of floats.", OverflowError
    )
    return Tensor(length.astype(x.real.dtype).astype("float64")._node, weak=True)


def expm(A: Data) -> Any:
    return lt.linalg.expm(_checked(A, False))


def _line(c: Data) -> Tensor:
    if (x := lt.asarray(c)).ndim != 1:
        raise NotImplementedError("it is given a stack")
    return x


def toeplitz(c: Data, r: Data) -> Any:
    column = _line(c)
    row = column.conj() if r is None else _line(r)
    return lt.sliding_window_view(lt.concatenate([column[::-1], row[1:]]), len(row))[::-1]


def circulant(c: Data) -> Any:
    return toeplitz(c, lt.roll(_line(c)[::-1], 1))


FUNCTIONS = by_name(
    *(solve, solve_triangular, solve_banded, inv, det, pinv, lstsq, norm, expm),
    *(cholesky, cho_factor, cho_solve, lu_factor, lu_solve, qr, svd, svdvals),
    *(eigh, eigvalsh, eig, eigvals, toeplitz, circulant),
)
