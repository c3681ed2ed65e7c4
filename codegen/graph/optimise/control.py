"""Normal forms for loops, branches and checks."""

from collections.abc import Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.dependence import carried_into, params_read, results_read
from codegen.graph.node import BOOL, INDEX, Graph, Node, Type, map_bodies, rewrite
from codegen.graph.primitives import fresh


def carry_predicates(graph: Graph) -> Graph:
    """Makes each loop's condition a carry, so that it is computed by the kernels of the body."""
    if not graph.contains("loop"):
        return graph

    def rule(node: Node, inputs: list[Node]) -> Node:
        node = map_bodies(node, inputs, carry_predicates)
        if not isinstance(node, ops.Loop) or node.predicate is None:
            return node
        body, predicate, end = node.body, node.predicate, node.carried.stop
        params, going = fresh(body.params), prim.placeholder(Type((), BOOL))
        carries = body(params)
        following = prim.elementwise("add", params[0], prim.constant(1, INDEX))
        outputs = [*carries, *predicate([following, *carries, *params[end:]])]
        (first,) = predicate([prim.constant(0, INDEX), *inputs[1:]])
        params.insert(end, going)
        graphs = Graph.closing(params, outputs), Graph.closing(params, [going])
        return prim.loop([*inputs[:end], first, *inputs[end:]], *graphs)[0].inputs[0]

    return Graph(graph.params, rewrite(graph.outputs, rule))


def thread_checks(graph: Graph) -> Graph:
    """Chains all checks and effects on a token, so that no pass drops, hoists or reorders one."""
    token, outputs = _threaded(graph, graph.params, prim.constant(True, BOOL))
    return Graph(graph.params, (token, *outputs))


def _threaded(graph: Graph, arguments: Sequence[Node], token: Node) -> tuple[Node, Sequence[Node]]:
    def with_token(body: Graph, position: int, gives_token: bool = True) -> Graph:
        params, inner = fresh(body.params), prim.placeholder(token.type)
        last, outputs = _threaded(body, params, inner)
        params.insert(position, inner)
        return Graph.closing(params, [*outputs, last] if gives_token else outputs)

    def rule(node: Node, inputs: list[Node]) -> Node:
        nonlocal token
        if isinstance(node, ops.Check):
            token = prim.check(token, inputs[1], node.failure)
            return inputs[0]
        if node.is_ordered:
            token = prim.results(node.with_inputs([token, *inputs[1:]]))[0]
            return token.inputs[0]
        if not any(body.contains(*ops.ORDERED) for body in node.bodies):
            return node.with_inputs(inputs)
        if not isinstance(node, ops.Loop):
            branches = (with_token(branch, 0) for branch in node.bodies)
            token = prim.cond(inputs[0], [token, *inputs[1:]], *branches)[-1]
        else:
            end, body, predicate = node.carried.stop, node.body, node.predicate
            predicate = predicate and with_token(predicate, end, gives_token=False)
            operands = [*inputs[:end], token, *inputs[end:]]
            token = prim.loop(operands, with_token(body, end), predicate)[-1]
        return token.inputs[0]

    outputs = rewrite(graph.outputs, rule, dict(zip(graph.params, arguments, strict=True)))
    return token, outputs


def prune_results(graph: Graph) -> Graph:
    """Drops the results that nothing reads, the carries that never change, and unread operands."""
    if not graph.contains("loop", "cond", "map"):
        return graph
    used = results_read(graph)

    def rule(node: Node, inputs: list[Any]) -> Any:
        if isinstance(node, ops.Loop):
            return _pruned_loop(node, inputs, used[node])
        if node.op == "cond":
            kept = sorted(used[node])
            branches = [_pruned(branch, kept) for branch in node.bodies]
            branches, read = _on_read_params(branches, always=())
            results = prim.cond(inputs[0], [inputs[1 + k] for k in read], *branches)
            return dict(zip(kept, results, strict=True))
        if isinstance(node, ops.Map):
            kept, body, mapped, count = sorted(used[node]), node.body, node.mapped, node.count
            (body,), read = _on_read_params([_pruned(body, kept)], always=())
            operands, flags = [inputs[k] for k in read], [mapped[k] for k in read]
            return dict(zip(kept, prim.map_members(count, operands, flags, body), strict=True))
        return node.with_inputs(inputs)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _pruned(body: Graph, kept: Sequence[int]) -> Graph:
    return prune_results(Graph(body.params, tuple(body.outputs[k] for k in kept)))


def _on_read_params(graphs: list[Graph], always: Sequence[int]) -> tuple[list[Graph], list[int]]:
    """The graphs as functions of the parameters `always`, then of the others that they read."""
    read = ops.positions_read(node for graph in graphs for node in graph.nodes())
    order = [*always, *sorted(read.difference(always))]
    return [Graph.closing([g.params[k] for k in order], g.outputs) for g in graphs], order


def _keeps_only_a_border(loop: Node, carry: int) -> bool:
    """Whether each iteration overwrites the same large part of it, and reads nothing else first."""
    body = loop.bodies[0]
    param, last = body.params[1 + carry], body.outputs[carry]
    if not isinstance(last, ops.Update) or 2 * last.window.size < last.size:
        return False
    readers = [x for each in loop.bodies for x in each.nodes() if param in x.inputs]
    is_fixed = last.source is param and all(start.op == "const" for start in last.starts)
    return is_fixed and readers == [last] and param not in body.outputs


def _pruned_loop(node: Node, inputs: list[Node], used: Sequence[int]) -> dict[int, Node]:
    body, *predicate = node.bodies
    changing = {k for k, output in enumerate(body.outputs) if output is not body.params[1 + k]}
    changing -= {k for k in changing if k not in used and _keeps_only_a_border(node, k)}
    test = params_read(predicate[0]) if predicate else ()
    live = changing.intersection(k - 1 for k in carried_into(params_read(body), test, used))
    results = {k: inputs[1 + k] for k in used}
    if kept := sorted(live):
        graphs = [_pruned(body, kept), *predicate]
        graphs, order = _on_read_params(graphs, always=[0, *(1 + k for k in kept)])
        results |= zip(kept, prim.loop([inputs[k] for k in order], *graphs), strict=True)
    return results
