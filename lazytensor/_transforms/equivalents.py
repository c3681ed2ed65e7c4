"""Primitives whose derivatives are those of a longer way to compute the same."""

import functools
import math
from collections.abc import Sequence

from codegen.graph import ops, scans
from codegen.graph import primitives as prim
from codegen.graph.expansions import EXPANSIONS, expansion
from codegen.graph.node import INDEX, Graph, Node, Type
from codegen.graph.routine import Sort
from lazytensor._language.tensor import Tensor
from lazytensor._ops.reductions import squared_modulus
from lazytensor._transforms.transposes import TRANSPOSES


def equivalent(node: Node) -> Graph | None:
    """A function of the node's inputs that gives its results."""
    if node.op in EXPANSIONS and node.op not in TRANSPOSES:
        return expansion(node)
    params = prim.fresh(node.inputs)
    if isinstance(node, ops.Cumulate) and node.fold != "add":
        value = scans.by_doubling(node.fold, params[0], node.axis)
    elif isinstance(node, ops.Reduce) and node.fold == "multiply":
        value = _product_by_halves(params[0], node)
    elif isinstance(node, ops.Call) and isinstance(node.routine, Sort):
        value = _sorted_by_order(params[0])
    else:
        return None
    return Graph.closing(params, [value])


def smooth_square(node: Node) -> tuple[Graph, Sequence[Node]] | None:
    """For the square of a root or a modulus: a function and operands that give it without one.

    The square is smooth at zero, where the chain rule through the kink would lose its curvature.
    """
    if node.op != "multiply" or (root := node.inputs[0]) is not node.inputs[1]:
        return None
    if root.op not in ("sqrt", "absolute", "hypot"):
        return None
    params = prim.fresh(root.inputs)
    terms = params if root.op == "sqrt" else [squared_modulus(Tensor(x))._node for x in params]
    total = functools.reduce(functools.partial(prim.elementwise, "add"), terms)
    return Graph.closing(params, [total]), root.inputs


def _product_by_halves(x: Node, node: ops.Reduce) -> Node:
    """Its derivative takes no division, and so is right where there are zeros."""
    axes = node.axes
    x = prim.transpose(x, [*axes, *(k for k in range(len(x.shape)) if k not in axes)])
    x = prim.reshape(x, (math.prod(x.shape[: len(axes)]), *node.shape))
    while half := x.shape[0] // 2:
        parts = slice(half), slice(half, 2 * half), slice(2 * half, None)
        left, right, odd = (prim.slice_axis(x, 0, part) for part in parts)
        x = prim.concat([prim.elementwise("multiply", left, right), odd], 0)
    return prim.reduce("add", x, [0]) if x.shape[0] else prim.full(node.shape, 1, node.dtype)


def _sorted_by_order(x: Node) -> Node:
    (order,) = prim.call(Sort(gives_order=True), [x], [Type(x.shape, INDEX)])
    leading = (prim.positions(x.shape, axis) for axis in range(len(x.shape) - 1))
    return prim.gather(x, range(len(x.shape)), [*leading, order])
