"""Functions that build an array from pieces. Each is slices and a concatenation, so it fuses."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node
from lazytensor._language import promotion
from lazytensor._language.arrays import check_dtype
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_integers, as_node, as_operand
from lazytensor._language.tensor import Tensor
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.scans import along
from lazytensor._ops.shapes import repeated
from lazytensor._ops.splitting import atleast_3d
from lazytensor._ops.taking import take


@public_with_out
def concat(arrays: Iterable[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    """The arrays joined along an existing axis."""
    pieces = [as_node(piece) for piece in arrays]
    if axis is None:
        pieces, axis = [prim.reshape(piece, (piece.size,)) for piece in pieces], 0
    if not pieces or not all(piece.shape for piece in pieces):
        raise ValueError(
            "concat needs one or more arrays, none of them 0-d.\nlt.stack takes scalars."
        )
    axis = as_axis(axis, len(pieces[0].shape))
    if len({(len(p.shape), p.shape[:axis], p.shape[axis + 1 :]) for p in pieces}) > 1:
        shapes = list(dict.fromkeys(piece.shape for piece in pieces))
        raise ValueError(f"concat needs shapes that match except along axis {axis}, not {shapes}.")
    dtype = np.result_type(*{p.dtype for p in pieces}) if dtype is None else check_dtype(dtype)
    if not all(np.can_cast(piece.dtype, dtype, "same_kind") for piece in pieces):
        raise TypeError(f"concat cannot cast all its arrays to {dtype} without a change of kind.")
    return Tensor(prim.concat([prim.cast(piece, dtype) for piece in pieces], axis))


concatenate = concat


@public_with_out
def stack(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    """The arrays joined along a new axis."""
    result = Tensor(promotion.stacked([as_node(piece) for piece in arrays], axis))
    return result if dtype is None else result.astype(dtype, casting="same_kind")


def _with_rank(value: Any, rank: int) -> Tensor:
    x = as_node(value)
    return Tensor(prim.reshape(x, (1,) * (rank - len(x.shape)) + x.shape))


@public
def vstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    """The arrays joined as rows."""
    return concat([_with_rank(piece, 2) for piece in tup], dtype=dtype)


@public
def hstack(tup: Iterable[Any], *, dtype: Any = None) -> Tensor:
    """The arrays joined as columns, or end to end if they are vectors."""
    pieces = [_with_rank(piece, 1) for piece in tup]
    return concat(pieces, axis=int(any(piece.ndim > 1 for piece in pieces)), dtype=dtype)


@public
def dstack(tup: Iterable[Any]) -> Tensor:
    """The arrays joined along the third axis."""
    return concat([atleast_3d(piece) for piece in tup], axis=2)


@public
def block(arrays: Any) -> Tensor:
    """An array from nested lists of blocks, of which the innermost join along the last axis."""

    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(item, tuple):
            raise TypeError("block arranges lists, not tuples.")
        if not isinstance(item, list):
            return [(depth, len(as_node(item).shape))]
        if not item:
            raise ValueError("block cannot arrange an empty list.")
        return [leaf for each in item for leaf in leaves(each, depth + 1)]

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("The blocks must all be nested equally deep.")

    def joined(item: Any, depth: int) -> Tensor:
        if not depth:
            return _with_rank(item, max(depths[0], *ranks))
        return concat([joined(each, depth - 1) for each in item], -depth)

    return joined(arrays, depths[0])


@public
def column_stack(tup: Iterable[Any]) -> Tensor:
    """Vectors and matrices joined as columns."""
    pieces = [Tensor(as_node(piece)) for piece in tup]
    return concat([x.reshape(x.size, 1) if x.ndim < 2 else x for x in pieces], axis=1)


@public
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` followed by `values`, both flattened unless there is an `axis`."""
    return concat([arr, values], axis)


