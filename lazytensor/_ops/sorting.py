"""Sorting and searching, in NumPy's order: NaN last, and complex values by real part first."""

from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Node, Type
from codegen.graph.routine import Sort
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.elementwise import isnan, where
from lazytensor._ops.scans import along
from lazytensor._ops.taking import gather_along, take

_KINDS = None, "quicksort", "mergesort", "heapsort", "stable", "introselect"
_FEW = 32  # candidates, which are compared one by one rather than sorted


def _keys(x: Node) -> list[Node]:
    """Real arrays that order `x`, the least significant first."""
    if x.dtype.kind != "c":
        return [prim.cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x]
    real, imag = Tensor(x).real, Tensor(x).imag
    nans = 2 * isnan(real).astype(np.uint8) + isnan(imag)
    return [imag._node, real._node, nans._node]


def _order(keys: list[Node]) -> Node:
    """The stable order along the last axis."""
    shape, last = keys[0].shape, len(keys[0].shape) - 1
    if shape[-1] < 2 or not keys[0].size:
        return prim.positions(shape, last)
    order = None
    for key in keys:
        key = key if order is None else gather_along(key, order, last)
        (step,) = prim.call(Sort(gives_order=True), [key], [Type(shape, INDEX)])
        order = step if order is None else gather_along(order, step, last)
    assert order is not None
    return order


def _lines(a: Any, axis: Any, kind: Any, order: Any) -> tuple[Node, int]:
    """The array with `axis` last, and where that goes back to."""
    if kind not in _KINDS:
        raise ValueError(f"The sort kind {kind!r} is unknown.\nLeave it out: every sort is stable.")
    if order is not None:
        raise ValueError("A tensor has no fields to `order` by.\nUse lt.lexsort.")
    x, axis = along(a, axis)
    return prim.move_axis(x, axis, len(x.shape) - 1), axis


def _reversed(x: Node) -> Node:
    return prim.flip(x, len(x.shape) - 1)


@public
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """A copy of `a`, sorted along `axis`."""
    if axis is not None:
        as_axis(axis, len(as_node(a).shape))
    x, axis = _lines(a, axis, kind, order)
    last = len(x.shape) - 1
    if x.dtype.kind == "c":
        x = gather_along(x, _order(_keys(x)), last)
    elif x.size and x.shape[-1] > 1:
        (key,) = _keys(x)
        x = prim.cast(prim.call(Sort(gives_order=False), [key], [key.type])[0], x.dtype)
    return Tensor(prim.move_axis(_reversed(x) if descending else x, last, axis))


@public
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """The positions that sort `a` along `axis`. Equal elements keep their order."""
    x, axis = _lines(a, axis, kind, order)
    if descending:  # reversed twice, which restores the order of ties
        positions = (x.shape[-1] - 1 - Tensor(_reversed(_order(_keys(_reversed(x))))))._node
    else:
        positions = _order(_keys(x))
    return Tensor(prim.move_axis(positions, len(x.shape) - 1, axis))


@public
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """The positions that sort by the last key, with ties settled by the keys before it."""
    lines = [_lines(key, axis, None, None) for key in keys]
    if len({x.shape for x, _ in lines}) != 1:
        raise ValueError("lexsort needs one or more keys of one shape.")
    order = _order([key for x, _ in lines for key in _keys(x)])
    return Tensor(prim.move_axis(order, len(order.shape) - 1, lines[0][1]))


def _check_kth(a: Any, kth: Any, axis: int | None) -> None:
    x, axis = along(a, axis)
    if as_node(kth).dtype.kind not in "iu":
        raise TypeError("A partition's `kth` must be an integer.")
    n = x.shape[axis]
    if n and not isinstance(kth, Tensor) and not -n <= np.min(kth) <= np.max(kth) < n:
        raise ValueError(f"kth is {kth}, which is out of bounds for an axis of size {n}.")


@public
def partition(
    a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """`lt.sort`, whose result is partitioned at every `kth`."""
    _check_kth(a, kth, axis)
    return sort(a, axis, kind, order)


@public
def argpartition(
    a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """`lt.argsort`, whose result partitions at every `kth`."""
    _check_kth(a, kth, axis)
    return argsort(a, axis, kind, order)


def _precedes(a: Node, b: Node) -> Tensor:
    result = None
    for x, y in zip(map(Tensor, _keys(a)), map(Tensor, _keys(b)), strict=True):
        less = (x < y) | (isnan(y) & ~isnan(x)) if x.dtype.kind == "f" else x < y
        result = less if result is None else less | (result & ~(y < x))
    assert result is not None
    return result


@public
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of `v` belongs in the sorted vector `a`, on that `side` of its equals."""
    table, values = as_node(a), as_node(v)
    if len(table.shape) != 1:
        raise ValueError(f"searchsorted needs a vector to search, not the shape {table.shape}.")
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}, but must be 'left' or 'right'.")
    if sorter is not None:
        if as_node(sorter).shape != table.shape:
            raise ValueError(f"`sorter` must have the shape {table.shape} of the vector.")
        table = take(Tensor(table), sorter)._node
    dtype = np.result_type(table.dtype, values.dtype)
    values = prim.cast(values, dtype)

    def is_passed(position: Tensor) -> Tensor:
        entry = prim.cast(prim.gather(table, [0], [position._node]), dtype)
        return _precedes(entry, values) if side == "left" else ~_precedes(values, entry)

    # Every search takes the same steps, so they unroll into one elementwise expression.
    low, length = Tensor(prim.full(values.shape, 0, INDEX)), table.size + 1
    while half := length // 2:
        low, length = where(is_passed(low + (half - 1)), low + half, low), length - half
    return low


@public
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bin of each element, for edges that ascend or descend."""
    edges = Tensor(as_node(bins))
    if "c" in (edges.dtype.kind, as_node(x).dtype.kind):
        raise TypeError("digitize takes no complex values.")
    side = "left" if right else "right"
    if edges.ndim != 1 or edges.size < 2:
        return searchsorted(edges, x, side)
    ascends = reductions.all(edges[:-1] <= edges[1:])
    is_monotonic = ascends | reductions.all(edges[:-1] >= edges[1:])
    found = searchsorted(where(ascends, edges, edges[::-1]), x, side)
    result = where(ascends, found, edges.size - found)._node
    message = "The bins must ascend or descend."
    return Tensor(promotion.checked(result, is_monotonic._node, ValueError, message))


@public
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each element equals one of `test_elements`."""
    x, candidates = Tensor(as_node(element)), Tensor(as_node(test_elements)).ravel()
    if candidates.size <= _FEW:
        found = reductions.any(x[..., None] == candidates, -1)
    else:
        table = sort(candidates)
        found = take(table, searchsorted(table, x), mode="clip") == x
    return ~found if invert else found


@public
def sort_complex(a: Any) -> Tensor:
    """`a` sorted along its last axis, as complex numbers."""
    x = sort(a)
    is_small = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    return x if x.dtype.kind == "c" else x.astype("complex64" if is_small else "complex128")
