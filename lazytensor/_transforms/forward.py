"""Forward mode: carries a tangent beside each value that has one."""

from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, rewrite
from lazytensor._transforms.activity import (
    Maybe,
    Nodes,
    activity,
    chosen,
    filled,
    is_differentiable,
    or_zeros,
    spread,
)
from lazytensor._transforms.equivalents import equivalent, smooth_square
from lazytensor._transforms.linearity import Kind, judge
from lazytensor._transforms.reverse import pull_back
from lazytensor._transforms.tangents import node_tangents

Duals = tuple[Nodes, Maybe]


def push_forward(graph: Graph, primals: Nodes, tangents: Maybe) -> Duals:
    """The outputs and their tangents."""
    known = dict(zip(graph.params, zip(primals, tangents, strict=True), strict=True))

    def rule(node: Node, inputs: list[Any]) -> Any:
        if square := smooth_square(node):
            values, given = zip(*rewrite(square[1], rule, known), strict=True)
            primal = node.with_inputs([x for x, _ in inputs])
            known[node] = primal, push_forward(square[0], values, given)[1][0]
        else:
            known[node] = _rule(node, inputs)
        return known[node]

    duals = rewrite(graph.outputs, rule, known)
    return [primal for primal, _ in duals], [tangent for _, tangent in duals]


def _rule(node: Node, inputs: list[Any]) -> Any:
    node, tangents = node.with_inputs([x for x, _ in inputs]), [t for _, t in inputs]
    if not any(tangents) or not is_differentiable(node):
        return [(x, None) for x in prim.results(node)] if node.has_results else (node, None)
    if node.op in ("loop", "cond", "map"):
        return list(zip(*_through_bodies(node, tangents), strict=True))
    found = _tangents(node, tangents)
    return (
        list(zip(prim.results(node), found, strict=True)) if node.has_results else (node, found[0])
    )


def _tangents(node: Node, tangents: Maybe) -> Maybe:
    if graph := equivalent(node):
        return push_forward(graph, node.inputs, tangents)[1]
    return (
        _custom(node, tangents) if isinstance(node, ops.Custom) else node_tangents(node, tangents)
    )


def _custom(node: ops.Custom, tangents: Maybe) -> Maybe:
    """The user's rule is linear in the cotangents, and its transpose is the one needed here."""
    kinds = [Kind.FIXED] * (len(node.inputs) + len(node.types)) + [Kind.LINEAR] * len(node.types)
    rule = prim.backward_rule(node.backward, [bool(t) for t in tangents])
    verdicts = {
        kind for kind, tangent in zip(judge(rule, kinds), tangents, strict=False) if tangent
    }
    if not verdicts <= {Kind.LINEAR, Kind.ZERO}:
        raise NotImplementedError(
            f"Forward mode cannot use the custom_vjp at {node.origin.short}, whose backward rule "
            "is not plainly linear in its cotangent.\nUse lt.grad or lt.vjp."
        )
    results = prim.results(node)
    inexact = [x.dtype.kind in "fc" for x in results]
    cotangents = prim.fresh(results)
    outputs = rule([*node.inputs, *results, *cotangents])
    found = pull_back(outputs, tangents[: len(outputs)], chosen(cotangents, inexact))
    zeros = {each: or_zeros(None, each) for each in cotangents}
    values = rewrite([x for x in found if x], known=zeros)
    return spread(values, spread(found, inexact))


def _through_bodies(node: Node, tangents: Maybe) -> Duals:
    """The same construct, in which each operand or result that has a tangent brings it along."""
    wanted = activity().results(node, [bool(t) for t in tangents])
    count = len(node.types)
    given = [bool(t) for t in tangents]
    if isinstance(node, ops.Loop):
        given[node.carried] = wanted
    first = int(node.op == "cond")  # its predicate is no parameter

    def ordered(primals: Any, extra: Any) -> list[Any]:
        """A loop's carries must stand together."""
        split, carried = (
            (node.carried.stop, sum(wanted)) if isinstance(node, ops.Loop) else (len(primals), 0)
        )
        return [*primals[:split], *extra[:carried], *primals[split:], *extra[carried:]]

    def extended(graph: Graph, is_predicate: bool = False) -> Graph:
        primals, flags = prim.fresh(graph.params), given[first:]
        extra = prim.fresh(chosen(graph.params, flags))
        if is_predicate:
            return Graph.closing(ordered(primals, extra), graph(primals))
        outputs, found = push_forward(graph, primals, spread(extra, flags))
        return Graph.closing(ordered(primals, extra), [*outputs, *filled(found, outputs, wanted)])

    operands, body = (
        ordered(node.inputs, filled(tangents, node.inputs, given)),
        extended(node.bodies[0]),
    )
    if isinstance(node, ops.Loop):
        results = prim.loop(operands, body, node.predicate and extended(node.predicate, True))
    elif not isinstance(node, ops.Map):
        results = prim.cond(operands[0], operands[1:], body, extended(node.bodies[1]))
    else:
        mapped, members = node.mapped, node.count
        results = prim.map_members(members, operands, [*mapped, *chosen(mapped, given)], body)
    return results[:count], spread(results[count:], wanted)
