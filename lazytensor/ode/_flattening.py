"""Turns branches and loops into straight code, so that what is inside them can be seen."""

from collections.abc import Callable, Sequence
from typing import Any

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.masking import dissolve
from codegen.graph.node import INDEX, Graph, Node, rewrite
from lazytensor import Tensor

MOST_UNROLLED = 4096  # nodes of one loop
MOST_TABULATED = 1 << 20  # elements, for a longer one


def flattened(graph: Graph, sources: Sequence[Node], is_wanted: Callable[[Graph], bool]) -> Graph:
    """Opens each construct that depends on `sources` and has a wanted body, where it can."""
    varying = Dependence().nodes(graph.outputs, sources)

    def opened(body: Graph) -> Graph:
        return flattened(body, body.params, lambda _: True)

    def rule(node: Node, inputs: list[Any]) -> Any:
        if node in varying and node.op in _OPENERS and any(map(is_wanted, node.bodies)):
            bodies = list(map(opened, node.bodies))
            if not any(body.contains("loop", "cond", "map", "effect", "call") for body in bodies):
                return _OPENERS[node.op](node, inputs, bodies) or node.with_inputs(inputs)
        return node.with_inputs(inputs)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _cond(node: Node, inputs: list[Node], bodies: list[Graph]) -> Sequence[Node]:
    def branch(body: Graph, is_taken: Tensor) -> Sequence[Node]:
        def rule(node: Node, inputs: list[Node]) -> Node:
            if node.op == "check":
                inputs[1] = (Tensor(inputs[1]) | ~is_taken)._node
            return node.with_inputs(inputs)

        return rewrite(body.outputs, rule, dict(zip(body.params, inputs[1:], strict=True)))

    choice = Tensor(inputs[0])
    pairs = zip(branch(bodies[0], choice), branch(bodies[1], ~choice), strict=True)
    return [lt.where(choice, Tensor(yes), Tensor(no))._node for yes, no in pairs]


def _map(node: ops.Map, inputs: list[Node], bodies: list[Graph]) -> Sequence[Node]:
    return dissolve(bodies[0], inputs, node.mapped, node.count)


def _loop(node: ops.Loop, inputs: list[Node], bodies: list[Graph]) -> Sequence[Node] | None:
    (body, *predicate), count = bodies, _known(inputs[0])
    if predicate or count is None:
        return None
    if count * len(body.nodes()) > MOST_UNROLLED:
        return _tabulated(body, inputs, count)
    carries: Sequence[Node] = inputs[node.carried]
    for k in range(count):
        carries = body([prim.constant(k, INDEX), *carries, *inputs[node.fixed]])
    return carries


def _tabulated(body: Graph, inputs: list[Node], count: int) -> Sequence[Node] | None:
    """The same loop, with what no carry affects, such as each dose of a sum, computed before it."""
    counter, end = body.params[0], 1 + len(body.outputs)
    carried = Dependence().nodes(body.outputs, body.params[1:end])
    given = Dependence().nodes(body.outputs, body.params[end:])
    read = [*(x for node in body.nodes() if node in carried for x in node.inputs), *body.outputs]
    terms = [x for x in dict.fromkeys(read) if x.inputs and x in given and x not in carried]
    if not 0 < count * sum(x.size for x in terms) <= MOST_TABULATED:
        return None
    of_counter = Graph.closing([counter, *body.params[end:]], terms)
    operands = [lt.arange(count, dtype=INDEX)._node, *inputs[end:]]
    tables = dissolve(of_counter, operands, [True] + [False] * len(inputs[end:]), count)
    params = prim.fresh(tables)
    rows = {x: prim.row(table, counter) for x, table in zip(terms, params, strict=True)}
    outputs = rewrite(body.outputs, Node.with_inputs, rows)
    return prim.loop([*inputs, *tables], Graph.closing([*body.params, *params], outputs))


def _known(count: Node) -> int | None:
    if count.op == "subtract":
        upper, lower = map(_known, count.inputs)
        return None if upper is None or lower is None else upper - lower
    return int(prim.constant_value(count)) if count.op == "const" else None


_OPENERS: dict[str, Callable[..., Sequence[Node] | None]] = {
    "cond": _cond,
    "map": _map,
    "loop": _loop,
}
