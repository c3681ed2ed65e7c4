"""Whether a program would beat Python, in units of one NumPy operation on a small array."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node

CALL = 12  # of a compiled program, or from one back into Python
SCALAR = 0.05
BYTES_PER_OPERATION = 1 << 14
FEW = 64  # iterations, for which it does not matter


def _work(nodes: Sequence[Node]) -> float:
    if any(x.op == "loop" or any(body.contains("loop") for body in x.bodies) for x in nodes):
        return float("inf")
    computed = (x for x in nodes if x.inputs and x.types and not x.is_view and x.op != "result")
    return sum(max(x.size > 1, SCALAR) + x.type.nbytes / BYTES_PER_OPERATION for x in computed)


def is_worth_a_call(nodes: Sequence[Node]) -> bool:
    return _work(nodes) > CALL


def is_mostly_python(count: Node, body: Graph) -> bool:
    """Of a loop, whose every draw and print leaves the program."""
    if count.op == "const" and prim.constant_value(count) <= FEW:
        return False
    nodes = list(body.nodes())
    return CALL * sum(node.op == "effect" for node in nodes) > _work(nodes)
