"""Checks that a graph is closed, and that each of its nodes obeys its primitive's type rule."""

import contextlib

from codegen.graph import ops
from codegen.graph.node import Graph, Node


class MalformedGraph(AssertionError):
    """A fault of the compiler's, never of the user's."""


def _fault(node: Node, graph: Graph) -> str | None:
    if isinstance(node, ops.Input):
        return "is a free variable"
    if isinstance(node, ops.Param) and graph.params[node.position :][:1] != (node,):
        return "is no parameter of its graph"
    if node.op != "result" and any(x.has_results for x in node.inputs):
        return "reads a node that has several results"
    with contextlib.suppress(IndexError, ValueError):  # from a wrong rank or number of operands
        if node.is_well_typed():
            return None
    return f"does not follow from {list(node.inputs)}"


def verified(graph: Graph, after: str) -> Graph:
    pending, seen = [graph], {graph}
    while pending:
        body = pending.pop()
        for node in body.nodes():
            if fault := _fault(node, body):
                raise MalformedGraph(f"After {after}, {node} at {node.origin.short} {fault}.")
            pending += (each for each in node.bodies if each not in seen)
            seen.update(node.bodies)
        if any(output.has_results for output in body.outputs):
            raise MalformedGraph(f"After {after}, an output has several results.")
    return graph
