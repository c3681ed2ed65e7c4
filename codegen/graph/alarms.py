"""Decides which alarms a whole program keeps: those whose status it never reads."""

from collections.abc import Sequence

from codegen.graph import ops
from codegen.graph.attributes import Alarm, Heeded
from codegen.graph.node import Graph, Node, nested_nodes
from codegen.graph.optimise.control import prune_results
from codegen.graph.resolve import replaced, without_derivative_rules


def _marks(graph: Graph) -> set[Heeded]:
    checks = (node for node in nested_nodes(graph.outputs) if isinstance(node, ops.Check))
    return {node.failure for node in checks if isinstance(node.failure, Heeded)}


def with_alarms_settled(graph: Graph) -> Graph:
    if not graph.contains("check") or not _marks(graph):
        return graph
    # A status that only leaves a body, to be dropped outside, has not been read.
    graph = without_derivative_rules(graph)
    read = {(mark.origin, mark.solve) for mark in _marks(prune_results(graph))}

    def lifted(check: ops.Check) -> Sequence[Node] | None:
        failure = check.failure
        is_answered = isinstance(failure, Alarm) and (failure.origin, failure.solve) in read
        return check.inputs[:1] if is_answered or isinstance(failure, Heeded) else None

    return replaced(graph, ["check"], lifted)
