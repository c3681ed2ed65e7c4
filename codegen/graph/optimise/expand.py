"""Rewrites primitives in terms of cheaper ones, or ones that fuse: products as sums, short sums as
additions, small powers as products.
"""

import functools
import itertools
import math
import operator

from codegen.graph import ops, scans
from codegen.graph import primitives as prim
from codegen.graph.elementwise import SHORT_REDUCTION
from codegen.graph.node import Graph, Node, map_bodies, rewrite
from codegen.graph.optimise.products import product
from codegen.graph.optimise.reals import Real, apply
from codegen.graph.optimise.simplify import uniform_value
from codegen.graph.optimise.thresholds import Thresholds

MAX_PIECES = 8  # of one concatenation, each of which costs a comparison for every element


def expand(graph: Graph, machine: Thresholds) -> Graph:
    def rule(node: Node, inputs: list[Node]) -> Node:
        node = map_bodies(node, inputs, lambda body: expand(body, machine))
        if node.has_results or node.op in ("result", "param"):
            return node
        if not node.size:
            return prim.full(node.shape, 0, node.dtype)
        if node.op == "dot":
            node = product(inputs[0], inputs[1], machine)
        if node.op == "power" and node.dtype.kind == "f":
            return _power(node)
        if isinstance(node, ops.Reduce):
            return _reduction(node.source, node.fold, node.axes)
        if isinstance(node, ops.Concat):
            while len(inputs) > MAX_PIECES:
                starts = range(0, len(inputs), MAX_PIECES)
                inputs = [prim.concat(inputs[k : k + MAX_PIECES], node.axis) for k in starts]
            return prim.concat(inputs, node.axis)
        return node

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _power(node: Node) -> Node:
    """A small constant exponent takes at most four roundings, and so stays within pow's 2 ulp."""
    exponent = uniform_value(node.inputs[1])
    if exponent is None or not 0 < abs(exponent) <= 4 or 2 * exponent % 1:
        return node
    base, (whole, half) = Real(node.inputs[0]), divmod(abs(float(exponent)), 1)
    if half and whole > 2:
        return node
    if half:  # pow takes no notice of the sign of a zero or an infinity here
        base = apply("where", base.equals(-math.inf), math.inf, base + 0.0)
    first, *others = [apply("sqrt", base)] * bool(half) + [base] * int(whole)
    # Each step moves towards the result, so none overflows or underflows before it does.
    step = operator.mul if exponent > 0 else operator.truediv
    return functools.reduce(step, others, first if exponent > 0 else 1 / first).node


def _reduction(x: Node, op: str, axes: tuple[int, ...]) -> Node:
    shape, steps = prim.other_axes(x.shape, axes), [1] * len(x.shape)
    start = prim.full(shape, prim.identity(op, x.dtype), x.dtype)
    most = SHORT_REDUCTION if scans.may_regroup(op, x.dtype) else scans.SHORT_PRODUCT
    if math.prod(x.shape[k] for k in axes) > most:
        return prim.reduce(op, x, axes)
    window = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    corners = itertools.product(*(range(n if k in axes else 1) for k, n in enumerate(x.shape)))
    terms = [prim.reshape(prim.strided_slice(x, at, steps, window), shape) for at in corners]
    # NumPy's sums start from +0, which a sum of squares cannot tell.
    is_square = x.op == "multiply" and x.inputs[0] is x.inputs[1] and x.dtype.kind != "c"
    if not terms or (op == "add" and not is_square):
        terms.insert(0, start)
    return functools.reduce(functools.partial(prim.elementwise, op), terms)
