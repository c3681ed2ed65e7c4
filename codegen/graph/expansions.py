"""Primitives in terms of others. Whatever has no rule of its own for one falls back on this."""

from collections.abc import Callable
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node


def _segments(node: ops.Segments) -> Node:
    """An entry belongs to the last segment that starts at or before it."""
    values, offsets = node.inputs
    starts = prim.clamp(prim.cast(offsets, INDEX), 0, values.shape[0])
    before, ones = prim.full(values.shape[:1], 0, INDEX), prim.full(offsets.shape, 1, INDEX)
    count = prim.cumulate("add", prim.scatter(before, [0], [starts], ones, "add"), 0)
    rows = prim.elementwise("subtract", count, prim.full(count.shape, 1, INDEX))
    empty = prim.full(node.shape, prim.identity(node.fold, node.dtype), node.dtype)
    return prim.scatter(empty, [0], [rows], values, node.fold)


EXPANSIONS: dict[str, Callable[[Any], Node]] = {"segments": _segments}


def expansion(node: Node) -> Graph:
    """As a function of the node's operands."""
    return prim.function(node.inputs, lambda xs: [EXPANSIONS[node.op](node.with_inputs(xs))])
