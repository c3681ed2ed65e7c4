"""Reverse mode: sweeps a graph from its outputs back, with cotangents that are not conjugated."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.masking import dissolve
from codegen.graph.node import Graph, Node, inheriting, rewrite, toposort
from lazytensor._language.library import Differentiable
from lazytensor._language.tensor import Tensor
from lazytensor._transforms import checkpoints, reach, transposes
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
from lazytensor._transforms.checkpoints import PullBack
from lazytensor._transforms.equivalents import equivalent, smooth_square
from lazytensor._transforms.partials import PARTIALS, partials_of
from lazytensor._transforms.reach import Reach, Reaches
from lazytensor._transforms.replay import finished, replayable
from lazytensor._transforms.tangents import node_tangents

LARGE_SHARED = 64  # elements, of which it would be wasteful for each member to have a cotangent


Shares = tuple[Maybe, Reaches]  # cotangents, and which of their elements count


def pull_back(outputs: Nodes, cotangents: Maybe, sources: Nodes) -> Maybe:
    """The cotangents of `sources`, which may be any nodes."""
    return _swept(outputs, (cotangents, ()), sources, ())[0]


def pull_back_graph(
    graph: Graph,
    arguments: Nodes,
    cotangents: Maybe,
    wanted: Sequence[bool],
    totals: Maybe = (),
    is_partly_read: bool = False,
) -> Maybe:
    """For a call of `graph`: a cotangent for each argument. `totals` go with the wanted ones."""
    reaches = _read_off(cotangents) if is_partly_read else ()
    return _through_call(graph, arguments, (cotangents, reaches), wanted, totals)[0]


def _read_off(cotangents: Maybe) -> Reaches:
    return [Reach.read_off(ct) if ct else None for ct in cotangents]


def _swept(outputs: Nodes, seeds: Shares, sources: Nodes, totals: Maybe) -> Shares:
    roots = chosen(outputs, seeds[0])
    active = activity().nodes(roots, sources)
    order = toposort(roots, lambda each: each not in active)
    order = [node for node in order if not active.isdisjoint(node.inputs) and node in active]
    sweep = _Sweep(set(sources), active, reach.exposed(order, sources if any(seeds[1]) else ()))
    for source, total in zip(sources, totals, strict=False):
        sweep.add(source, total, None)
    for seed in itertools.zip_longest(outputs, *seeds):
        sweep.add(*seed)
    for node in reversed(order):
        with inheriting(node.origin):
            sweep.visit(node)
    return [*map(sweep.totals.get, sources)], [*map(sweep.reaches.get, sources)]


def _through_call(
    graph: Graph, arguments: Nodes, seeds: Shares, wanted: Sequence[bool], totals: Maybe = ()
) -> Shares:
    params = prim.fresh(graph.params)
    given = [x for x in (*seeds[0], *totals, *(each and each.mask for each in seeds[1])) if x]
    found, reaches = _swept(graph(params), seeds, chosen(params, wanted), totals)
    known = dict(zip([*given, *params], [*given, *arguments], strict=True))
    built = [x for x in (*found, *(each and each.mask for each in reaches)) if x]
    bound = dict(zip(built, rewrite(built, known=known), strict=True))
    shares = (x and bound[x] for x in found)
    masks = (each and each._replace(mask=bound[each.mask]) for each in reaches)
    return spread(shares, wanted), spread(masks, wanted)


class _Sweep:
    def __init__(self, sources: set[Node], active: set[Node], exposed: set[Node]) -> None:
        self.totals: dict[Node, Node] = {}
        self.reaches: dict[Node, Reach | None] = {}
        self._sources, self._active, self._exposed = sources, active, exposed
        self._results: dict[Node, list[Node | None]] = {}

    def add(self, node: Node, cotangent: Node | None, reached: Reach | None) -> None:
        if cotangent and node in self._active and (total := plus(self.totals.get(node), cotangent)):
            assert total.type == node.type, (node, total)
            self._set(node, total, reached)

    def _set(self, node: Node, total: Node, reached: Reach | None) -> None:
        self.totals[node] = total
        if node in self._exposed:
            self.reaches[node] = reach.either(self.reaches.get(node, reached), reached)

    def visit(self, node: Node) -> None:
        operands: Nodes = node.inputs
        wanted = [x in self._active for x in operands]
        found: Shares = (), ()
        if results := self._results.get(node):
            cts = [x and self.totals[x] for x in results]
            found = self._several(
                node, cts, [self.reaches.get(x) if x else None for x in results], wanted
            )
        elif (ct := self.totals.get(node)) is None or not node.size:
            return
        elif isinstance(node, ops.Result):
            self._results.setdefault(node.maker, [None] * len(node.maker.types))[node.position] = (
                node
            )
        elif (square := smooth_square(node)) and node.inputs[0] not in self._sources:
            graph, operands = square
            wanted = [x in self._active for x in operands]
            found = _through_call(graph, operands, ([ct], [self.reaches.get(node)]), wanted)
        elif isinstance(node, transposes.Read) and transposes.is_thin(node):
            total = transposes.add_into(self.totals.get(source := node.inputs[0]), node, ct)
            self._set(source, total, self._passed_on(node, 0))
        else:
            shares = _shares(node, ct, self.reaches.get(node), wanted)
            found = shares, [self._passed_on(node, k) if x else None for k, x in enumerate(shares)]
        for source, share, reached in itertools.zip_longest(operands, *found):
            self.add(source, share, reached)

    def _passed_on(self, node: Node, k: int) -> Reach | None:
        is_needed = node.inputs[k] in self._exposed
        return reach.of_operand(node, self.reaches.get(node), k) if is_needed else None

    def _several(self, node: Node, cts: Maybe, reaches: Reaches, wanted: list[bool]) -> Shares:
        if isinstance(node, ops.Invoking):
            return _call(node, (cts, reaches), wanted)
        is_partly_read = any(reaches)
        inside = functools.partial(pull_back_graph, is_partly_read=is_partly_read)
        if isinstance(node, ops.Custom):
            rule, results = prim.backward_rule(node.backward, wanted), prim.results(node)
            shares: Maybe = rule([*node.inputs, *results, *map(or_zeros, cts, results)])
            shares = _unless_unread(shares, cts) if is_partly_read else shares
        elif isinstance(node, ops.Map):
            shares = _map(node, cts, wanted, inside)
        else:
            # Totals go through the body, so that reading a row there costs a row here too.
            first = node.carried.stop if isinstance(node, ops.Loop) else 1
            totals = [self.totals.pop(x, None) for x in chosen(node.inputs[first:], wanted[first:])]
            if isinstance(node, ops.Loop):
                shares = checkpoints.reverse_loop(node, cts, wanted, totals, inside)
            else:
                shares = _cond(node, cts, wanted[1:], totals, inside)
        chooses = node.op == "cond" or any(body.contains("where", "cond") for body in node.bodies)
        return shares, _read_off(shares) if chooses or is_partly_read else ()


def _shares(node: Node, ct: Node, reached: Reach | None, wanted: list[bool]) -> Maybe:
    shares: Maybe
    if isinstance(node, ops.Concat):
        return transposes.pieces(node, ct)
    if node.op in transposes.TRANSPOSES and fold_of(node) in (None, "add"):
        rule = transposes.TRANSPOSES[node.op]
        node = reach.with_cleared_factors(node, reached) if node.op == "dot" else node
        return [rule(node, ct, k) if flag else None for k, flag in enumerate(wanted)]
    if node.op in PARTIALS and is_holomorphic(node):
        values = [Tensor(x) for x in (ct, node, *node.inputs)]
        pairs = zip(partials_of(node), wanted, strict=True)
        shares = [partial(*values)._node if partial and flag else None for partial, flag in pairs]
    else:
        shares = _derived(node, ([ct], ()), wanted)[0]
    if reached is None or reach.is_harmless(node):
        return shares
    masks = (reach.of_operand(node, reached, k) if x else None for k, x in enumerate(shares))
    return [mask.cleared(x) if mask and x else x for mask, x in zip(masks, shares, strict=True)]


def _call(node: ops.Invoking, seeds: Shares, wanted: list[bool]) -> Shares:
    if isinstance(routine := node.routine, Differentiable):
        values = [*map(Tensor, node.inputs)], [*map(Tensor, prim.results(node))]
        if (partials := routine.vjp(*values, as_partials(seeds[0]), wanted)) is not None:
            shares = from_partials(partials)
            return _unless_unread(shares, seeds[0]) if any(seeds[1]) else shares, ()
    return _derived(node, seeds, wanted)


def _unless_unread(shares: Maybe, cts: Maybe) -> Maybe:
    """For a rule that cannot be looked into, whose results may all be out of reach."""
    is_read = functools.reduce(operator.or_, ((Tensor(ct) != 0).any() for ct in cts if ct))
    return [x and Reach(prim.broadcast(is_read._node, x.shape), False).cleared(x) for x in shares]


def _derived(node: Node, seeds: Shares, wanted: list[bool]) -> Shares:
    """Forward mode gives a linear function, and sweeping that gives its transpose."""
    if graph := equivalent(node):
        return _through_call(graph, node.inputs, seeds, wanted)
    primals, tangents = prim.fresh(node.inputs), prim.fresh(chosen(node.inputs, wanted))
    found = node_tangents(node.with_inputs(primals), spread(tangents, wanted))
    linear = Graph.closing([*primals, *tangents], [x for x in found if x])
    arguments = [*node.inputs, *(or_zeros(None, each) for each in tangents)]
    flags = [False] * len(primals) + [True] * len(tangents)
    seeds = chosen(seeds[0], found), seeds[1] and chosen(seeds[1], found)
    shares, masks = _through_call(linear, arguments, seeds, flags)
    return spread(shares[len(primals) :], wanted), spread(masks[len(primals) :], wanted)


def _cond(node: Node, cts: Maybe, wanted: list[bool], totals: Maybe, inside: PullBack) -> Maybe:
    """The branch that was taken is computed again, and then swept."""
    operands = node.inputs[1:]
    extra = [x for x in (*cts, *totals) if x]
    primals, params = prim.fresh(operands), prim.fresh(extra)
    inner = spread(params, [*cts, *totals])
    found = [
        inside(replayable(branch), primals, inner[: len(cts)], wanted, inner[len(cts) :])
        for branch in node.bodies
    ]
    flags = list(map(any, zip(*found, strict=True)))
    graphs = (finished([*primals, *params], filled(each, primals, flags)) for each in found)
    if not any(flags):
        return ()
    return [None, *spread(prim.cond(node.inputs[0], [*operands, *extra], *graphs), flags)]


def _map(node: ops.Map, cts: Maybe, wanted: list[bool], inside: PullBack) -> Maybe:
    """Each member is computed again and swept, so its checkpoints can stay its own."""
    body, mapped, count = replayable(node.body), node.mapped, node.count
    shared = (
        x for x, *flags in zip(node.inputs, wanted, mapped, strict=True) if flags == [True, False]
    )
    if sum(x.size for x in shared) > LARGE_SHARED and not Dependence().anywhere(body, mapped):
        params = prim.fresh(node.inputs)
        flat = Graph.closing(params, dissolve(body, params, mapped, count))
        return inside(flat, node.inputs, cts, wanted, ())
    primals, params = prim.fresh(body.params), prim.fresh(chosen(body.outputs, cts))
    found = inside(body, primals, spread(params, cts), wanted, ())
    if not any(found):
        return ()
    graph = finished([*primals, *params], [x for x in found if x])
    operands = [*node.inputs, *(ct for ct in cts if ct)]
    stacks = prim.map_members(count, operands, [*mapped, *[True] * len(params)], graph)
    pairs = zip(spread(stacks, found), mapped, strict=True)
    return [x and prim.reduce("add", x, [] if is_mapped else [0]) for x, is_mapped in pairs]
