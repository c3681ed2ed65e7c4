"""Reverse mode: sweeps a graph from its outputs back, with cotangents that are not conjugated."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.masking import dissolve
from codegen.graph.node import Graph, Node, inheriting, rewrite, toposort
from lazytensor._language.library import Differentiable
from lazytensor._language.tensor import Tensor
from lazytensor._transforms import checkpoints, transposes
from lazytensor._transforms.activity import (
    Maybe,
    Nodes,
    activity,
    as_partials,
    chosen,
    filled,
    fold_of,
    from_partials,
    is_holomorphic,
    or_zeros,
    plus,
    spread,
)
from lazytensor._transforms.equivalents import equivalent
from lazytensor._transforms.forward import node_tangents
from lazytensor._transforms.partials import PARTIALS
from lazytensor._transforms.replay import finished, replayable

LARGE_SHARED = 64  # elements, of which it would be wasteful for each member to have a cotangent


def pull_back(outputs: Nodes, cotangents: Maybe, sources: Nodes, totals: Maybe = ()) -> Maybe:
    """The cotangents of `sources`, which may be any nodes, added to their `totals` if given."""
    roots = chosen(outputs, cotangents)
    sweep = _Sweep(activity().nodes(roots, sources))
    sweep.totals |= {source: total for source, total in zip(sources, totals, strict=False) if total}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        sweep.add(output, cotangent)
    for node in reversed(toposort(roots, lambda each: each not in sweep.active)):
        if not sweep.active.isdisjoint(node.inputs):
            with inheriting(node.origin):
                sweep.visit(node)
    return [sweep.totals.get(source) for source in sources]


def pull_back_graph(
    graph: Graph, arguments: Nodes, cotangents: Maybe, wanted: Sequence[bool], totals: Maybe = ()
) -> Maybe:
    """For a call of `graph`: a cotangent for each argument. `totals` go with the wanted ones."""
    params = prim.fresh(graph.params)
    given = [x for x in (*cotangents, *totals) if x]
    found = pull_back(graph(params), cotangents, chosen(params, wanted), totals)
    known = dict(zip([*given, *params], [*given, *arguments], strict=True))
    values = iter(rewrite([x for x in found if x], known=known))
    results = iter([x and next(values) for x in found])
    return [next(results) if flag else None for flag in wanted]


class _Sweep:
    def __init__(self, active: set[Node]) -> None:
        self.active = active
        self.totals: dict[Node, Node] = {}
        self._of_results: dict[Node, list[Node | None]] = {}

    def add(self, node: Node, cotangent: Node | None) -> None:
        if node in self.active and (total := plus(self.totals.get(node), cotangent)):
            assert total.type == node.type, (node, total)
            self.totals[node] = total

    def visit(self, node: Node) -> None:
        wanted = [source in self.active for source in node.inputs]
        shares: Maybe = ()
        if node in self._of_results:
            shares = self._several(node, self._of_results[node], wanted)
        elif (ct := self.totals.get(node)) is None or not node.size:
            return
        elif node.op == "result":
            (whole,) = node.inputs
            self._of_results.setdefault(whole, [None] * len(whole.types))[node.attrs[0]] = ct
        elif transposes.is_thin_read(node):
            source = node.inputs[0]
            self.totals[source] = transposes.add_into(self.totals.get(source), node, ct)
        else:
            shares = _shares(node, ct, wanted)
        for source, share in zip(node.inputs, shares, strict=False):
            self.add(source, share)

    def _several(self, node: Node, cts: Maybe, wanted: list[bool]) -> Maybe:
        if node.op in ("loop", "cond"):
            # Totals go through the body, so that reading a row there costs a row here too.
            first = 1 + len(node.types) if node.op == "loop" else 1
            totals = [self.totals.pop(x, None) for x in chosen(node.inputs[first:], wanted[first:])]
            if node.op == "loop":
                return checkpoints.reverse_loop(node, cts, wanted, totals, pull_back_graph)
            return _cond(node, cts, wanted[1:], totals)
        if node.op == "map":
            return _map(node, cts, wanted)
        results = prim.results(node)
        if node.op == "custom":
            rule = prim.backward_rule(node.attrs[1], wanted)
            return rule([*node.inputs, *results, *map(or_zeros, cts, results)])
        if isinstance(routine := node.attrs[0].routine, Differentiable):
            values = [*map(Tensor, node.inputs)], [*map(Tensor, results)]
            if (shares := routine.vjp(*values, as_partials(cts), wanted)) is not None:
                return from_partials(shares)
        return _derived(node, cts, wanted)


def _shares(node: Node, ct: Node, wanted: list[bool]) -> Maybe:
    if node.op in PARTIALS and is_holomorphic(node):
        values = [Tensor(x) for x in (ct, node, *node.inputs)]
        pairs = zip(PARTIALS[node.op], wanted, strict=True)
        return [partial(*values)._node if partial and flag else None for partial, flag in pairs]
    if node.op == "concat":
        return transposes.pieces(node, ct)
    if node.op in transposes.TRANSPOSES and fold_of(node) in (None, "add"):
        rule = transposes.TRANSPOSES[node.op]
        return [rule(node, ct, k) if flag else None for k, flag in enumerate(wanted)]
    return _derived(node, [ct], wanted)


def _derived(node: Node, cts: Maybe, wanted: list[bool]) -> Maybe:
    """Forward mode gives a linear function, and sweeping that gives its transpose."""
    if graph := equivalent(node):
        return pull_back_graph(graph, node.inputs, cts, wanted)
    primals, tangents = prim.fresh(node.inputs), prim.fresh(chosen(node.inputs, wanted))
    alone = node.with_inputs(primals)
    found = node_tangents(alone, spread(tangents, wanted))
    linear = Graph.closing([*primals, *tangents], [x for x in found if x])
    arguments = [*node.inputs, *(or_zeros(None, each) for each in tangents)]
    flags = [False] * len(primals) + [True] * len(tangents)
    shares = iter(pull_back_graph(linear, arguments, chosen(cts, found), flags)[len(primals) :])
    return [next(shares) if flag else None for flag in wanted]


def _cond(node: Node, cts: Maybe, wanted: list[bool], totals: Maybe) -> Maybe:
    """The branch that was taken is computed again, and then swept."""
    operands = node.inputs[1:]
    extra = [x for x in (*cts, *totals) if x]
    primals, params = prim.fresh(operands), prim.fresh(extra)
    inner = spread(params, [*cts, *totals])
    found = [
        pull_back_graph(replayable(branch), primals, inner[: len(cts)], wanted, inner[len(cts) :])
        for branch in node.bodies
    ]
    flags = list(map(any, zip(*found, strict=True)))
    graphs = (finished([*primals, *params], filled(each, primals, flags)) for each in found)
    if not any(flags):
        return ()
    return [None, *spread(prim.cond(node.inputs[0], [*operands, *extra], *graphs), flags)]


def _map(node: Node, cts: Maybe, wanted: list[bool]) -> Maybe:
    """Each member is computed again and swept, so its checkpoints can stay its own."""
    body, mapped, count = replayable(node.attrs[0]), *node.attrs[1:]
    shared = (
        x for x, *flags in zip(node.inputs, wanted, mapped, strict=True) if flags == [True, False]
    )
    if sum(x.size for x in shared) > LARGE_SHARED and not Dependence().anywhere(body, mapped):
        params = prim.fresh(node.inputs)
        flat = Graph.closing(params, dissolve(body, params, mapped, count))
        return pull_back_graph(flat, node.inputs, cts, wanted)
    primals, params = prim.fresh(body.params), prim.fresh(chosen(body.outputs, cts))
    found = pull_back_graph(body, primals, spread(params, cts), wanted)
    if not any(found):
        return ()
    graph = finished([*primals, *params], [x for x in found if x])
    operands = [*node.inputs, *(ct for ct in cts if ct)]
    stacks = prim.map_members(count, operands, [*mapped, *[True] * len(params)], graph)
    pairs = zip(spread(stacks, found), mapped, strict=True)
    return [x and prim.reduce("add", x, [] if is_mapped else [0]) for x, is_mapped in pairs]
