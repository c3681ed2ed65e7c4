"""Primitives in terms of others. Whatever has no rule of its own for one falls back on this."""

import functools
from collections.abc import Callable
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node
from codegen.graph.primitives import elementwise as op


def _segments(node: ops.Segments) -> Node:
    """An entry belongs to the last segment that starts at or before it."""
    values, offsets = node.inputs
    starts = prim.clamp(prim.cast(offsets, INDEX), 0, values.shape[0])
    before, ones = prim.full(values.shape[:1], 0, INDEX), prim.full(offsets.shape, 1, INDEX)
    count = prim.cumulate("add", prim.scatter(before, [0], [starts], ones, "add"), 0)
    rows = prim.elementwise("subtract", count, prim.full(count.shape, 1, INDEX))
    empty = prim.full(node.shape, prim.identity(node.fold, node.dtype), node.dtype)
    return prim.scatter(empty, [0], [rows], values, node.fold)


def _inside(node: ops.Inside) -> Node:
    shape, pairs = node.shape, zip(node.axes, node.lengths, strict=True)
    tests = [op("less", prim.positions(shape, k), prim.broadcast(n, shape)) for k, n in pairs]
    return functools.reduce(functools.partial(op, "bitwise_and"), tests or [prim.inside(shape, {})])


def _lattice(node: ops.Lattice) -> Node:
    shape, total = node.shape, prim.broadcast(node.start, node.shape)
    for k, step in enumerate(node.steps):
        if step:
            offsets = op("multiply", prim.positions(shape, k), prim.full(shape, step, INDEX))
            total = op("add", total, offsets)
    return op("where", _inside(node), total, prim.full(shape, -1, INDEX)) if node.axes else total


EXPANSIONS: dict[str, Callable[[Any], Node]] = {
    "segments": _segments,
    "inside": _inside,
    "lattice": _lattice,
}


def expansion(node: Node) -> Graph:
    """As a function of the node's operands."""
    return prim.function(node.inputs, lambda xs: [EXPANSIONS[node.op](node.with_inputs(xs))])
