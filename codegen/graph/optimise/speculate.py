"""Lets a stencil run ahead of its stopping test, so that it can be tiled in time.

A block of steps only notes each row's part of every reduction. The tests are then made in order. If
one ends the loop, the block is run again from its start, as far as that step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from codegen.graph import ops, regions
from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.node import INDEX, Graph, Node, Nodes, inheriting, rewrite, toposort
from codegen.graph.optimise.lockstep import closed
from codegen.graph.optimise.thresholds import Thresholds
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO, Line, Region
from codegen.graph.resolve import replaced

CAUTION = 4  # a block is this much shorter than the loop so far, which bounds what is wasted


class _Parts(NamedTuple):
    """Carries are given by position. A scalar may be both early and late."""

    early: list[int]
    late: list[int]
    reductions: list[ops.Reduce]
    rows: list[Node]  # each one's terms, as a matrix


def run_ahead(graph: Graph, machine: Thresholds) -> Graph:
    def in_blocks(loop: ops.Loop) -> Nodes | None:
        test = loop.predicate
        is_tested = test and test.outputs[0] in test.params[loop.carried]
        parts = _parts(loop, machine) if is_tested else None
        with inheriting(loop.origin):
            return _Blocks(loop, parts, machine.steps_ahead).results() if parts else None

    return replaced(graph, ["loop"], in_blocks, "members") if machine.steps_ahead else graph


def _reads_nearby(node: Node) -> bool:
    if isinstance(node, ops.Update):
        return all(x.op == "const" for x in node.starts) and node.steps[0] == 1
    if isinstance(node, ops.Slice):
        return node.steps[0] == 1 and node.size > 1
    return isinstance(node, ops.Pointwise) or node.op in ("param", "concat", "reshape")


def _by_rows(terms: Node, shortest: int) -> Node | None:
    """In the rows that it had before any flattening."""
    shapes = (x.shape for x in toposort([terms])[::-1] if x.size == terms.size and x.shape[1:])
    shape = next(shapes, (1,))
    width = math.prod(shape[1:])
    return prim.reshape(terms, (shape[0], width)) if min(shape[0], width) >= shortest else None


def _parts(loop: ops.Loop, machine: Thresholds) -> _Parts | None:
    body, (_, carries, _) = loop.body, loop.parts(loop.body.params)
    fields = [x for x in carries if len(x.shape) > 1 and x.type.nbytes > machine.cached_state_bytes]
    is_short = (
        loop.count.op == "const" and prim.constant_value(loop.count) < 2 * machine.steps_ahead
    )
    if is_short or not fields or body.contains("effect", "call", "loop"):
        return None
    varying = Dependence().nodes(body.outputs, fields)
    folds = [x for x in body.nodes() if isinstance(x, ops.Reduce) and x.source in varying]
    reductions = [x for x in folds if x.source.size > 1]
    rows = [x for each in reductions if (x := _by_rows(each.source, machine.strip_elements // 4))]
    if not rows or len(rows) < len(reductions) or any(x.shape for x in reductions):
        return None
    early, found = list[int](), [carries.index(x) for x in fields]
    while found != early:
        early = sorted(found)
        ahead = toposort([*fields, *rows, *(body.outputs[k] for k in early)])
        found = [k for k, x in enumerate(carries) if x in ahead]
    if any(x.is_ordered or x.has_results or (x in varying and not _reads_nearby(x)) for x in ahead):
        return None
    late = [k for k, x in enumerate(carries) if k not in early or not x.shape]
    behind = toposort([body.outputs[k] for k in late], reductions.__contains__)
    if any(carries[k] in behind for k in early if k not in late):
        return None
    return _Parts(early, late, reductions, rows)


def _number(n: int) -> Node:
    return prim.constant(n, INDEX)


class _Blocks:
    def __init__(self, loop: ops.Loop, parts: _Parts, steps: int) -> None:
        assert loop.predicate
        self._loop, self._parts, self._steps = loop, parts, steps
        self._fixed = loop.inputs[loop.fixed]
        (going,) = loop.predicate.outputs
        self._going = parts.late.index(ops.narrowed(going, ops.Param).position - 1)

    def results(self) -> Nodes:
        """The first steps are tested as they go, since many a loop ends that soon."""
        loop, (early, late, *_) = self._loop, self._parts
        done = op("minimum", loop.count, _number(self._steps))
        first = prim.results(loop.with_inputs([done, *loop.inputs[1:]]))
        end = op("where", first[late[self._going]], loop.count, done)
        initial = [op("less", done, end), done, end, *(first[k] for k in (*early, *late))]
        params = prim.fresh([ZERO, *initial])
        outputs = self._block(params[2], params[3], params[4:][: len(early)], params[-len(late) :])
        bodies, operands = closed(params, self._fixed, [outputs, params[1:2]])
        last = prim.loop([_number(prim.UNBOUNDED), *initial, *operands], *bodies)
        found = dict(zip((*early, *late), last[3:], strict=True))
        return [found[k] for k in range(len(first))]

    def _block(self, done: Node, end: Node, early: Nodes, late: Nodes) -> Nodes:
        length = op("floor_divide", done, _number(CAUTION))
        length = op("minimum", prim.clamp(length, 2, self._steps), op("subtract", end, done))
        ahead, totals = self._ahead(done, length, early)
        *tested, taken = self._tests(done, length, late, totals)
        is_ending = op("bitwise_and", late[self._going], op("invert", tested[self._going]))
        is_too_far = op("bitwise_and", is_ending, op("less", taken, length))
        end = op("where", is_ending, op("add", done, taken), end)
        done = op("where", is_too_far, done, op("add", done, length))
        # Unlike a branch, a loop that is not entered copies nothing.
        operands = [prim.cast(is_too_far, INDEX), *ahead, *early]
        kept = prim.loop(operands, prim.function(operands, lambda xs: xs[1 + len(early) :]))
        return [op("less", done, end), done, end, *kept, *tested]

    def _step(self, number: Node, positions: Sequence[int], carries: Nodes) -> dict[Node, Node]:
        """What the body's parameters stand for."""
        counter, own, fixed = self._loop.parts(self._loop.body.params)
        given = counter, *(own[k] for k in positions), *fixed
        return dict(zip(given, (number, *carries, *self._fixed), strict=True))

    def _ahead(self, done: Node, length: Node, early: Nodes) -> tuple[Nodes, Nodes]:
        """The early carries after a block, and each reduction's value in each of its steps."""
        positions, _, reductions, rows = self._parts
        folds, outputs = [x.fold for x in reductions], self._loop.body.outputs
        notes = [prim.full((x.shape[0], self._steps), 0, x.dtype) for x in rows]
        counter, *own = prim.fresh([ZERO, *early, *notes])
        known = self._step(regions.added(done, counter), positions, own[: len(early)])
        made = list(rewrite([*(outputs[k] for k in positions), *rows], known=known))
        for k, fold in enumerate(folds, len(early)):
            shape = own[k].shape
            part = prim.broadcast(
                prim.reshape(prim.reduce(fold, made[k], [1]), (shape[0], 1)), shape
            )
            is_now = op("equal", prim.positions(shape, 1), prim.broadcast(counter, shape))
            made[k] = op("where", is_now, part, own[k])
        (body,), operands = closed([counter, *own], [done, *self._fixed], [made])
        last = prim.loop([length, *early, *notes, *operands], body)
        pairs = zip(folds, last[len(early) :], strict=True)
        return last[: len(early)], [prim.reduce(fold, x, [0]) for fold, x in pairs]

    def _tests(self, done: Node, length: Node, late: Nodes, totals: Nodes) -> Nodes:
        """The late carries after as many steps as the loop takes of a block, and that number."""
        positions, outputs = self._parts.late, self._loop.body.outputs
        counter, *own, taken = params = prim.fresh([ZERO, *late, ZERO])
        known = self._step(regions.added(done, counter), positions, own)
        for reduction, total in zip(self._parts.reductions, totals, strict=True):
            known[reduction] = Region(total, (Line(counter, ()),), (), {}).read()
        made = [*rewrite([outputs[k] for k in positions], known=known), regions.plus(taken, 1)]
        outer = [done, *totals, *self._fixed]
        bodies, operands = closed(params, outer, [made, [own[self._going]]])
        return prim.loop([length, *late, ZERO, *operands], *bodies)
