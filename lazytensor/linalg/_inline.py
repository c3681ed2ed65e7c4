"""Elimination from primitives, for matrices too small to be worth a library call.

Each algorithm has two forms. One is unrolled over the entries, and has no run-time index. The
other loops over the columns, so that its code does not grow with the matrix.
"""

import math
from collections.abc import Callable, Sequence

from codegen.graph import primitives as prim
from codegen.graph.masking import dissolve
from codegen.graph.node import INDEX, Graph, Node
from lazytensor._language.control import fori_loop
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, full, tril, zeros, zeros_like
from lazytensor._ops.elementwise import where
from lazytensor._ops.joining import stack
from lazytensor._ops.reductions import squared_modulus

MAX_UNROLLED = 8
MAX_LOOPED = 128

Rows = list[list[Tensor]]


def pays(n: int, must: bool) -> bool:
    return n <= (MAX_LOOPED if must else MAX_UNROLLED)


def _entries(a: Tensor) -> Rows:
    return [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def _assembled(rows: Rows) -> Tensor:
    return stack([stack(row, -1) for row in rows], -2)


def _row(a: Tensor, i: Tensor) -> Tensor:
    return Tensor(prim.row(a._node, prim.cast(i._node, INDEX)))


def _with_row(a: Tensor, i: Tensor, row: Tensor) -> Tensor:
    return Tensor(prim.with_row(a._node, prim.cast(i._node, INDEX), row._node))


def _exchanged(a: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return _with_row(_with_row(a, i, _row(a, j)), j, _row(a, i))


def _for_each(function: Callable[..., Sequence[Tensor]], *stacks: Tensor) -> Sequence[Tensor]:
    """`function` of single matrices, over the leading axes of the last of `stacks`."""
    batch = stacks[-1].shape[:-2]
    if not batch:
        return function(*stacks)
    count = math.prod(batch)
    flat = [x.reshape(count, *x.shape[len(batch) :]) for x in stacks]
    members = prim.fresh([x[0]._node for x in flat])
    graph = Graph.closing(members, nodes(function(*map(Tensor, members))))
    results = dissolve(graph, nodes(flat), [True] * len(flat), count)
    return [Tensor(x).reshape((*batch, *x.shape[1:])) for x in results]


def nodes(tensors: Sequence[Tensor]) -> list[Node]:
    return [x._node for x in tensors]


def pivot_size(x: Tensor) -> Tensor:
    """LAPACK's measure of a pivot."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _nonzero(pivot: Tensor) -> Tensor:
    """Below a zero pivot all is zero, and LAPACK leaves it so."""
    return where(pivot == 0, 1, pivot)


def factor_lu(a: Tensor) -> Sequence[Tensor]:
    """The packed factors, and the row with which each was exchanged."""
    if (n := a.shape[-1]) > MAX_UNROLLED:
        return _for_each(_factor_lu_looped, a)
    rows, pivots = _entries(a), []
    for j in range(n):
        best, largest = full(a.shape[:-2], j, "int32"), pivot_size(rows[j][j])
        for i in range(j + 1, n):
            size = pivot_size(rows[i][j])
            best, largest = where(size > largest, i, best), where(size > largest, size, largest)
        pivots.append(best)
        top = rows[j]
        for i in range(j + 1, n):
            rows[j] = [where(best == i, x, y) for x, y in zip(rows[i], rows[j], strict=True)]
            rows[i] = [where(best == i, x, y) for x, y in zip(top, rows[i], strict=True)]
        for row in rows[j + 1 :]:
            row[j] = row[j] / _nonzero(rows[j][j])
            row[j + 1 :] = [row[k] - row[j] * rows[j][k] for k in range(j + 1, n)]
    return _assembled(rows), stack(pivots, -1)


def _factor_lu_looped(a: Tensor) -> Sequence[Tensor]:
    def eliminate(j: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, pivots = state
        k = arange(len(a))
        best = where(k >= j, pivot_size(_row(a.T, j)), -1).argmax()
        a = _exchanged(a, j, best)
        top = _row(a, j)
        factors = (_row(a.T, j) / _nonzero(_row(top, j)))[:, None]
        is_below = k[:, None] > j
        a = where(is_below & (k >= j), where(k == j, factors, a - factors * top), a)
        return a, _with_row(pivots, j, best.astype("int32"))

    return tuple(fori_loop(0, len(a), eliminate, (a, zeros(len(a), "int32"))))


def exchange_rows(pivots: Tensor, b: Tensor, backwards: bool) -> Tensor:
    """`b` with each row in turn exchanged with its pivot row."""
    n = b.shape[-2]

    def looped(pivots: Tensor, b: Tensor) -> Sequence[Tensor]:
        def step(count: Tensor, b: Tensor) -> Tensor:
            j = n - 1 - count if backwards else count
            return _exchanged(b, j, _row(pivots, j))

        return [fori_loop(0, n, step, b)]

    if n > MAX_UNROLLED:
        return _for_each(looped, pivots, b)[0]
    rows = [b[..., i, :] for i in range(n)]
    for j in range(n)[:: -1 if backwards else 1]:
        top = rows[j]
        for i in range(j + 1, n):
            is_pivot = pivots[..., j, None] == i
            rows[j], rows[i] = where(is_pivot, rows[i], rows[j]), where(is_pivot, top, rows[i])
    return stack(rows, -2)


def substitute(a: Tensor, b: Tensor, lower: bool, unit: bool) -> Tensor:
    """Solves with one triangle of `a`."""
    n = a.shape[-1]

    def looped(a: Tensor, b: Tensor) -> Sequence[Tensor]:
        def step(count: Tensor, x: Tensor) -> Tensor:
            j, k = count if lower else n - 1 - count, arange(n)[:, None]
            column = _row(a.T, j)
            known = _row(x, j) if unit else _row(x, j) / _row(column, j)
            rest = where(k > j if lower else k < j, x - column[:, None] * known, x)
            return where(k == j, known, rest)

        return [fori_loop(0, n, step, b)]

    if n > MAX_UNROLLED:
        return _for_each(looped, a, b)[0]
    known: dict[int, Tensor] = {}
    for i in range(n)[:: 1 if lower else -1]:
        row = b[..., i, :]
        for j, x in known.items():
            row = row - a[..., i, j, None] * x
        known[i] = row if unit else row / a[..., i, i, None]
    return stack([known[i] for i in range(n)], -2)


def _divided(x: Tensor, real: Tensor) -> Tensor:
    return x * (1 / real) if x.dtype.kind == "c" else x / real


def _root(x: Tensor) -> Tensor:
    return Tensor(prim.elementwise("sqrt", x._node))


def factor_cholesky(a: Tensor) -> Sequence[Tensor]:
    """The lower factor, and whether no pivot was zero or negative."""
    if (n := a.shape[-1]) > MAX_UNROLLED:
        return _for_each(_factor_cholesky_looped, a)
    rows, failed = _entries(a), zeros(a.shape[:-2], bool)
    for j, top in enumerate(rows):
        square = top[j].real
        for x in top[:j]:
            square = square - squared_modulus(x)
        failed, root = failed | (square <= 0), _root(square)
        top[j:] = [root.astype(a.dtype), *[zeros_like(top[j])] * (n - 1 - j)]
        for row in rows[j + 1 :]:
            for k in range(j):
                row[j] = row[j] - row[k] * top[k].conj()
            row[j] = _divided(row[j], root)
    return _assembled(rows), ~failed


def _factor_cholesky_looped(a: Tensor) -> Sequence[Tensor]:
    def eliminate(j: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, failed = state
        k, column = arange(len(a)), _row(a.T, j)
        square = _row(column, j).real
        column = where(k == j, _root(square), _divided(column, _root(square)))
        a = where(k > j, a - column[:, None] * column.conj(), where(k == j, column[:, None], a))
        return a, failed | (square <= 0)

    a, failed = fori_loop(0, len(a), eliminate, (a, zeros((), bool)))
    return tril(a), ~failed
