"""Lowers a `members` node: a kernel in which each member runs a whole program by itself."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from codegen.graph import ops
from codegen.graph.attributes import Ensemble
from codegen.graph.node import BOOL, INDEX, Graph, Node
from codegen.graph.optimise import optimise
from codegen.graph.optimise.thresholds import Thresholds
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule.buffer import Arrays, Buffer, Buffers
from codegen.schedule.expr import Expr
from codegen.schedule.layout import new_stored
from codegen.schedule.lower import Context, lower
from codegen.schedule.target import Target
from codegen.schedule.unroll import Table, TooLarge, Unroller, needing_tables

PRIVATE_BYTES = 1 << 28  # for all the members that are under way at once
SCALAR = Thresholds(library_product=2**63, longest_run=2**62)


@dataclass(frozen=True)
class MemberCompiler:
    target: Target
    options: Options
    buffers: Buffers
    schedule: Callable[[Graph, Target, Options], pg.Program]
    _large: dict[Ensemble, pg.Program] = field(default_factory=dict)  # as parents are lowered again

    def lower(self, node: ops.Members, operands: Arrays, results: Arrays) -> pg.Block:
        ensemble, options = node.ensemble, replace(self.options, donated=frozenset())
        numbers = self.buffers.new((), INDEX), self.buffers.new((), INDEX)
        code: pg.Block | pg.Program | None = None
        if ensemble not in self._large and options.enabled("lanes"):
            with contextlib.suppress(TooLarge):
                code, workers, private = self._unrolled(ensemble, operands, results, *numbers)
        if code is None:
            if ensemble not in self._large:
                alone = self.target.for_one_member()
                self._large[ensemble] = self.schedule(ensemble.body, alone, options)
            code, private = self._large[ensemble], []
            workers = self._workers(ensemble.count, 1, self.target.crew.state_bytes(code))
        buffers, crew, (member, slot) = self.buffers, self.target.crew, numbers
        state = buffers.new((workers * crew.state_bytes(code),), np.dtype(np.uint8))
        kernel = pg.Members(
            sweeps=(),
            origins=(node.origin,),
            code=code,
            count=ensemble.count,
            workers=workers,
            budget=0 if self.options.stress else crew.budget,
            operands=tuple(operands),
            mapped=ensemble.mapped,
            results=tuple(results),
            private=tuple(private),
            state=state,
            reports=buffers.new((workers,), INDEX),
            member=member,
            slot=slot,
            round=buffers.new((), INDEX),
        )
        return _rounds(kernel, node, buffers)

    def _workers(self, count: int, lanes: int, nbytes: int) -> int:
        most = PRIVATE_BYTES // (lanes * nbytes + 1) + 1
        return min(self.target.crew.workers, -(-count // lanes), most)

    def _unrolled(
        self, ensemble: Ensemble, operands: Arrays, results: Arrays, member: Buffer, slot: Buffer
    ) -> tuple[pg.Block, int, list[Buffer]]:
        """It is first lowered like any program, but with a kernel for each operation."""
        buffers, lanes = self.buffers, self.target.crew.lanes
        graph = optimise(ensemble.body, self.options, SCALAR)
        apart = replace(self.options, disabled=frozenset(["inline", "fuse"]))
        places = [new_stored(param, buffers) for param in graph.params]
        context = Context(buffers, self.target, apart, self.lower)
        body, (_, *outputs) = lower(graph, places, (), context)
        params, private = [place.buffer for place in places], list[Buffer]()
        nbytes = sum(each.nbytes for each in needing_tables(body).difference(params))
        workers = self._workers(ensemble.count, lanes, nbytes)

        def new_table(array: Buffer) -> Table:
            """Where lanes are threads, their neighbouring elements move in one access."""
            private.append(buffers.new((workers * lanes * array.size,), array.dtype))
            own = ix.variable(slot, workers * lanes - 1)
            if self.target.has_thread_per_element:
                return Table(private[-1], own, workers * lanes)
            return Table(private[-1], own.times(array.size))

        def row(array: Buffer, stack: Buffer, is_mapped: bool = True) -> tuple[Buffer, Table]:
            flat = buffers.new((stack.size,), stack.dtype)
            flat.overwrites = stack
            start = ix.variable(member, ensemble.count - 1).times(array.size * is_mapped)
            return array, Table(flat, start)

        given = dict(map(row, params, operands, ensemble.mapped))
        homes = dict(map(row, outputs, results))
        return Unroller(buffers, new_table).run(body, given, homes), workers, private


def _rounds(kernel: pg.Members, node: Node, buffers: Buffers) -> pg.Block:
    """Runs the kernel until no worker is unfinished, and raises what any member failed with."""
    report, going, spent = (buffers.new((), dtype) for dtype in (INDEX, BOOL, INDEX))

    def applied(op: str, number: int, value: Expr | None = None) -> Expr:
        dtype = BOOL if op.endswith("equal") else INDEX
        return ex.apply(op, dtype, value or ex.load(report), ex.constant(number, INDEX))

    status = applied("right_shift", pg.Members.STATUS_SHIFT)
    body = (
        kernel,
        pg.Combine(report, "maximum", kernel.reports),
        pg.Assign(going, applied("equal", pg.Members.UNFINISHED, status)),
        pg.Assign(spent, applied("bitwise_and", 2**pg.Members.STATUS_SHIFT - 1)),
    )
    forever = ex.constant(np.iinfo(INDEX).max, INDEX)
    numbered = enumerate(pg.failures_in(kernel.statements), pg.Members.UNFINISHED + 1)
    return (
        pg.Reserve((*kernel.results, *kernel.private, kernel.state, kernel.reports)),
        pg.Assign(going, ex.TRUE),
        pg.Assign(report, ex.constant(0, INDEX)),
        pg.Loop(kernel.round, forever, ex.load(going), body, node.origin, spent),
        *(pg.Check(applied("not_equal", number, status), failure) for number, failure in numbered),
    )