@public
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    """`a` shifted along `axis`, with what leaves one end entering at the other."""
    x = as_node(a)
    if axis is None:
        flat = roll(Tensor(prim.reshape(x, (x.size,))), shift, 0)
        return Tensor(prim.reshape(flat._node, x.shape))
    amounts = list(shift) if promotion.is_sequence(shift) else [shift]
    for which, each in np.broadcast(range(len(amounts)), as_integers(axis)):
        x = _rolled(x, as_axis(each, len(x.shape)), as_operand(amounts[which]))
    return Tensor(x, is_array=True)


def _rolled(x: Node, axis: int, amount: Any) -> Node:
    n = max(x.shape[axis], 1)
    if not isinstance(amount, Tensor):
        cut = -operator.index(amount) % n
        parts = slice(cut, None), slice(cut)
        return prim.concat([prim.slice_axis(x, axis, part) for part in parts], axis)
    if amount.ndim or amount.dtype.kind not in "iu":
        raise TypeError(f"A shift must be an integer, not {amount._node.type}.")
    start, zero = (-amount.astype(INDEX) % n)._node, prim.constant(0, INDEX)
    starts = [start if k == axis else zero for k in range(len(x.shape))]
    return prim.dynamic_slice(prim.concat([x, x], axis), starts, x.shape)


@public
def tile(A: Any, reps: Any) -> Tensor:
    """`A` repeated whole, `reps` times along each axis."""
    counts = promotion.as_shape(reps)
    x = _with_rank(A, len(counts))._node
    for axis, count in enumerate(counts, len(x.shape) - len(counts)):
        x = repeated(x, axis, count, whole=True) if count != 1 else x
    return Tensor(x)


@public
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """`a` with each element along `axis` taken `repeats` times, which tracing must know."""
    x, axis = along(a, axis)
    cure = "Name the counts in lt.jit(..., static=...), or use lt.take with positions."
    counts = promotion.known(repeats, "repeat", cure)
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"The counts of repeat must be integers, not {counts.dtype}.")
    if counts.size != 1 or counts.ndim > 1:
        return take(Tensor(x), np.repeat(np.arange(x.shape[axis]), counts.astype(INDEX)), axis)
    (count,) = promotion.as_shape(counts.item())
    return Tensor(repeated(x, axis, count, whole=False))


@public
def resize(a: Any, new_shape: Any) -> Tensor:
    """The elements of `a`, repeated or cut short to fill another shape."""
    (x, _), shape = along(a, None), promotion.as_shape(new_shape)
    if not x.size:
        return Tensor(prim.full(shape, 0, x.dtype), is_array=True)
    size = math.prod(shape)
    x = prim.slice_axis(repeated(x, 0, -(-size // x.size), whole=True), 0, slice(size))
    return Tensor(prim.reshape(x, shape), is_array=True)


@public
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The `n`th forward difference along `axis`."""
    x, n = as_node(a), operator.index(n)
    if n < 0 or not x.shape:
        raise ValueError("diff needs an order of zero or more, and an array with an axis.")
    if not n:
        return promotion.as_tensor(a)
    axis = as_axis(axis, len(x.shape))
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [as_node(part) for part in (prepend, Tensor(x), append) if part is not None]
        x = concat([Tensor(p if p.shape else prim.broadcast(p, edge)) for p in parts], axis)._node
    for _ in range(n):
        later, earlier = (prim.slice_axis(x, axis, part) for part in (slice(1, None), slice(-1)))
        x = prim.elementwise("not_equal" if x.dtype.kind == "b" else "subtract", later, earlier)
    return Tensor(x)


@public
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of the flattened `ary`, between `to_begin` and `to_end`."""
    x = Tensor(promotion.as_node(ary)).ravel()

    def end(values: Any) -> list[Tensor]:
        if values is None:
            return []
        return [Tensor(promotion.as_node(values)).ravel().astype(x.dtype, casting="same_kind")]

    return concat([*end(to_begin), x[1:] - x[:-1], *end(to_end)])
