"""Turns loops of independent iterations into array code, where a model says that it is faster.

That vectorises an innermost loop, and interchanges any other with the loops inside it. Where the
arrays would not stay in cache, it is done a strip at a time, which tiles the nest.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from codegen.graph import ops, regions
from codegen.graph import primitives as prim
from codegen.graph.attributes import Iterations
from codegen.graph.dependence import Dependence
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import (
    INDEX,
    Graph,
    Node,
    Nodes,
    Shape,
    Type,
    nested_nodes,
    rewrite,
    toposort,
)
from codegen.graph.optimise.affine import Facts, over_loops
from codegen.graph.optimise.control import prune_results
from codegen.graph.optimise.hoist import place_invariants
from codegen.graph.optimise.independence import IN_ORDER, analyse, expected_trips, most_trips
from codegen.graph.optimise.interiors import clips_of, parted
from codegen.graph.optimise.lockstep import (
    Kind,
    Lanes,
    Unfit,
    Value,
    closed,
    may_hide_a_failure,
    with_checks_after,
)
from codegen.graph.optimise.ranges import narrowed
from codegen.graph.optimise.simplify import simplify
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO
from codegen.graph.writes import written_from

# From its first iteration, its length unless it is full, and the carries, to the next carries.
Strip = Callable[[Node, Node | None, Nodes], Nodes]

FEWEST_LANES, VECTOR = 4, 16
FEWEST_TERMS, COSTLY_TERM = 32, 10  # and the cycles for one, from which they are stored first
DIVERGING_LANES = 32  # which all wait for the slowest
TABLES = 256  # times as many elements as a strip's, in the arrays that its lanes have to themselves
INTERIOR = 0.95  # of a loop's iterations, as a rule
MOST_ROOM = 1 << 26  # elements of an array of which run-time lengths leave most untouched
GAIN = 1.2  # that is worth a larger program, unless no loop is left and so the result fuses
SWEEP = 12  # cycles to start one and to end it
GATHERED, SCATTERED = 1.5, 2.5  # cycles for an element that has a cache line to itself


def widen(graph: Graph, machine: Thresholds, reorders: bool) -> Graph:
    """A sum that must stay in order comes last, as a loop around it would do better."""
    wide = graph
    for takes_sums in (False, True) if machine.vector_bytes else ():
        wide = _Widening(machine, reorders, takes_sums).graph(wide, Facts())
    return graph if wide == graph else place_invariants(wide)


@dataclass(frozen=True)
class _Widening:
    _machine: Thresholds
    _reorders: bool
    _takes_sums: bool
    _parts: bool = True  # loops into an interior and a border

    def graph(self, graph: Graph, facts: Facts) -> Graph:
        return over_loops(graph, facts, self._tried)

    def _tried(self, loop: ops.Loop, facts: Facts) -> Nodes | None:
        with contextlib.suppress(Unfit):
            return self._loop(loop, facts)
        return None

    def _loop(self, loop: ops.Loop, facts: Facts) -> Nodes:
        found, inner = analyse(loop, facts, self._reorders), facts.entering(loop, loop.body)
        sums = [k for k, fold in found.folds if fold == IN_ORDER]
        if found.obstacle or self._takes_sums != bool(sums) or may_hide_a_failure(loop.body):
            raise Unfit
        most, time = most_trips(loop, facts), self._time([loop], loop.inputs, facts)
        if sums:
            is_costly = found.expected >= FEWEST_TERMS and time > found.expected * COSTLY_TERM
            if not is_costly or any(
                _additions(loop.body, loop.body.params[1 + k]) > 1 for k in sums
            ):
                raise Unfit
            width = min(most, 128 * self._machine.strip_elements)
            apart = _rebuilt(loop, lambda x: _with_sums_apart(x, sums, width))
            own = [x for x in dict.fromkeys(loop.inputs) if x.op != "const"]
            inner = facts.passing(graph := Graph.closing(own, apart), own)
            return replace(self, _takes_sums=False).graph(graph, inner)(own)
        ways: list[Nodes] = []
        with contextlib.suppress(Unfit):
            width = self._width(loop, most, inner)
            ways.append(_rebuilt(loop, lambda x: _in_lanes(x, found, width, inner)))
        if self._parts and found.expected >= FEWEST_TERMS and (clips := clips_of(loop, inner)):
            halves = _rebuilt(loop, lambda x: parted(x, clips))
            ways.append(self._with_interior_widened(halves, loop, facts))

        def weighed(results: Nodes) -> float:
            made = (x for x in toposort(results, loop.inputs.__contains__) if x not in loop.inputs)
            is_flat = all(x.op != "loop" for x in made)
            return self._time(results, loop.inputs, facts) * (1 / GAIN if is_flat else GAIN)

        weight, best = min(
            ((weighed(way), way) for way in ways), key=lambda x: x[0], default=(0, ())
        )
        if not best or weight > time:
            raise Unfit
        return best

    def _with_interior_widened(self, halves: Nodes, whole: ops.Loop, facts: Facts) -> Nodes:
        given = whole.inputs
        loops = [
            x for x in toposort(halves, given.__contains__) if x.op == "loop" and x not in given
        ]
        if len(loops) != 2:
            return prim.results(whole)
        interior, border = (ops.narrowed(x, ops.Loop) for x in loops)
        trips = expected_trips(whole, facts)
        for each, share in (interior, INTERIOR), (border, 1 - INTERIOR):
            facts.expect(each.count, trips * share)
        with contextlib.suppress(Unfit):
            wide = replace(self, _parts=False)._loop(narrowed(interior, facts), facts)
            return rewrite(halves, known={x: x for x in given} | {interior: wide})
        return prim.results(whole)

    def _width(self, loop: ops.Loop, most: int, facts: Facts) -> int:
        body, strip = loop.body, self._machine.strip_elements
        varying = Dependence().nodes(body.outputs, body.params[: loop.carried.stop])
        own = [x for x in body.nodes() if x in varying]
        nodes = [*own, *(x for each in own for b in each.bodies for x in nested_nodes(b.outputs))]
        nodes += [x for x in body.nodes() if isinstance(x, ops.Inside)]
        made = (
            x for x in nodes if x.inputs and not (x.has_results or x.is_write or x.op == "result")
        )
        size = max((x.size for x in made if not x.is_view and x.op != "empty"), default=1)
        inner = [x for x in nodes if isinstance(x, ops.Loop)]
        if not inner:
            room = max(64 * strip, 4 * max(x.size for x in loop.inputs))
            used = size * min(_shares(nodes, facts).values(), default=1)
            width = most if most * size <= room else min(int(64 * strip / used), MOST_ROOM // size)
        elif any(x.predicate for x in inner):
            width = max(DIVERGING_LANES, strip // 64) // size
        else:  # in several strips, which threads can share
            width = min(strip // size, most if most < strip // 2 else max(most // 4, strip // 8))
        if tables := [
            x.size for each in inner for x in each.inputs[each.carried] if not _is_shared(x)
        ]:
            width = min(width, max(TABLES * strip // max(tables), VECTOR))
        is_wide = inner and size >= VECTOR  # already
        if (width := min(width, most)) < (VECTOR if is_wide else FEWEST_LANES):
            raise Unfit
        return most if width == most else _evenly(most, width, loop.count.op == "const")

    def _time(self, roots: Nodes, given: Nodes, facts: Facts) -> float:
        """Roughly in cycles."""
        nodes = [x for x in toposort(roots, given.__contains__) if x not in given]
        shares = _shares(nodes, facts)

        def share(x: Node) -> float:
            return min(shares.get(each.shape, 1) for each in (x, *x.inputs[:2]) if each.types)

        return sum(self._own_time(x, facts, share(x)) for x in nodes)

    def _own_time(self, node: Node, facts: Facts, share: float) -> float:
        if node.bodies:
            inner = [self._time(x.outputs, x.params, facts.entering(node, x)) for x in node.bodies]
            if not isinstance(node, ops.Loop):
                return 3 + sum(inner) / len(inner)
            stored = sum(
                x.size > 1 and not y.is_write and y.op != "result"
                for x, y in zip(node.types, node.body.outputs, strict=True)
            )
            each = max(1 + inner[0] + SWEEP * bool(stored), _latency(node))
            return 4 + expected_trips(node, facts) * each
        if not node.inputs or node.has_results or isinstance(node, ops.Result | ops.Inside):
            return 0
        lanes = self._machine.vector_bytes / max(node.dtype.itemsize, 4)
        if node.op in ELEMENTWISE:
            is_free = node.op == "where" and node.inputs[0].op == "inside"
            each = 1 / lanes * share if node.shape else 1
            return ELEMENTWISE[node.op].cost * node.size * each * (not is_free) / 2
        if isinstance(node, ops.Windowed | ops.Gather | ops.Scatter):
            size, time = _moving(node, lanes)
            return (size * time * share + SWEEP * node.is_write) if size > 1 else 1
        if node.op == "dot":
            return SWEEP + node.inputs[0].size * node.shape[-1] / lanes
        return 0 if node.is_view else SWEEP + node.inputs[0].size * share / lanes / 2


def _evenly(count: int, width: int, is_known: bool) -> int:
    """A width near this one. Full strips need no lengths, and an even number can be shared."""

    def use(n: int) -> float:
        strips, vectors = -(-count // n), -(-n // 8)
        is_full = is_known and not count % n
        return count / ((strips + strips % 2) * vectors * 8) * (1 if is_full else 0.8)

    step = max(width // 256, 1)
    return max(range(min(width + width // 2, count), width * 2 // 3, -step), key=use)


def _shares(nodes: Nodes, facts: Facts) -> dict[Shape, float]:
    """How much of the room in arrays of a shape is likely to be used."""
    shares: dict[Shape, float] = {}
    for x in nodes:
        lengths = regions.lengths_of(x) if isinstance(x, ops.Inside) else {}
        parts = (min(max(facts.form(n).typical, 4) / x.shape[k], 1) for k, n in lengths.items())
        shares |= {x.shape: min(shares.get(x.shape, 1), math.prod(parts))} if lengths else {}
    return shares


def _is_shared(array: Node) -> bool:
    return written_from(array).op == "param"


def _latency(loop: ops.Loop) -> float:
    """Of the longest chain from one iteration's carries to the next's."""

    def longest(body: Graph, given: dict[Node, float]) -> float:
        for node in body.nodes():
            if before := [given[x] for x in node.inputs if x in given]:
                own = ELEMENTWISE[node.op].cost if node.op in ELEMENTWISE else node.is_write
                own *= 4 if node.is_write or node.dtype.kind in "fc" else 1
                sides = node.bodies if isinstance(node, ops.Cond) else ()
                inner = (longest(x, dict.fromkeys(x.params, 0)) for x in sides)
                given[node] = max(before) + max(inner, default=own)
        return max((given.get(x, 0) for x in body.outputs), default=0)

    return longest(loop.body, dict.fromkeys(loop.body.params[loop.carried], 0))


def _moving(node: Node, lanes: float) -> tuple[int, float]:
    """How many elements it reads or writes, and the time for each."""
    irregular = (SCATTERED if node.is_write else GATHERED) * min(1, 16 / lanes)
    if (region := regions.region_of(node)) is None:
        return (node.inputs[1] if node.is_write else node).size, irregular
    region = region if node.is_write else region.composed()
    strides = [math.prod(region.array.shape[k + 1 :]) for k in range(len(region.lines))]
    moved = [
        (n, step)
        for n, step in zip(region.box, region.strides(strides), strict=True)
        if step and n > 1
    ]
    times = (min(step / min(n, lanes), irregular) for n, step in moved)
    return math.prod(n for n, _ in moved), min(times, default=1)


def _rebuilt(loop: ops.Loop, build: Callable[[ops.Loop], Nodes]) -> Nodes:
    """On stand-ins for its operands, so that simplifying the result leaves those alone."""
    operands = [x if x.op == "const" else prim.placeholder(x.type) for x in loop.inputs]
    graph = Graph.closing(
        [x for x in operands if x.op != "const"], build(loop.with_inputs(operands))
    )
    return prune_results(simplify(graph))([x for x in loop.inputs if x.op != "const"])


def _in_strips(loop: ops.Loop, width: int, strip: Strip) -> Nodes:
    count, carries, fixed = loop.parts(loop.inputs)
    total = int(prim.constant_value(count)) if count.op == "const" else None
    if total == width:
        return strip(ZERO, None, carries)
    number, *own = prim.fresh([count, *carries])
    first, full = regions.times(number, width), prim.constant(width, INDEX)
    is_full = total and not total % width
    outputs = strip(
        first, None if is_full else op("minimum", op("subtract", count, first), full), own
    )
    (body,), operands = closed([number, *own], [count, *fixed], [outputs])
    last = op("floor_divide", regions.plus(op("maximum", count, ZERO), -1), full)
    return prim.loop([regions.plus(last, 1), *carries, *operands], body)


def _in_lanes(loop: ops.Loop, found: Iterations, width: int, facts: Facts) -> Nodes:
    """Each lane starts a sum from nothing, and any other fold from its present value."""
    folds = {k: fold for k, fold in found.folds if fold != "token"}

    def strip(first: Node, length: Node | None, carries: Nodes) -> Nodes:
        lanes, given = Lanes(width, length, facts), [Value(x, Kind.SHARED) for x in carries]
        for k, fold in folds.items():
            given[k] = Value(_nothing(carries[k]) if fold == "add" else carries[k])
        fixed = map(Value, loop.inputs[loop.fixed])
        values = lanes.apply(
            with_checks_after(loop.body), [Value(first, Kind.STEPPING, 1), *given, *fixed]
        )
        return [
            op(folds[k], old, lanes.folded(folds[k], lanes.stack(new))) if k in folds else new.node
            for k, (old, new) in enumerate(zip(carries, values, strict=True))
        ]

    return _in_strips(loop, width, strip)


def _nothing(total: Node) -> Node:
    """What adds nothing, even to a minus zero."""
    return prim.constant(-total.dtype.type(0), total.dtype)


def _additions(body: Graph, total: Node) -> int:
    """How often a term may be added to it, on the path that does so most."""
    counts = {total: 0}
    for node in body.nodes():
        if not (before := [counts[x] for x in node.inputs if x in counts]):
            continue
        if isinstance(node, ops.Cond):
            params = [
                p for p, x in zip(node.if_true.params, node.inputs[1:], strict=True) if x in counts
            ]
            own = max(_additions(side, param) for side in node.bodies for param in params)
        else:
            own = 2 if node.bodies else node.op in ("add", "subtract")
        counts[node] = max(before) + own
    return max(counts.values())


def _with_sums_apart(loop: ops.Loop, sums: Sequence[int], width: int) -> Nodes:
    """A first loop, whose iterations are then independent, stores terms that a second adds up."""

    def term(terms: Node, k: Node) -> regions.Region:
        return regions.Region(terms, (regions.Line(k, ()),), (), {})

    def strip(first: Node, length: Node | None, carries: Nodes) -> Nodes:
        count = length or prim.constant(width, INDEX)
        rooms = {k: prim.empty(Type((width,), carries[k].dtype)) for k in sums}
        initial = [rooms.get(k, x) for k, x in enumerate(carries)]
        counter, *own = prim.fresh([count, *initial])
        given = [_nothing(x) if k in sums else x for k, x in enumerate(own)]
        made = loop.body([regions.added(first, counter), *given, *loop.inputs[loop.fixed]])
        outputs = [term(own[k], counter).write(x) if k in sums else x for k, x in enumerate(made)]
        (body,), operands = closed([counter, *own], [first, *loop.inputs[loop.fixed]], [outputs])
        results = prim.loop([count, *initial, *operands], body)
        operands = [count, *(carries[k] for k in sums), *(results[k] for k in sums)]
        adding = prim.function(
            operands,
            lambda xs: [
                op("add", x, term(y, xs[0]).read())
                for x, y in zip(xs[1:], xs[1 + len(sums) :], strict=False)
            ],
        )
        totals = dict(zip(sums, prim.loop(operands, adding), strict=True))
        return [totals.get(k, x) for k, x in enumerate(results)]

    return _in_strips(loop, width, strip)
