"""Decides who runs a loop: the whole team in step, one member alone, or each member its own share
of the iterations.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Graph, Node, Nodes
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import ZERO, plus, times
from codegen.schedule import program as pg
from codegen.schedule import traffic
from codegen.schedule.buffer import Buffer

TURNS = 16  # runs of iterations for each worker, so that a triangle is shared out evenly


def _is_small(kernel: pg.Kernel, loop: pg.Loop, barrier_work: int) -> bool:
    """A line of run-time length is taken for one iteration's part of its capacity."""
    is_line = all(sweep.limits and len(sweep.box) == 1 for sweep in kernel.sweeps)
    return kernel.work / (max(traffic.trips(loop), 1) if is_line else 1) < barrier_work


def with_lone_loops(block: pg.Block, barrier_work: int) -> pg.Block:
    """Marks the nests in which nothing is worth a barrier."""

    def is_small(loop: pg.Loop) -> bool:
        inside = list(pg.walk(loop.body))
        if any(isinstance(each, pg.Members) or pg.runs_on_host(each) for each in inside):
            return False
        return all(map(fits, loop.body, [loop] * len(loop.body)))

    def fits(statement: pg.Statement, loop: pg.Loop) -> bool:
        if isinstance(statement, pg.Kernel):
            return _is_small(statement, loop, barrier_work)
        if isinstance(statement, pg.Call):
            return statement.work < barrier_work
        around = statement if isinstance(statement, pg.Loop) else loop
        return all(fits(each, around) for inner in pg.blocks(statement) for each in inner)

    def visit(statement: pg.Statement) -> pg.Statement:
        if isinstance(statement, pg.Loop) and is_small(statement):
            stores = any(isinstance(each, pg.Put | pg.Shared) for each in pg.walk(statement.body))
            return replace(statement, is_alone=stores)
        return pg.map_blocks(statement, lambda inner: tuple(map(visit, inner)))

    return tuple(map(visit, block)) if barrier_work else block


def worker_graph(loop: ops.Loop, workers: int) -> Graph:
    """From a worker's number and the loop's operands to a token and its last carries.

    Sums start from zero. Runs of iterations are dealt in turn, whichever threads turn up.
    """
    assert loop.iterations
    worker, *operands = params = prim.fresh([loop.count, *loop.inputs])
    count, carries, fixed = loop.parts(operands)
    sums = {k for k, fold in loop.iterations.folds if fold == "add"}
    carries = [prim.constant(0, x.dtype) if k in sums else x for k, x in enumerate(carries)]

    def divided(total: Node, size: Node) -> Node:
        return plus(op("floor_divide", plus(op("maximum", total, ZERO), -1), size), 1)

    size = op("maximum", divided(count, prim.constant(workers * TURNS, INDEX)), plus(ZERO, 1))
    first, step = op("multiply", worker, size), times(size, workers)

    def repeated(count: Node, carries: Nodes, others: Nodes, body: Body) -> Nodes:
        operands = [count, *carries, *others]
        end = 1 + len(carries)
        return prim.loop(
            operands, prim.function(operands, lambda xs: body(xs[0], xs[1:end], xs[end:]))
        )

    def iteration(k: Node, carries: Nodes, others: Nodes) -> Nodes:
        return loop.body([op("add", others[0], k), *carries, *others[1:]])

    def turn(k: Node, carries: Nodes, others: Nodes) -> Nodes:
        count, size, first, step, *fixed = others
        start = op("add", first, op("multiply", k, step))
        length = op("minimum", size, op("subtract", count, start))
        return repeated(length, carries, [start, *fixed], iteration)

    turns = divided(op("subtract", count, first), step)
    finals = repeated(turns, carries, [count, size, first, step, *fixed], turn)
    return Graph.closing(params, [prim.constant(True, BOOL), *finals])


Body = Callable[[Node, Nodes, Nodes], Nodes]


def writes_only_parts(program: pg.Program, pairs: Sequence[tuple[Buffer, Buffer]]) -> bool:
    """Whether each result is made in its argument, with no store but those that the graph has."""
    shared = {argument for argument, _ in pairs}
    for each in pg.walk(program.body):
        is_partial = isinstance(each, pg.Put) or (isinstance(each, pg.Kernel) and each.is_patch)
        if not (is_partial or pg.blocks(each) or shared.isdisjoint(pg.slot_accesses([each])[1])):
            return False
    return all(result.slot is argument for argument, result in pairs)
