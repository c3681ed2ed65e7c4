"""Running folds in terms of other primitives."""

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node


def _identities(op: str, x: Node, axis: int, length: int) -> Node:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return prim.full(shape, prim.identity(op, x.dtype), x.dtype)


def by_doubling(op: str, x: Node, axis: int) -> Node:
    """In log n elementwise passes (Hillis and Steele, 1986)."""
    distance = 1
    while distance < x.shape[axis]:
        parts = slice(distance), slice(-distance), slice(distance, None)
        done, earlier, later = (prim.slice_axis(x, axis, part) for part in parts)
        x, distance = prim.concat([done, prim.elementwise(op, earlier, later)], axis), 2 * distance
    return x


def by_blocks(op: str, x: Node, axis: int, block: int) -> Node:
    """Blocks are folded apart, and then each takes in the total of those before it."""
    length = x.shape[axis]
    if length <= block:
        return prim.cumulate(op, x, axis)
    padded = prim.concat([x, _identities(op, x, axis, -length % block)], axis)
    shape = (*x.shape[:axis], padded.shape[axis] // block, block, *x.shape[axis + 1 :])
    own = prim.cumulate(op, prim.reshape(padded, shape), axis + 1)
    totals = prim.slice_axis(prim.slice_axis(own, axis + 1, slice(-1, None)), axis, slice(-1))
    running = by_blocks(op, totals, axis, block)
    before = prim.concat([_identities(op, totals, axis, 1), running], axis)
    whole = prim.elementwise(op, prim.broadcast(before, shape), own)
    return prim.slice_axis(prim.reshape(whole, padded.shape), axis, slice(length))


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
