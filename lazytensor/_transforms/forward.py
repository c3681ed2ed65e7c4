"""Forward mode: carries a tangent beside each value that has one."""

import functools
from typing import Any

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, rewrite
from lazytensor._language.library import Differentiable
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import (
    Maybe,
    Nodes,
    activity,
    as_partials,
    chosen,
    filled,
    fold_of,
    from_partials,
    is_differentiable,
    is_holomorphic,
    no_rule,
    or_zeros,
    plus,
    spread,
)
from lazytensor._transforms.equivalents import equivalent, smooth_square
from lazytensor._transforms.linearity import Kind, judge
from lazytensor._transforms.partials import NOT_HOLOMORPHIC, PARTIALS, partials_of

Duals = tuple[Nodes, Maybe]


def push_forward(graph: Graph, primals: Nodes, tangents: Maybe) -> Duals:
    """The outputs and their tangents."""
    known = dict(zip(graph.params, zip(primals, tangents, strict=True), strict=True))

    def rule(node: Node, inputs: list[Any]) -> Any:
        if square := smooth_square(node):
            values, given = zip(*map(known.__getitem__, square[1]), strict=True)
            primal = node.with_inputs([x for x, _ in inputs])
            known[node] = primal, push_forward(square[0], values, given)[1][0]
        else:
            known[node] = _rule(node, inputs)
        return known[node]

    duals = rewrite(graph.outputs, rule, known)
    return [primal for primal, _ in duals], [tangent for _, tangent in duals]


def _rule(node: Node, inputs: list[Any]) -> Any:
    if isinstance(node, ops.Result):
        return tuple(each[node.position] for each in inputs[0])
    node, tangents = node.with_inputs([x for x, _ in inputs]), [t for _, t in inputs]
    if not any(tangents) or not is_differentiable(node):
        return (prim.results(node), [None] * len(node.types)) if node.has_results else (node, None)
    if node.op in ("loop", "cond", "map"):
        return _through_bodies(node, tangents)
    found = node_tangents(node, tangents)
    return (prim.results(node), found) if node.has_results else (node, found[0])


def node_tangents(node: Node, tangents: Maybe) -> Maybe:
    """For each result of a node that is not control flow."""
    if graph := equivalent(node):
        return push_forward(graph, node.inputs, tangents)[1]
    if isinstance(node, ops.Custom):
        return _custom(node, tangents)
    if not node.has_results:
        return [_tangent(node, tangents)]
    routine = ops.narrowed(node, ops.Invoking).routine
    if not isinstance(routine, Differentiable):
        raise no_rule(node)
    operands, results = (list(map(Tensor, each)) for each in (node.inputs, prim.results(node)))
    return from_partials(routine.jvp(operands, results, as_partials(tangents)))


def _tangent(node: Node, tangents: Maybe) -> Node | None:
    values = [Tensor(x) for x in (node, *node.inputs)]
    if not is_holomorphic(node):
        return NOT_HOLOMORPHIC[node.op](Tensor(or_zeros(tangents[0], node)), *values)._node
    if node.op in PARTIALS:
        pairs = zip(partials_of(node), tangents, strict=True)
        return functools.reduce(
            plus, (f(Tensor(t), *values)._node for f, t in pairs if f and t), None
        )
    if node.op == "dot":
        (a, b), (da, db) = node.inputs, tangents
        return plus(da and prim.dot(da, b), db and prim.dot(a, db))
    if node.op == "check":
        return tangents[0] and node.with_inputs([tangents[0], node.inputs[1]])
    # What remains is linear in its inexact operands, or picks some of their elements.
    pairs_ = zip(tangents, node.inputs, strict=True)
    operands = [or_zeros(t, x) if x.dtype.kind in "fc" else x for t, x in pairs_]
    fold = fold_of(node)
    if fold in ("maximum", "minimum"):
        return _of_extremes(node, operands)
    if fold == "multiply":
        raise no_rule(node)
    return node.with_inputs(operands)


def _of_extremes(node: Node, tangents: Nodes) -> Node:
    """The mean of the tangents of the elements that tie."""
    if isinstance(node, ops.Reduce):
        axes, x = node.axes, node.source
        wins = Tensor(x) == lt.expand_dims(Tensor(node), axes)
        total = lt.sum(lt.where(wins, Tensor(tangents[0]), 0), axes)
        return (total / lt.sum(wins, axes, node.dtype))._node
    assert isinstance(node, ops.Scatter), node
    axes, (x, values, *indices) = node.axes, node.inputs
    wins_ = Tensor(x) == Tensor(node), Tensor(values) == Tensor(prim.gather(node, axes, indices))

    def summed(*terms: Tensor) -> Tensor:
        own, scattered = (term._node for term in terms)
        return Tensor(prim.scatter(own, axes, indices, scattered, "add"))

    total = summed(*(lt.where(won, Tensor(t), 0) for won, t in zip(wins_, tangents, strict=False)))
    return (total / summed(*(won.astype(node.dtype) for won in wins_)))._node


def _custom(node: ops.Custom, tangents: Maybe) -> Maybe:
    """The user's rule is linear in the cotangents, and its transpose is the one needed here."""
    from lazytensor._transforms.reverse import pull_back

    kinds = [Kind.FIXED] * (len(node.inputs) + len(node.types)) + [Kind.LINEAR] * len(node.types)
    rule = prim.backward_rule(node.backward, [bool(t) for t in tangents])
    if not {*judge(rule, kinds)} <= {Kind.LINEAR, Kind.ZERO}:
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
