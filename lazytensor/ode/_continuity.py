"""Which parts of a model's graph move continuously, and which may jump."""

from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import Graph, Node, rewrite
from lazytensor._transforms.forward import push_forward

MOST_CELLS = 256  # whose switches a solve can afford to step to
# Whether it holds where its first operand is the larger.
COMPARISONS = {"less": -1, "less_equal": -1, "greater": 1, "greater_equal": 1, "signbit": -1}
# The arguments that are rounded to m lie between m plus these.
ROUNDINGS = {"floor": (0, 1), "floor_divide": (0, 1), "ceil": (-1, 0), "rint": (-0.5, 0.5)}


def is_switch(node: Node) -> bool:
    rounds = node.op == "trunc" or (node.op == "cast" and node.dtype.kind in "iu")
    is_listed = rounds or node.op in COMPARISONS or node.op in ROUNDINGS
    return is_listed and node.inputs[0].dtype.kind == "f" and node.size > 0


def is_field(graph: Graph, node: Node) -> bool:
    """Whether it has an element for each cell of a grid, like a source that moves across one."""
    return min(node.size, graph.params[1].size) > MOST_CELLS


def motion(graph: Graph) -> tuple[set[Node], set[Node]]:
    """What moves between switches: with `t` or the state, and with the state."""

    def passes(node: Node) -> bool:
        return node.has_results or (node.dtype.kind in "fc" and not is_switch(node))

    (t, y, *_), dependence = graph.params, Dependence(passes)
    return dependence.nodes(graph.outputs, [t, y]), dependence.nodes(graph.outputs, [y])


def is_continuous(graph: Graph, comparison: Node, moving: set[Node]) -> bool:
    """Whether both results fold to one graph on the surface, as in `where(x > 0, x, 0)`.

    One that is joined to others does not count, as it bounds a window that a step could pass over.
    """
    readers = (node for node in graph.nodes() if comparison in node.inputs)
    is_plain = comparison.op in COMPARISONS and len(comparison.inputs) == 2
    if not is_plain or any(node.op.startswith("bitwise") for node in readers):
        return False
    fixed, varied = sorted(comparison.inputs, key=moving.__contains__)
    (fixed,) = rewrite([fixed], _folded)
    sides = (
        {varied: fixed, comparison: prim.full(comparison.shape, truth, comparison.dtype)}
        for truth in (False, True)
    )
    return len({rewrite(graph.outputs, _folded, known) for known in sides}) == 1


def is_smooth(graph: Graph, comparison: Node, moving: set[Node]) -> bool:
    """Whether the slope across the surface is continuous too, as in a sigmoid's formula."""
    varied = sorted(comparison.inputs, key=moving.__contains__)[1]
    if graph.contains("call", "custom", "effect"):  # which may have no derivative
        return False
    opened, arguments = (
        Graph.closing([*graph.params, varied], graph.outputs),
        [*graph.params, varied],
    )
    tangents = [*[None] * len(graph.params), prim.full(varied.shape, 1, varied.dtype)]
    slopes = tuple(x for x in push_forward(opened, arguments, tangents)[1] if x)
    return is_continuous(Graph(graph.params, slopes), comparison, moving)


def _number(node: Node) -> Any:
    """The one value of all its elements, or None."""
    source = prim.viewed(node)
    return prim.constant_value(source) if source.op == "const" else None


def _folded(node: Node, inputs: list[Node]) -> Node:
    def filled(value: Any) -> Node:
        return prim.full(node.shape, value, node.dtype)

    # A view could bring in elements that are not on the surface, so it is not folded.
    if node.op not in ELEMENTWISE:
        is_mixing = node.is_view and node.inputs[0].size > 1
        if is_mixing and _number(inputs[0]) is not None and _number(node.inputs[0]) is None:
            inputs[0] = prim.dense(inputs[0])  # which hides its number
        return node.with_inputs(inputs)
    numbers = list(map(_number, inputs))
    if node.op == "where":
        if numbers[0] is not None or inputs[1] is inputs[2]:
            return inputs[1 if numbers[0] else 2]
    elif all(x is not None for x in numbers) and node.op != "complex":
        with np.errstate(all="ignore"):
            value = numbers[0] if node.op == "cast" else getattr(np, node.op)(*numbers)
        return filled(value or 0)  # without the sign of a zero
    elif (
        (node.op == "multiply" and 0 in numbers)
        or (node.op in ("divide", "power") and numbers[0] == 0)
        or (node.op == "subtract" and inputs[0] is inputs[1])
    ):
        return filled(0)
    return node.with_inputs(inputs)
