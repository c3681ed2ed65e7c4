"""Finds the values in a right-hand side at whose zeros it may have a narrow feature.

Those are denominators, and the centres of peaks and ramps: the `x` in `x**2 / (K**2 + x**2)`,
`exp(-x**2)`, `maximum(1 - abs(x), 0)` or `tanh(x)`. On either side all may look straight.
"""

from collections import defaultdict

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node
from lazytensor import Tensor
from lazytensor._ops.special_calls import Special
from lazytensor.ode._continuity import is_field, motion

RAMPS = "exp", "exp2", "expm1", "tanh", "cosh", "arctan"
MOST_CENTRES = 64  # in an array of the state or on a grid; a larger one has some in every step
LEAST_SHARP_POWER = 8

_KEEP_ZEROS = {"negative", "cast", "sqrt", "cbrt", *ops.VIEWS}
_KEEP_CENTRES = {"add", "subtract", "reduce", "concat"}
_KEEP_SIGNS = {"add", "multiply", "divide", "cast", "concat", "reduce", "minimum", *ops.VIEWS}


def landmarks(graph: Graph) -> list[Node]:
    moving, by_state = motion(graph)
    # For each node: what vanishes where it has a trough or a peak, and where it may reach zero.
    centres: dict[Node, list[Node]] = defaultdict(list)
    zeros: dict[Node, list[Node]] = defaultdict(list)
    unsigned: set[Node] = set()
    found: list[Node] = []
    for node in graph.nodes():
        if node.has_results:
            if isinstance(node, ops.Call) and isinstance(node.routine, Special):  # such as erf
                found += zeros[node.inputs[0]] if node not in by_state else []
            continue
        if _is_unsigned(node, unsigned):
            unsigned.add(node)
        if node not in moving:
            continue
        first, varied = (node.inputs or [node])[0], [x for x in node.inputs if x in moving]
        is_square = node.op == "multiply" and first is node.inputs[1]
        if is_square or (node.op in ("absolute", "power") and varied == [first]):
            centres[node] = zeros[node] = zeros[first]
        elif node.op == "hypot":
            centres[node] = zeros[node] = [x for side in varied for x in zeros[side]]
        elif node.op in _KEEP_ZEROS or (node.op == "divide" and first in moving):
            is_part = node.size < first.size and node not in unsigned
            centres[node], zeros[node] = centres[first], [node] if is_part else zeros[first]
        elif node.op == "multiply":
            centres[node], zeros[node] = (
                list(dict.fromkeys(x for factor in varied for x in table[factor]))
                for table in (centres, zeros)
            )
        else:
            terms = varied if node.op in _KEEP_CENTRES else []
            centres[node] = list(dict.fromkeys(x for term in terms for x in centres[term]))
            zeros[node] = [node] * (node not in unsigned) + centres[node]

        if node.op == "divide" or (node.op == "power" and node.inputs[1] not in unsigned):
            below = node.inputs[node.op == "divide"]
            found += (x for x in zeros[below] if x not in centres[below])
            peaks = centres[below]
        elif node.op in RAMPS and node not in by_state:
            peaks = zeros[first]
        else:
            is_peak = node.op in (*RAMPS, "maximum", "minimum")
            peaks = [x for source in varied for x in centres[source]] if is_peak else []
        peaks = peaks if node in by_state else peaks + _flanks(node, moving)
        found += (
            x for x in peaks if x.size <= MOST_CENTRES or not (x in by_state or is_field(graph, x))
        )
    real = (x for x in dict.fromkeys(found) if x.dtype.kind == "f" and x.size)
    return [x for x in real if not Graph(graph.params, (x,)).contains("effect")]


def _flanks(node: Node, moving: set[Node]) -> list[Node]:
    """What vanishes where an exponential or a high power is 1 / e, however its peak is written."""
    if node.op in ("exp", "exp2") and node.dtype.kind == "f":
        return [(Tensor(node.inputs[0]) + 1)._node]
    if node.op != "power" or node.dtype.kind != "f" or node.inputs[1] in moving:
        return []
    known = prim.viewed(node.inputs[1])
    if known.op == "const" and prim.constant_value(known) < LEAST_SHARP_POWER:
        return []
    base, exponent = map(Tensor, node.inputs)
    return [(base * base - lt.exp(-2 / exponent))._node]


def _is_unsigned(node: Node, unsigned: set[Node]) -> bool:
    """Whether it is never negative, given the nodes before it that are not."""
    if node.op == "const":
        return node.dtype.kind != "c" and bool(prim.constant_value(node) >= 0)
    if node.op == "power":
        exponent = prim.viewed(node.inputs[1])
        is_even = exponent.op == "const" and prim.constant_value(exponent).real % 2 != 1
        return is_even or node.inputs[0] in unsigned
    if node.op == "multiply" and node.inputs[0] is node.inputs[1]:
        return True
    if node.op in _KEEP_SIGNS or node.op == "where":
        return unsigned.issuperset(node.inputs[node.op == "where" :])
    if node.op == "maximum":
        return not unsigned.isdisjoint(node.inputs)
    return node.op in ("absolute", "exp", "exp2", "sqrt", "cosh", "hypot")
