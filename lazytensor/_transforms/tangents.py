"""The tangent of each primitive. Forward mode applies these, and reverse mode transposes them."""

import functools

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._language.library import Differentiable
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import (
    Maybe,
    Nodes,
    as_partials,
    fold_of,
    from_partials,
    is_holomorphic,
    no_rule,
    or_zeros,
    plus,
)
from lazytensor._transforms.partials import NOT_HOLOMORPHIC, PARTIALS, partials_of


def node_tangents(node: Node, tangents: Maybe) -> Maybe:
    """For each result of a node that has neither bodies nor an equivalent."""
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
