"""Running folds in terms of other primitives."""

import math

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, DType, Graph, Node

WARP = 32  # threads that share a row whose steps are neighbours in memory
ENOUGH_THREADS = 1 << 17  # to fill a large GPU

SHORT_PRODUCT = 16  # factors, which are unrolled


def may_regroup(op: str | None, dtype: DType) -> bool:
    """A later stretch of a product may overflow by itself, though the whole does not."""
    return op != "multiply" or dtype.kind not in "fc"


def _identities(op: str, x: Node, axis: int, length: int) -> Node:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return prim.full(shape, prim.neutral(op, x.dtype), x.dtype)


def by_doubling(op: str, x: Node, axis: int) -> Node:
    """In log n elementwise passes (Hillis and Steele, 1986)."""
    distance = 1
    while distance < x.shape[axis]:
        parts = slice(distance), slice(-distance), slice(distance, None)
        done, earlier, later = (prim.slice_axis(x, axis, part) for part in parts)
        x, distance = prim.concat([done, prim.elementwise(op, earlier, later)], axis), 2 * distance
    return x


def by_spans(op: str, x: Node, axis: int, longest_run: int) -> Node:
    """For many threads, in three passes: the totals of spans, their running fold, and then each
    span's own, which starts from that. It reads `x` twice and writes once.
    """
    length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    lanes = WARP if math.prod(after) < WARP else 1
    wanted = ENOUGH_THREADS // max(x.size // length * lanes, 1)
    span = max(1 << (length // max(wanted, 1)).bit_length() >> 1, longest_run * lanes // 8)
    if (count := -(-length // span)) < 4 or not may_regroup(op, x.dtype):
        return prim.cumulate(op, x, axis)
    whole = prim.slice_axis(x, axis, slice((count - 1) * span))
    totals = prim.reduce(op, prim.reshape(whole, (*before, count - 1, span, *after)), [axis + 1])
    starts = prim.concat([_identities(op, x, axis, 1), prim.cumulate(op, totals, axis)], axis)
    starts = prim.reshape(starts, (*before, count, 1, *after))
    seeds = prim.concat([starts, _identities(op, starts, axis + 1, span - 1)], axis + 1)
    seeds = prim.slice_axis(
        prim.reshape(seeds, (*before, count * span, *after)), axis, slice(length)
    )
    return prim.cumulate(op, prim.elementwise(op, seeds, x), axis, span)


def by_rows(op: str, x: Node, axis: int) -> Node:
    """A loop along the axis, whose steps are vector code across the others."""
    x = prim.move_axis(x, axis, 0)
    first = prim.row(x, prim.constant(0, INDEX))
    operands = [prim.constant(x.shape[0] - 1, INDEX), first, x]
    counter, total, rows = params = prim.fresh(operands)
    position = prim.elementwise("add", counter, prim.constant(1, INDEX))
    total = prim.elementwise(op, total, prim.row(rows, position))
    body = Graph.closing(params, [total, prim.with_row(rows, position, total)])
    return prim.move_axis(prim.loop(operands, body)[1], 0, axis)
