"""Rewrites primitives in terms of cheaper ones, or ones that fuse: products as sums, short sums as
additions, small powers as products.
"""

import functools
import itertools
import math
import operator

from codegen.graph import primitives as prim
from codegen.graph.elementwise import SHORT_REDUCTION
from codegen.graph.node import Graph, Node, map_bodies, rewrite
from codegen.graph.optimise.reals import Real, apply
from codegen.graph.optimise.simplify import uniform_value

THIN_BYTES = 32  # a thin operand is widened to a multiple of this, to fill its vectors
MAX_PIECES = 8  # of one concatenation, each of which costs a comparison for every element


def expand(graph: Graph, library_product: int, thin_product: int) -> Graph:
    def rule(node: Node, inputs: list[Node]) -> Node:
        node = map_bodies(node, inputs, lambda body: expand(body, library_product, thin_product))
        if node.has_results or node.op in ("result", "param"):
            return node
        if not node.size:
            return prim.full(node.shape, 0, node.dtype)
        if node.op == "dot":
            return _product(node, library_product, thin_product)
        if node.op == "power" and node.dtype.kind == "f":
            return _power(node)
        if node.op == "reduce":
            return _reduction(inputs[0], *node.attrs)
        if node.op == "concat":
            while len(inputs) > MAX_PIECES:
                starts = range(0, len(inputs), MAX_PIECES)
                inputs = [prim.concat(inputs[k : k + MAX_PIECES], *node.attrs) for k in starts]
            return prim.concat(inputs, *node.attrs)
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


def _swapped(x: Node) -> Node:
    rank = len(x.shape)
    return prim.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def _product(node: Node, library_product: int, thin_product: int) -> Node:
    a, b = node.inputs
    *batch, m, k = a.shape
    n = b.shape[-1]
    is_large = min(m, n) > 1 and k > SHORT_REDUCTION and m * n * k >= library_product
    if not is_large or node.dtype.kind not in "fc" or max(m, n, k) >= 2**31:
        return _summed(a, b)
    if node.dtype.kind == "f" and not batch and min(m, n) <= thin_product:
        return _thin(a, b) if n <= m else _swapped(_thin(_swapped(b), _swapped(a)))
    flips = [x.op == "transpose" and _swapped(x.inputs[0]) is x for x in node.inputs]
    stored = [x.inputs[0] if flip else x for x, flip in zip(node.inputs, flips, strict=True)]
    product = prim.Gemm(node.dtype, math.prod(batch), m, n, k, *flips)
    return prim.gemm(stored[0], stored[1], product, node.type)


def _thin(a: Node, b: Node) -> Node:
    """BLAS would spend most of its time repacking the large operand; here only `b` is."""
    k, n = b.shape
    margin = prim.full((k, -n % (THIN_BYTES // b.dtype.itemsize)), 0, b.dtype)
    widened = prim.concat([b, margin], 1)
    return prim.slice_axis(_summed(a, prim.dense(widened)), 1, slice(n))


def _summed(a: Node, b: Node) -> Node:
    *batch, m, k = a.shape
    box = (*batch, m, k, b.shape[-1])
    left = prim.broadcast(prim.reshape(a, (*batch, m, k, 1)), box)
    right = prim.broadcast(prim.reshape(b, (*batch, 1, *b.shape[-2:])), box)
    return _reduction(prim.elementwise("multiply", left, right), "add", (len(batch) + 1,))


def _reduction(x: Node, op: str, axes: tuple[int, ...]) -> Node:
    shape = tuple(n for k, n in enumerate(x.shape) if k not in axes)
    start = prim.full(shape, prim.identity(op, x.dtype), x.dtype)
    if math.prod(x.shape[k] for k in axes) > SHORT_REDUCTION:
        return prim.reduce(op, x, axes)
    window = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    corners = itertools.product(*(range(n if k in axes else 1) for k, n in enumerate(x.shape)))
    terms = [
        prim.reshape(prim.strided_slice(x, at, [1] * len(at), window), shape) for at in corners
    ]
    # NumPy's sums start from +0, which a sum of squares cannot tell.
    is_square = x.op == "multiply" and x.inputs[0] is x.inputs[1] and x.dtype.kind != "c"
    if not terms or (op == "add" and not is_square):
        terms.insert(0, start)
    return functools.reduce(functools.partial(prim.elementwise, op), terms)
