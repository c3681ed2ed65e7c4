"""Functions that build an array from pieces. Each is slices and a concatenation, so it fuses."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._language import promotion
from lazytensor._language.arrays import check_dtype
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_integers, as_node, as_operand, convert
from lazytensor._language.tensor import Tensor


@public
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


@public
def stack(arrays: Iterable[Any], axis: int = 0) -> Tensor:
    """The arrays joined along a new axis."""
    return Tensor(promotion.stacked([as_node(piece) for piece in arrays], axis))


def _with_rank(value: Any, rank: int) -> Tensor:
    x = as_node(value)
    return Tensor(prim.reshape(x, (1,) * (rank - len(x.shape)) + x.shape))


@public
def vstack(tup: Iterable[Any]) -> Tensor:
    """The arrays joined as rows."""
    return concat([_with_rank(piece, 2) for piece in tup])


@public
def hstack(tup: Iterable[Any]) -> Tensor:
    """The arrays joined as columns, or end to end if they are vectors."""
    pieces = [_with_rank(piece, 1) for piece in tup]
    return concat(pieces, axis=int(any(piece.ndim > 1 for piece in pieces)))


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
    totals = [0] * len(x.shape)
    for amount, each in zip(
        *np.broadcast_arrays(as_integers(shift), as_integers(axis)), strict=True
    ):
        totals[as_axis(each, len(x.shape))] += int(amount)
    for k, (n, total) in enumerate(zip(x.shape, totals, strict=True)):
        if cut := -total % max(n, 1):
            x = prim.concat(
                [prim.slice_axis(x, k, slice(cut, n)), prim.slice_axis(x, k, slice(cut))], k
            )
    return Tensor(x, is_array=True)


def _repeated(x: Node, axis: int, count: int, *, whole: bool) -> Node:
    """`x` with all of `axis`, or else each element of it, taken `count` times."""
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    pair, grown = ((1, n), (count, n)) if whole else ((n, 1), (n, count))
    spread = prim.broadcast(prim.reshape(x, (*before, *pair, *after)), (*before, *grown, *after))
    return prim.reshape(spread, promotion.as_shape((*before, n * count, *after)))


@public
def tile(A: Any, reps: Any) -> Tensor:
    """`A` repeated whole, `reps` times along each axis."""
    counts = promotion.as_shape(reps)
    x = _with_rank(A, len(counts))._node
    for axis, count in enumerate(counts, len(x.shape) - len(counts)):
        x = _repeated(x, axis, count, whole=True) if count != 1 else x
    return Tensor(x)


@public
def repeat(a: Any, repeats: int, axis: int | None = None) -> Tensor:
    """`a` with each element along `axis` taken `repeats` times."""
    x = as_node(a)
    x, axis = (prim.reshape(x, (x.size,)), 0) if axis is None else (x, axis)
    (count,) = promotion.as_shape(operator.index(repeats))
    return Tensor(_repeated(x, as_axis(axis, len(x.shape)), count, whole=False))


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


def _per_side(values: Any, rank: int) -> list[list[Any]]:
    """A value for each end of each axis, from one value, one pair or a pair for each axis."""

    def items(value: Any) -> list[Any]:
        return list(value) if promotion.is_sequence(value) else [value]

    pairs = [items(entry) for entry in items(values)]
    if not any(map(promotion.is_sequence, items(values))):
        pairs = [items(values)]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"pad needs one value, one pair, or a pair for each of {rank} axes.")
    return [(pair * 2)[:2] for pair in pairs] * (rank if len(pairs) == 1 else 1)


def _margin(x: Node, axis: int, width: int, mode: str, at_end: bool) -> list[Node]:
    """The pieces that extend `x` by `width`, cut from the period of its extension."""
    n = x.shape[axis]
    if not n:
        raise ValueError(f"Cannot extend the empty axis {axis} with mode {mode!r}.")
    if mode == "edge" or n == 1:
        edge = prim.slice_axis(x, axis, slice(n - 1, n) if at_end else slice(1))
        return [prim.broadcast(edge, (*x.shape[:axis], width, *x.shape[axis + 1 :]))]
    back = {"wrap": range(0), "symmetric": range(n)[::-1], "reflect": range(1, n - 1)[::-1]}[mode]
    period = n + len(back)
    start = (n if at_end else -width) % period
    extension = prim.concat([x, prim.slice_axis(x, axis, slice(back.start, None, -1))], axis)
    extension = prim.slice_axis(extension if back else x, axis, slice(period))
    if start + width > period:
        extension = _repeated(extension, axis, math.ceil((start + width) / period), whole=True)
    return [prim.slice_axis(extension, axis, slice(start, start + width))]


@public
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`array` with margins; `mode` is constant, edge, wrap, reflect or symmetric."""
    x = as_node(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise ValueError(f"The pad mode {mode!r} is not supported.")
    fills = _per_side(constant_values, len(x.shape))
    for axis, widths in enumerate(_per_side(pad_width, len(x.shape))):
        margins: list[list[Node]] = [[], []]
        for side, width in enumerate(promotion.as_shape(widths)):
            if width and mode == "constant":
                fill = convert(as_operand(fills[axis][side]), x.dtype)
                shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
                margins[side] = [promotion.broadcast_into(fill, shape)]
            elif width:
                margins[side] = _margin(x, axis, width, mode, at_end=bool(side))
        x = prim.concat([*margins[0], x, *margins[1]], axis)
    return Tensor(x)
