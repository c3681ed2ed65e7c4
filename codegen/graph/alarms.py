"""Decides which alarms a whole program keeps: those whose status it never reads."""

from collections.abc import Sequence

from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, nested_nodes
from codegen.graph.optimise.control import prune_results
from codegen.graph.resolve import replaced, without_derivative_rules


def _marks(graph: Graph) -> set[prim.Heeded]:
    checks = (node for node in nested_nodes(graph.outputs) if node.op == "check")
    return {node.attrs[0] for node in checks if isinstance(node.attrs[0], prim.Heeded)}


def with_alarms_settled(graph: Graph) -> Graph:
    if not graph.contains("check") or not _marks(graph):
        return graph
    # A status that only leaves a body, to be dropped outside, has not been read.
    graph = without_derivative_rules(graph)
    lines = {mark.origin for mark in _marks(prune_results(graph))}

    def lifted(check: Node) -> Sequence[Node] | None:
        (failure,) = check.attrs
        is_answered = isinstance(failure, prim.Alarm) and failure.origin in lines
        return check.inputs[:1] if is_answered or isinstance(failure, prim.Heeded) else None

    return replaced(graph, ["check"], lifted)
