"""Chooses for each `map` between array code with masks and a program of its own for each member.

A member that runs by itself takes only its own steps, and keeps its state in registers or cache.
"""

from collections.abc import Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Ensemble
from codegen.graph.dependence import Dependence, results_read
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.masking import dissolve
from codegen.graph.node import BOOL, Graph, Node, map_bodies, nested_nodes, rewrite, toposort
from codegen.graph.optimise.sequential import inlined
from codegen.graph.resolve import as_array_code, replaced

MAX_OPERATIONS = 12_000  # of an unrolled member; the C compiler would take too long over more
MAX_CELLS = 1024  # of one of its arrays


def resolve_maps(graph: Graph, member_bytes: int) -> Graph:
    """`member_bytes` is the largest array that a member may compute by itself."""
    if not graph.contains("map"):
        return graph
    used = results_read(graph)

    def rule(node: Node, inputs: list[Any]) -> Any:
        if not isinstance(node, ops.Map):
            return map_bodies(node, inputs, lambda body: resolve_maps(body, member_bytes))
        body = Graph(node.body.params, tuple(node.body.outputs[k] for k in used[node]))
        results = _resolved(Ensemble(body, node.mapped, node.count), inputs, member_bytes)
        return dict(zip(used[node], results, strict=True))

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _resolved(whole: Ensemble, operands: Sequence[Node], member_bytes: int) -> Sequence[Node]:
    # Members of members are taken as one stack, unless the outer ones have a loop of their own.
    if member_bytes and any(node.op in ("loop", "cond") for node in whole.body.nodes()):
        body = replaced(as_array_code(whole.body), ["call"], lambda node: inlined(node, must=True))
        before, core, after = _split(body)
        flags = Dependence().outputs(before, whole.mapped)
        if _runs_alone(core, flags, member_bytes):
            given = dissolve(before, operands, whole.mapped, whole.count, flags)
            types = (x.type._replace(shape=(whole.count, *x.shape)) for x in core.outputs)
            token, ensemble = prim.constant(True, BOOL), Ensemble(core, flags, whole.count)
            results = prim.results(ops.Members((token, *given), (token.type, *types), ensemble))
            mapped = [*whole.mapped, *[True] * len(core.outputs)]
            return dissolve(after, [*operands, *results[1:]], mapped, whole.count)
    masked = prim.function(operands, lambda xs: dissolve(whole.body, xs, whole.mapped, whole.count))
    return resolve_maps(masked, member_bytes)(operands)


def _split(body: Graph) -> tuple[Graph, Graph, Graph]:
    """Large arrays that are made before the first loop or after the last are array code's work.

    The core takes the outputs of the first graph, and the last takes the body's and the core's.
    """
    order = body.nodes()
    loops = [node for node in order if node.bodies]
    late, early = set(loops), set(toposort(loops))
    after: set[Node] = set()
    for node in order:
        if not late.isdisjoint(node.inputs):
            late.add(node)
        sizes = (x.size for x in (node, *node.inputs))
        is_large = node.op != "result" and max(sizes) > MAX_CELLS // 16
        if node not in early and (is_large or not after.isdisjoint(node.inputs)):
            after.add(node)

    def leaves_core(node: Node) -> bool:
        return node in late and node not in after

    def enters_core(node: Node) -> bool:
        is_filled = prim.viewed(node).size == 1 or node.op == "empty"
        return node.op == "param" or (node not in late and node.size > MAX_CELLS and not is_filled)

    results = list(filter(leaves_core, toposort(body.outputs, leaves_core)))
    operands = list(filter(enters_core, toposort(results, enters_core)))
    last = Graph.closing([*body.params, *results], body.outputs)
    return Graph(body.params, tuple(operands)), Graph.closing(operands, results), last


def _computed_size(node: Node) -> int:
    if node.op == "dot":
        return max(node.size, *(x.size for x in node.inputs))
    if node.op in ("reduce", "cumulate", "segments"):
        return node.inputs[0].size
    return node.size if node.op in ELEMENTWISE else 0


def _runs_alone(core: Graph, mapped: Sequence[bool], member_bytes: int) -> bool:
    nodes = list(nested_nodes(core.outputs))
    if all(x.op != "loop" for x in nodes) or any(x.op in ("call", "effect") for x in nodes):
        return False
    if any(_computed_size(x) * x.dtype.itemsize > member_bytes for x in nodes):
        return False
    # Members that keep in step make one large matrix product of their many small ones.
    is_small = sum(map(_computed_size, nodes)) <= MAX_OPERATIONS
    return is_small or all(x.op != "dot" for x in nodes) or Dependence().anywhere(core, mapped)
