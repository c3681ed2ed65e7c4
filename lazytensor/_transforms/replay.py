"""Bodies that reverse mode computes again, without their effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, map_bodies, nested_nodes, rewrite
from codegen.graph.optimise.control import prune_results
from codegen.graph.resolve import replaced
from codegen.graph.routine import Routine


@dataclass(frozen=True)
class _Lost(Routine):
    """Stands for the results of an effect, which must turn out not to be needed."""

    name = "lt.callback"

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        raise AssertionError("an effect was replayed")


def replayable(body: Graph) -> Graph:
    def silenced(node: Node) -> Sequence[Node]:
        return [node.inputs[0], *prim.call(_Lost(), node.inputs[1:], node.types[1:])]

    return replaced(body, ["effect"], silenced, skips="custom")


def with_silent_bodies(graph: Graph, outputs: int) -> Graph:
    """Its first outputs. An effect outside any body stays, as a copy of it is the same node."""

    def rule(node: Node, inputs: list[Node]) -> Node:
        return map_bodies(node, inputs, replayable if node.op != "custom" else lambda body: body)

    return finished(graph.params, rewrite(graph.outputs[:outputs], rule))


def finished(params: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    """The function that a replay has built, less what it does not need."""
    graph = prune_results(Graph.closing(params, outputs))
    for node in nested_nodes(graph.outputs):
        if isinstance(node, ops.Call) and isinstance(node.routine, _Lost):
            raise NotImplementedError(
                f"The derivative would have to call the callback at {node.origin.short} again.\n"
                "If it depends only on its arguments, say so with lt.callback(..., pure=True). "
                "If it draws random numbers, use lt.random."
            )
    return graph
