"""Elimination on concrete arrays: LAPACK on the host, and cuSOLVER and cuBLAS on a GPU.

Neither library has a public form for stacks, so many small matrices advance together, a column at
a time. Packed LU factors are kept transposed, which is the layout that both libraries want.
"""

import functools
import importlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.graph.node import DType

MAX_TOGETHER = 16  # on the host, a larger matrix takes longer than the call for it


@functools.cache
def host_linalg() -> Any:
    return importlib.import_module("scipy.linalg")


def device_linalg() -> Any:
    return importlib.import_module("cupyx.scipy.linalg")


@functools.cache
def lapack(name: str, dtype: DType) -> Any:
    return host_linalg().get_lapack_funcs(name, dtype=dtype)


@functools.cache
def _blas(name: str, dtype: DType) -> Any:
    return host_linalg().get_blas_funcs(name, dtype=dtype)


def one_by_one(xp: Any, function: Callable[..., Sequence[Any]], *stacks: Any) -> Sequence[Any]:
    """`function` of single matrices, over the leading axes of the last of `stacks`."""
    batch = stacks[-1].shape[:-2]
    if not batch:
        return function(*stacks)
    results = zip(*(function(*(x[k] for x in stacks)) for k in np.ndindex(batch)), strict=True)
    return [xp.stack(parts).reshape(batch + parts[0].shape) for parts in results]


def _go_together(xp: Any, a: Any) -> bool:
    n = a.shape[-1]
    return math.prod(a.shape[:-2]) > 4 * n and (xp is not np or n <= MAX_TOGETHER)


def _exchange(xp: Any, b: Any, j: int, pivots: Any) -> None:
    members, top = xp.arange(len(b)), b[:, j].copy()
    b[:, j] = b[members, pivots]
    b[members, pivots] = top


def _flat_copy(a: Any) -> Any:
    return a.copy(order="C").reshape(-1, *a.shape[-2:])


def factor_lu(xp: Any, a: Any) -> Sequence[Any]:
    def single(a: Any) -> Sequence[Any]:
        if xp is np:
            lu, pivots, _ = lapack("getrf", a.dtype)(a)
        else:
            with warnings.catch_warnings(action="ignore"):  # of a singular matrix
                lu, pivots = device_linalg().lu_factor(a, check_finite=False)
            # Some versions of cuSOLVER divide by a zero pivot, and leave NaN in its place.
            if xp.isnan(lu.diagonal()).any() and xp.isfinite(a).all():
                return _factor_together(xp, a)
        return lu.T, pivots.astype(np.int32, copy=False)

    return _factor_together(xp, a) if _go_together(xp, a) else one_by_one(xp, single, a)


def _factor_together(xp: Any, a: Any) -> Sequence[Any]:
    lu = _flat_copy(a)
    pivots = xp.empty(lu.shape[:2], np.int32)
    for j in range(a.shape[-1]):
        column = lu[:, j:, j]
        pivots[:, j] = j + xp.argmax(abs(column.real) + abs(column.imag), axis=1)
        _exchange(xp, lu, j, pivots[:, j])
        column[:, 1:] /= xp.where(column[:, :1] == 0, 1, column[:, :1])
        lu[:, j + 1 :, j + 1 :] -= column[:, 1:, None] * lu[:, j, None, j + 1 :]
    return lu.swapaxes(1, 2).reshape(a.shape), pivots.reshape(a.shape[:-1])


def exchange_rows(xp: Any, pivots: Any, b: Any, backwards: bool) -> Any:
    steps = range(b.shape[-2])[:: -1 if backwards else 1]
    if b.ndim == 2:
        order, partners = list(range(len(b))), pivots.tolist()
        for j in steps:
            order[j], order[partners[j]] = order[partners[j]], order[j]
        return b[xp.asarray(order)]
    x, pivots = _flat_copy(b), pivots.reshape(-1, b.shape[-2])
    for j in steps:
        _exchange(xp, x, j, pivots[:, j])
    return x.reshape(b.shape)


def substitute(xp: Any, a: Any, b: Any, lower: bool, unit: bool, transposed: bool) -> Any:
    """Solves with one triangle of `a`, or with the transpose of that."""

    def single(a: Any, b: Any) -> Sequence[Any]:
        # BLAS sees the transpose of a row-major matrix.
        flags = {"lower": not lower, "diag": unit}
        if b.shape[1] == 1:
            return [_blas("trsv", a.dtype)(a.T, b[:, 0], trans=not transposed, **flags)[:, None]]
        return [_blas("trsm", a.dtype)(1, a.T, b.T, side=1, trans_a=transposed, **flags).T]

    if xp is not np:
        if a.ndim == 2:  # which CuPy would copy into column-major order
            a, lower, transposed = a.T, not lower, not transposed
        solve = device_linalg().solve_triangular
        return solve(a, b, trans="NT"[transposed], lower=lower, unit_diagonal=unit)
    if not _go_together(xp, a):
        return one_by_one(xp, single, a, b)[0]
    if transposed:
        a, lower = a.swapaxes(-1, -2), not lower
    x = b.copy()
    for j in range(a.shape[-1])[:: 1 if lower else -1]:
        if not unit:
            x[..., j, :] /= a[..., j, j, None]
        rest = slice(j + 1, None) if lower else slice(j)
        x[..., rest, :] -= a[..., rest, j, None] * x[..., j, None, :]
    return x


def solve_lu(xp: Any, factors: Any, pivots: Any, b: Any, transposed: bool) -> Any:
    def single(factors: Any, pivots: Any, b: Any) -> Sequence[Any]:
        if xp is np:  # the wrapper renumbers the pivots in place while it runs
            return [lapack("getrs", b.dtype)(factors.T, pivots.copy(), b, transposed)[0]]
        solve = device_linalg().lu_solve
        return [solve((factors.T, pivots), b, trans=int(transposed), check_finite=False)]

    if b.ndim == 2 or not _go_together(xp, factors):
        return one_by_one(xp, single, factors, pivots, b)[0]
    if transposed:
        b = substitute(xp, factors, b, lower=True, unit=False, transposed=False)
        b = substitute(xp, factors, b, lower=False, unit=True, transposed=False)
        return exchange_rows(xp, pivots, b, backwards=True)
    b = exchange_rows(xp, pivots, b, backwards=False)
    b = substitute(xp, factors, b, lower=False, unit=True, transposed=True)
    return substitute(xp, factors, b, lower=True, unit=False, transposed=True)
