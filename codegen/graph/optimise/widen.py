"""Turns loops of independent iterations into array code, where a model says that it is faster.

That vectorises an innermost loop, and interchanges any other with the loops inside it. Where the
arrays would not stay in cache, it is done a strip at a time, which tiles the nest.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from codegen.graph import ops, regions
from codegen.graph import primitives as prim
from codegen.graph.attributes import Iterations
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import (
    INDEX,
    Graph,
    Node,
    Nodes,
    map_bodies,
    nested_nodes,
    rewrite,
    toposort,
)
from codegen.graph.optimise.affine import Facts
from codegen.graph.optimise.independence import IN_ORDER, analyse, expected_trips, most_trips
from codegen.graph.optimise.lockstep import Kind, Lanes, Unfit, Value, closed
from codegen.graph.optimise.simplify import simplify
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO

FEWEST_LANES = 4
DIVERGING_LANES = 32  # which all wait for the slowest
GAIN = 1.2  # that is worth a larger program, unless no loop is left and so the result fuses
SWEEP = 12  # cycles to start one and to end it
GATHERED, SCATTERED = 1.5, 2.5  # cycles for an element that has a cache line to itself


def widen(graph: Graph, machine: Thresholds, reorders: bool) -> Graph:
    """A sum that must stay in order comes last, as a loop around it would do better."""
    for takes_sums in (False, True) if machine.vector_bytes else ():
        graph = _Widening(machine, reorders, takes_sums).graph(graph, Facts())
    return graph


class _Widening:
    def __init__(self, machine: Thresholds, reorders: bool, takes_sums: bool) -> None:
        self._machine, self._reorders, self._takes_sums = machine, reorders, takes_sums

    def graph(self, graph: Graph, facts: Facts) -> Graph:
        def rule(node: Node, inputs: list[Node]) -> Node | Nodes:
            given = node.with_inputs(inputs)
            node = map_bodies(node, inputs, lambda x: self.graph(x, facts.entering(given, x)))
            with contextlib.suppress(Unfit):
                return self._loop(node, facts) if isinstance(node, ops.Loop) else node
            return node

        return (
            Graph(graph.params, rewrite(graph.outputs, rule)) if graph.contains("loop") else graph
        )

    def _loop(self, loop: ops.Loop, facts: Facts) -> Nodes:
        found = analyse(loop, facts, self._reorders)
        if found.obstacle or self._takes_sums != (IN_ORDER in dict(found.folds).values()):
            raise Unfit
        width = self._width(loop, most_trips(loop, facts))
        inner = facts.entering(loop, loop.body)
        operands = [x if x.op == "const" else prim.placeholder(x.type) for x in loop.inputs]
        made = _in_strips(loop.with_inputs(operands), found, width, inner)
        own = [x for x in operands if x.op != "const"]
        results = simplify(Graph.closing(own, made))([x for x in loop.inputs if x.op != "const"])
        before, after = (self._time(x, loop.inputs, facts) for x in ([loop], results))
        is_flat = all(
            x.op != "loop"
            for x in toposort(results, loop.inputs.__contains__)
            if x not in loop.inputs
        )
        if after * (1 / GAIN if is_flat else GAIN) > before:
            raise Unfit
        return results

    def _width(self, loop: ops.Loop, most: int) -> int:
        nodes, strip = list(nested_nodes(loop.body.outputs)), self._machine.strip_elements
        made = (
            x for x in nodes if x.inputs and not (x.has_results or x.is_write or x.op == "result")
        )
        size = max((x.size for x in made if x.op == "dynamic_slice" or not x.is_view), default=1)
        inner = [x for x in nodes if isinstance(x, ops.Loop)]
        if not inner:
            room = max(64 * strip, 4 * max(x.size for x in loop.inputs))
            width = most if most * size <= room else 64 * strip // size
        elif any(x.predicate for x in inner):
            width = max(DIVERGING_LANES, strip // 64) // size
        else:  # in several strips, which threads can share
            width = min(strip // size, most if most < strip // 2 else max(most // 4, strip // 8))
        if (width := min(width, most)) < FEWEST_LANES:
            raise Unfit
        strips = -(-most // width)
        even = -(-most // (strips + strips % 2 * (1 < strips < 16)))
        return most if strips == 1 else even if most % even == 0 else -(-even // 8) * 8

    def _time(self, roots: Nodes, given: Nodes, facts: Facts) -> float:
        """Roughly in cycles."""
        nodes = [x for x in toposort(roots, given.__contains__) if x not in given]
        limited = (regions.lengths_of(x) for x in nodes if isinstance(x, ops.Inside))
        lengths = {n for each in limited for n in each.values()}
        is_varying = any(facts.form(n).bounds.low < 1 and not _is_remainder(n) for n in lengths)
        return sum(self._own_time(x, facts, 0.5 if is_varying else 1) for x in nodes)

    def _own_time(self, node: Node, facts: Facts, share: float) -> float:
        if node.bodies:
            inner = [self._time(x.outputs, x.params, facts.entering(node, x)) for x in node.bodies]
            if not isinstance(node, ops.Loop):
                return 3 + sum(inner) / len(inner)
            stored = sum(
                x.size > 1 and not y.is_write and y.op != "result"
                for x, y in zip(node.types, node.body.outputs, strict=True)
            )
            return 4 + expected_trips(node, facts) * (1 + inner[0] + SWEEP * bool(stored))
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


def _is_remainder(length: Node) -> bool:
    """Of a strip, which is mostly full."""
    return length.op == "param"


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


def _in_strips(loop: ops.Loop, found: Iterations, width: int, facts: Facts) -> Nodes:
    count, carries, fixed = loop.parts(loop.inputs)
    total = int(prim.constant_value(count)) if count.op == "const" else None
    if total == width:
        return _strip(loop, found, Lanes(width, None, facts), ZERO, carries)
    number, *own = prim.fresh([count, *carries])
    first, full = regions.times(number, width), prim.constant(width, INDEX)
    length = (
        None if total and not total % width else op("minimum", op("subtract", count, first), full)
    )
    outputs = _strip(loop, found, Lanes(width, length, facts), first, own)
    (body,), operands = closed([number, *own], [count, *fixed], [outputs])
    last = op("floor_divide", regions.plus(op("maximum", count, ZERO), -1), full)
    return prim.loop([regions.plus(last, 1), *carries, *operands], body)


def _strip(loop: ops.Loop, found: Iterations, lanes: Lanes, first: Node, carries: Nodes) -> Nodes:
    """Each lane starts a sum from nothing, and any other fold from its present value."""
    folds = {k: fold for k, fold in found.folds if fold != "token"}
    given = [Value(x, Kind.SHARED) for x in carries]
    for k, fold in folds.items():
        nothing = (
            prim.constant(-carries[k].dtype.type(0), carries[k].dtype) if "add" in fold else None
        )
        given[k] = Value(nothing or carries[k])
    counter, fixed = Value(first, Kind.STEPPING, 1), map(Value, loop.inputs[loop.fixed])
    values = lanes.apply(loop.body, [counter, *given, *fixed])
    results = [x.node for x in values]
    ordered = [k for k, fold in folds.items() if fold == IN_ORDER]
    for k in folds.keys() - ordered:
        results[k] = op(folds[k], carries[k], lanes.folded(folds[k], lanes.stack(values[k])))
    if not all(_adds_once(loop.body, loop.body.params[1 + k]) for k in ordered):
        raise Unfit
    if ordered:
        sums = _summed(
            lanes, [carries[k] for k in ordered], [lanes.kept(values[k]) for k in ordered]
        )
        for k, total in zip(ordered, sums, strict=True):
            results[k] = total
    return results


def _adds_once(body: Graph, total: Node) -> bool:
    chain, additions = {total}, 0
    for node in body.nodes():
        if not chain.isdisjoint(node.inputs):
            chain.add(node)
            additions += 2 if node.bodies else node.op != "where"
    return additions == 1


def _summed(lanes: Lanes, totals: Sequence[Node], terms: Sequence[Node]) -> Nodes:
    def body(params: list[Node]) -> Nodes:
        counter, pairs = params[0], zip(params[1:], params[1 + len(totals) :], strict=False)
        line = (regions.Line(counter, ()),)
        return [op("add", total, regions.Region(x, line, (), {}).read()) for total, x in pairs]

    operands = [lanes.length or prim.constant(lanes.count, INDEX), *totals, *terms]
    return prim.loop(operands, prim.function(operands, body))
