"""Spreads a scatter whose writes may meet over many threads, without atomics, so sums repeat."""

import math

import numpy as np

from codegen.graph import ops, scans
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Type
from codegen.graph.optimise.reals import Real, apply, where
from codegen.graph.routine import Sort
from codegen.graph.scans import ENOUGH_THREADS, WARP

COPIED_SHARE = 8  # the values are at least this many times as many as the copies' elements


def spread(node: ops.Scatter, longest_run: int) -> Node | None:
    count, width = node.indices[0].size, math.prod(prim.other_axes(node.shape, node.axes))
    apart = node.indices[0].shape[0] if node.has_rows_apart else 1
    if not width or count // apart <= longest_run or apart * width >= ENOUGH_THREADS // 8:
        return None
    lanes, places = WARP if width < WARP else 1, node.size // width
    most = count // max(COPIED_SHARE * places, longest_run * lanes // WARP, 1)
    workers = max(min(most, ENOUGH_THREADS // (lanes * width)), 1)
    # After a sort, each place folds its own run.
    is_brief = count / (workers * lanes) <= max(longest_run // 4, 2 * count / max(places, 1))
    if is_brief and places and scans.may_regroup(node.fold, node.dtype):
        return _in_copies(node, workers)
    return _sorted(node, longest_run)


def _flat(node: ops.Scatter) -> tuple[Real, list[Node], Node]:
    """Each write's place as one number, or -1; its indices; and its values."""
    count = node.indices[0].size
    indices = [prim.reshape(prim.cast(index, INDEX), (count,)) for index in node.indices]
    keys = Real(prim.full((count,), 0, INDEX))
    for index, axis in zip(map(Real, indices), node.axes, strict=True):
        is_inside = (index >= 0) & (index < node.shape[axis]) & (keys >= 0)
        keys = where(is_inside, keys * node.shape[axis] + index, -1)
    return (
        keys,
        indices,
        prim.reshape(node.values, (count, *prim.other_axes(node.shape, node.axes))),
    )


def _in_copies(node: ops.Scatter, workers: int) -> Node:
    """For a small target: each worker folds a stretch of the writes into a copy of its own."""
    keys, _, values = _flat(node)
    order = [*node.axes, *(k for k in range(len(node.shape)) if k not in node.axes)]
    old = prim.transpose(node.source, order)
    count, places = keys.node.size, math.prod(node.shape[k] for k in node.axes)
    length = -(-count // workers)
    # They are stored narrow by the kernel that checks the indices, which are then read only once.
    narrow = prim.dense(prim.cast(keys.node, np.min_scalar_type(-places)))

    def dealt(x: Node, filler: object) -> Node:
        padding = prim.full((workers * length - count, *x.shape[1:]), filler, x.dtype)
        return prim.reshape(prim.concat([x, padding], 0), (workers, length, *x.shape[1:]))

    def folded(fold: str, terms: Node, start: object) -> Node:
        copies = prim.full((workers, places, *terms.shape[1:]), start, terms.dtype)
        indices = prim.positions((workers, length), 0), prim.cast(dealt(narrow, -1), INDEX)
        return prim.reduce(fold, prim.scatter(copies, (0, 1), indices, dealt(terms, 0), fold), [0])

    if fold := node.fold:
        total = folded(fold, values, prim.identity(fold, node.dtype))
        new = prim.elementwise(fold, old, prim.reshape(total, old.shape))
    else:  # the last write stays
        last = folded("maximum", prim.iota(count), -1)
        written = prim.gather(values, [0], [last])
        is_written = prim.reshape((Real(last) >= 0).node, (places, *[1] * (len(values.shape) - 1)))
        choice = (
            prim.reshape(x, old.shape) for x in (prim.broadcast(is_written, written.shape), written)
        )
        new = prim.elementwise("where", *choice, old)
    return prim.transpose(new, sorted(range(len(order)), key=order.__getitem__))


def _sorted(node: ops.Scatter, longest_run: int) -> Node:
    """Sorting brings together the writes that meet, and the last of each run stands for all.

    Indices that a loop does not change are sorted outside it.
    """
    keys, indices, values = _flat(node)
    count = keys.node.size
    (order,) = prim.call(Sort(gives_order=True), [keys.node], [Type((count,), INDEX)])
    keys = Real(prim.gather(keys.node, [0], [order]))
    indices = [prim.gather(index, [0], [order]) for index in indices]
    values = prim.gather(values, [0], [order])

    def shifted(part: slice, at_end: bool) -> Real:
        pieces = [prim.full((1,), -2, INDEX), prim.slice_axis(keys.node, 0, part)]
        return Real(prim.concat(pieces[::-1] if at_end else pieces, 0))

    if node.fold:  # segment j is its whole run if j is the last of that, and otherwise empty
        is_first = ~keys.equals(shifted(slice(-1), at_end=False))
        firsts = where(is_first, Real(prim.iota(count)), 0).node
        starts = scans.by_spans("maximum", firsts, 0, longest_run)
        offsets = prim.concat([starts, prim.full((1,), count, INDEX)], 0)
        values = prim.fold_segments(node.fold, values, offsets)
    is_last = apply("not_equal", keys, shifted(slice(1, None), at_end=True))
    indices[0] = where(is_last, Real(indices[0]), -1).node
    return prim.scatter(node.source, node.axes, indices, values, node.fold, is_unique=True)
