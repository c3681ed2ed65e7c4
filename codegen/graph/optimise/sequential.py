"""Reshapes work that must be done in order, so that it suits the machine: running folds, products,
scatters whose writes may meet, and library calls that are too small to be worth making.
"""

import math
from collections.abc import Iterator, Sequence

from codegen.graph import ops, scans
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node
from codegen.graph.optimise import scatters
from codegen.graph.optimise.reals import Real, apply, where
from codegen.graph.resolve import replaced
from codegen.graph.routine import Sort

SHORT_SORT = 8  # elements, for which comparing all pairs beats a call
NETWORK = 27  # and for which a fixed sequence of exchanges does, if only the values are wanted
WIDE_ROW = 64  # elements that fill a few vectors


def arrange(graph: Graph, longest_run: int | None) -> Graph:
    """`longest_run` is the most steps that one thread should take alone, if threads are many."""

    def replacement(node: Node) -> Sequence[Node] | None:
        if isinstance(node, ops.Call):
            return inlined(node, must=False)
        if isinstance(node, ops.Cumulate):
            return [_cumulate(node.source, node.fold, node.axis, longest_run=longest_run)]
        if isinstance(node, ops.Reduce) and not scans.may_regroup(node.fold, node.dtype):
            return _product(node, longest_run)
        if isinstance(node, ops.Scatter) and longest_run and not node.is_unique:
            return [new] if (new := scatters.spread(node, longest_run)) else None
        return None

    return replaced(graph, ("call", "cumulate", "reduce", "scatter"), replacement)


def inlined(node: ops.Call, must: bool) -> Sequence[Node] | None:
    routine = node.routine
    if (
        isinstance(routine, Sort)
        and not routine.gives_order
        and 1 < node.shape[-1] <= NETWORK
        and node.dtype.kind != "c"
    ):
        return [_sorted_by_exchanges(node.inputs[0])]
    if isinstance(routine, Sort) and 0 < node.shape[-1] <= SHORT_SORT * (1 + 3 * must):
        return [_sorted_by_counting(node.inputs[0], routine.gives_order)]
    return routine.inline(node.inputs, must)


def _exchanges(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange: Knuth, The Art of Computer Programming, algorithm 5.2.2M."""
    top = 1 << (n - 1).bit_length() - 1
    for p in (top >> k for k in range(top.bit_length())):
        q, r, d = top, 0, p
        while True:
            yield from ((i, i + d) for i in range(n - d) if i & p == r)
            if q == p:
                break
            q, r, d = q // 2, p, q - p


def _sorted_by_exchanges(x: Node) -> Node:
    """It has no branch, so many rows are sorted in the lanes of a vector."""
    axis = len(x.shape) - 1
    items = [Real(prim.slice_axis(x, axis, slice(k, k + 1))) for k in range(x.shape[-1])]
    for i, j in _exchanges(len(items)):
        a, b = items[i], items[j]
        swaps = (b < a) | apply("isnan", a) if x.dtype.kind == "f" else b < a
        items[i], items[j] = where(swaps, b, a), where(swaps, a, b)
    return prim.concat([item.node for item in items], axis)


def _sorted_by_counting(x: Node, gives_order: bool) -> Node:
    """An element's place is the number of those that come before it."""
    last, box = len(x.shape), (*x.shape, x.shape[-1])

    def along(values: Node, axis: int) -> Real:
        shape = tuple(1 if k == 2 * last - 1 - axis else n for k, n in enumerate(box))
        return Real(prim.broadcast(prim.reshape(values, shape), box))

    own, other = along(x, last - 1), along(x, last)
    row, column = (Real(prim.positions(box, axis)) for axis in (last - 1, last))
    is_less = (other < own) | (apply("isnan", own) & ~apply("isnan", other))
    is_more = (other > own) | (apply("isnan", other) & ~apply("isnan", own))
    places = prim.reduce("add", (is_less | (~is_more & (column < row))).astype(INDEX).node, [last])
    order = prim.reduce("add", where(along(places, last).equals(row), column, 0).node, [last])
    leading = (prim.positions(x.shape, axis) for axis in range(last - 1))
    return order if gives_order else prim.gather(x, range(last), [*leading, order])


def _product(node: ops.Reduce, longest_run: int | None) -> list[Node] | None:
    """The last of the running products, unless `expand` will unroll it."""
    x, axes = node.source, node.axes
    if (count := math.prod(x.shape[k] for k in axes)) <= scans.SHORT_PRODUCT or not node.size:
        return None
    others = [k for k in range(len(x.shape)) if k not in axes]
    axis = sum(k < axes[0] for k in others)
    x = prim.transpose(x, [*others[:axis], *axes, *others[axis:]])
    x = prim.reshape(x, (*node.shape[:axis], count, *node.shape[axis:]))
    running = _cumulate(x, "multiply", axis, longest_run=longest_run)
    return [prim.reshape(prim.slice_axis(running, axis, slice(count - 1, count)), node.shape)]


def _cumulate(x: Node, op: str, axis: int, *, longest_run: int | None) -> Node:
    if op == "multiply" and x.dtype.kind == "c":  # whose parts cannot be folded apart
        return scans.by_rows(op, x, axis)
    if longest_run is None and math.prod(x.shape[axis + 1 :]) >= WIDE_ROW:
        return scans.by_rows(op, x, axis)
    if longest_run and x.size:
        return scans.by_spans(op, x, axis, longest_run)
    return prim.cumulate(op, x, axis)
