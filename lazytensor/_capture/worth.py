"""Whether a program would beat Python, in units of one NumPy operation on a small array.

It is a model and no race, so that the last bits of a result never depend on a clock.
"""

from __future__ import annotations

from collections.abc import Iterable

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.dependence import params_read
from codegen.graph.node import BOOL, Graph, Node

CALL, GUARD, ARRAY = 20, 0.5, 2  # of a program, and for each of its guards, operands and results
GENERATOR = 150  # to copy the state of one, and to store it
PAUSE = 20  # for a call from the program back into Python
SCALAR = 0.05
BYTES_PER_OPERATION = 1 << 14
TOLERATED = 64 * PAUSE  # a loss in one loop, which is no reason to split a function
# Iterations of a loop whose count is not known: typically, and for all that one can tell.
TYPICAL, MANY = 100, 10**6
RETRIES = 2  # and of a `while` that pauses in another loop, which most likely draws again


def _draws_afresh(loop: ops.Loop) -> bool:
    """Whether it ends by chance alone, and not by what earlier iterations have done."""
    if not (loop.predicate and loop.body.contains("effect")):
        return False
    counter, (_, *carries), _ = loop.parts(loop.body.params)  # the first says whether it goes on
    needed = {loop.body.params[k] for k in params_read(loop.body)[0]}
    return not any(x in needed for x in (counter, *carries) if x.dtype != BOOL)


def _trips(loop: ops.Loop, unknown: int) -> float:
    if _draws_afresh(loop):
        return RETRIES
    if loop.count.op == "const" and prim.constant_value(loop.count) < prim.UNBOUNDED:
        return max(int(prim.constant_value(loop.count)), 0)
    is_retry = unknown == TYPICAL and loop.predicate and loop.body.contains("effect")
    return RETRIES if is_retry else unknown


def _saved(nodes: Iterable[Node], unknown: int) -> float:
    """Python's time for them, less that of the pauses."""

    def own(node: Node) -> float:
        if isinstance(node, ops.Effect):
            return 1 if node.invocation.routine.as_standard() else -PAUSE
        if node.bodies:
            inner = [_saved(body.nodes(), unknown) for body in node.bodies]
            if isinstance(node, ops.Loop):
                return _trips(node, unknown) * sum(inner)
            return sum(inner) / len(inner)
        if not (node.inputs and node.types) or node.is_view or node.op == "result":
            return 0
        moved = node.inputs[1] if node.is_write else node
        return max(moved.size > 1, SCALAR) + moved.type.nbytes / BYTES_PER_OPERATION

    return sum(map(own, nodes))


def gain(nodes: Iterable[Node], guards: int, arrays: int, generators: int) -> float:
    """From calling a program. A loop of unknown length gets the benefit of the doubt."""
    return _saved(nodes, MANY) - CALL - GUARD * guards - ARRAY * arrays - GENERATOR * generators


def is_mostly_python(count: Node, body: Graph) -> bool:
    """Of a loop, whose every pause for a draw or a print leaves the program."""
    trips = int(prim.constant_value(count)) if count.op == "const" else MANY
    return trips * _saved(body.nodes(), TYPICAL) < -TOLERATED
