"""Removes the nodes that exist for the sake of transformations, once there will be no more."""

from collections.abc import Callable, Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph.masking import dissolve
from codegen.graph.node import Graph, Node, map_bodies, rewrite

# Gives the results of a node of the chosen kinds in other terms, or None to keep it.
Replacement = Callable[[Any], Sequence[Node] | None]


def replaced(graph: Graph, names: Sequence[str], replace: Replacement, skips: str = "") -> Graph:
    """Applies `replace` to each of these primitives, inner ones first, but not within a `skips`."""
    if not graph.contains(*names):
        return graph

    def rule(node: Node, inputs: list[Any]) -> Any:
        if node.op == skips:
            node = node.with_inputs(inputs)
        else:
            node = map_bodies(node, inputs, lambda body: replaced(body, names, replace, skips))
        results = replace(node) if node.op in names else None
        return node if results is None else results if node.has_results else results[0]

    return Graph(graph.params, rewrite(graph.outputs, rule))


def without_derivative_rules(graph: Graph) -> Graph:
    def plain(node: Node) -> Sequence[Node] | None:
        if node.op == "where":  # a choice between a value and itself stopped only steers gradients
            return node.inputs[2:] if node.inputs[1] is node.inputs[2] else None
        return node.bodies[0](node.inputs) if node.op == "custom" else node.inputs

    marks = "custom", "stop_gradient"
    return replaced(graph, (*marks, "where"), plain) if graph.contains(*marks) else graph


def as_array_code(graph: Graph) -> Graph:
    def masked(node: ops.Map) -> Sequence[Node]:
        return dissolve(node.body, node.inputs, node.mapped, node.count)

    return replaced(without_derivative_rules(graph), ["map"], masked)
