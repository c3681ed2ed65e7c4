"""Splits every complex value into two real ones, so that no later pass meets a complex number.

Parts stay in separate arrays, which vectorise well, and are interleaved only where NumPy's layout
is needed: in arguments, results and library calls.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.expansions import EXPANSIONS, expansion
from codegen.graph.node import BOOL, Graph, Node, Type, map_bodies, nested_nodes, rewrite
from codegen.graph.optimise.complex_math import COMPLEX
from codegen.graph.optimise.reals import Pair, Real

Parts = tuple[Node, ...]  # a real value alone, or the real and imaginary parts


def split_complex(graph: Graph) -> Graph:
    nodes = (*graph.params, *nested_nodes(graph.outputs))
    if all(type.dtype.kind != "c" for node in nodes for type in node.types):
        return graph
    params = [prim.placeholder(_packed_type(param.type)) for param in graph.params]
    arguments = [_unpacked(new, old.type) for new, old in zip(params, graph.params, strict=True)]
    return Graph.closing(params, [_packed(parts) for parts in _split(graph, arguments)])


def _packed_type(type: Type) -> Type:
    return Type((*type.shape, 2), prim.real_dtype(type.dtype)) if type.dtype.kind == "c" else type


def _packed(parts: Parts) -> Node:
    if len(parts) == 1:
        return parts[0]
    shape, whole = parts[0].shape, parts[0]
    while whole.op in ("reshape", "slice"):  # from one call to the next, nothing need be copied
        whole = whole.inputs[0]
        pairs = Type(shape, np.result_type(whole.dtype, 1j))
        if whole.shape == (*shape, 2) and _unpacked(whole, pairs) == tuple(parts):
            return whole
    return prim.concat([prim.reshape(part, (*shape, 1)) for part in parts], len(shape))


def _unpacked(node: Node, type: Type) -> Parts:
    if type.dtype.kind != "c":
        return (node,)
    halves = (prim.slice_axis(node, len(type.shape), slice(k, k + 1)) for k in (0, 1))
    return tuple(prim.reshape(half, type.shape) for half in halves)


def _part_types(type: Type) -> list[Type]:
    return [Type(type.shape, prim.real_dtype(type.dtype))] * (1 + (type.dtype.kind == "c"))


def _flat(values: Sequence[Parts]) -> list[Node]:
    return [part for parts in values for part in parts]


def _split_body(body: Graph) -> Graph:
    arguments = [tuple(map(prim.placeholder, _part_types(param.type))) for param in body.params]
    return Graph.closing(_flat(arguments), _flat(_split(body, arguments)))


def _split(graph: Graph, arguments: Sequence[Parts]) -> Sequence[Parts]:
    return rewrite(graph.outputs, _rule, dict(zip(graph.params, arguments, strict=True)))


def _stacks_two(node: Node) -> bool:
    """As its last axis. They may be the parts of an array that is already interleaved."""
    return node.shape[-1] == 2 and [x.shape[-1] for x in node.inputs] == [1, 1]


def _rule(node: Node, inputs: list[Any]) -> Any:
    if node.bodies:
        parts = [_part_types(type) for type in node.types]
        split = map_bodies(node, _flat(inputs), _split_body)
        split = split.like(split.inputs, *(type for each in parts for type in each))
        results = iter(prim.results(split))
        return [tuple(next(results) for _ in each) for each in parts]
    if node.has_results:  # a call, which takes and gives NumPy's layout
        call = node.like(list(map(_packed, inputs)), *map(_packed_type, node.types))
        return list(map(_unpacked, prim.results(call), node.types))
    if node.op == "concat" and node.dtype.kind == "f" and _stacks_two(node):
        pair = tuple(x.inputs[0] if x.op == "reshape" else x for x in _flat(inputs))
        if all(x.shape == node.shape[:-1] for x in pair):
            return (_packed(pair),)
    if all(x.dtype.kind != "c" for x in (node, *node.inputs)):
        return (node.with_inputs(_flat(inputs)),)
    real = prim.real_dtype(node.dtype)
    match node.op:
        case "const":
            value = prim.constant_value(node)
            return prim.constant(value.real, real), prim.constant(value.imag, real)
        case "cast":
            return _cast(inputs[0], node)
        case "complex":
            return tuple(_flat(inputs))
        case "real" | "imag":
            return (inputs[0][node.op == "imag"],)
    if isinstance(node, ops.Reduce) and node.fold == "multiply":
        return _product(inputs[0], node)
    if node.op in ELEMENTWISE and node.op != "where":
        return _applied(node.op, inputs)
    if node.op in EXPANSIONS and not node.is_linear:
        return _split(expansion(node), inputs)[0]
    # What remains moves or adds elements, and so acts on each part alone.
    type = Type(node.shape, real)
    return tuple(node.like([x[k % len(x)] for x in inputs], type) for k in (0, 1))


def _applied(op: str, operands: Sequence[Parts]) -> Parts:
    result = COMPLEX[op](*(Pair(Real(re), Real(im)) for re, im in operands))
    return (result.node,) if isinstance(result, Real) else (result.re.node, result.im.node)


def _cast(parts: Parts, node: Node) -> Parts:
    if node.dtype == BOOL:
        return (prim.elementwise("bitwise_or", *(prim.cast(part, BOOL) for part in parts)),)
    real = prim.real_dtype(node.dtype)
    converted = (*(prim.cast(part, real) for part in parts), prim.full(node.shape, 0, real))
    return converted[: len(_part_types(node.type))]


def _product(parts: Parts, node: ops.Reduce) -> Parts:
    """Multiplies neighbours until one is left, as no reduction combines pairs."""
    axes, source = node.axes, node.source
    order = [*axes, *(k for k in range(len(source.shape)) if k not in axes)]
    count = math.prod(source.shape[k] for k in axes)
    parts = tuple(prim.reshape(prim.transpose(x, order), (count, *node.shape)) for x in parts)
    while (count := parts[0].shape[0]) > 1:
        even = count - count % 2
        left, right, odd = (
            tuple(prim.slice_axis(x, 0, window) for x in parts)
            for window in (slice(0, even, 2), slice(1, even, 2), slice(even, count))
        )
        products = _applied("multiply", [left, right])
        parts = tuple(prim.concat(pair, 0) for pair in zip(products, odd, strict=True))
    return tuple(prim.reshape(x, node.shape) for x in parts)
