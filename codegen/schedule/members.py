"""Lowers a `members` node: a kernel in which each member runs a whole program by itself."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from codegen.graph import ops
from codegen.graph.attributes import Ensemble, Iterations
from codegen.graph.node import BOOL, INDEX, Graph, Node
from codegen.graph.optimise import optimise
from codegen.graph.optimise.thresholds import Thresholds
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule import sharing, traffic
from codegen.schedule.buffer import Arrays, Buffer, Buffers
from codegen.schedule.expr import Expr
from codegen.schedule.layout import Stored, new_stored
from codegen.schedule.lower import Context, lower
from codegen.schedule.target import Target
from codegen.schedule.unroll import Table, TooLarge, Unroller, needing_tables

Orders = Sequence[Sequence[int]]

PRIVATE_BYTES = 1 << 28  # for all the members that are under way at once
SCALAR = Thresholds(library_product=2**63, longest_run=2**62)


@dataclass(frozen=True)
class MemberCompiler:
    target: Target
    options: Options
    buffers: Buffers
    schedule: Callable[[Graph, Target, Options, Orders], pg.Program]
    # As parents are lowered again.
    _large: dict[Hashable, pg.Program] = field(default_factory=dict)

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
                self._large[ensemble] = self.schedule(
                    optimise(ensemble.body, options, alone), alone, options, ()
                )
            code, private = self._large[ensemble], []
            workers = self._workers(ensemble.count, 1, self.target.crew.state_bytes(code))
        kernel = self._kernel(node, code, ensemble.count, workers, numbers)
        own = replace(
            kernel,
            operands=tuple(operands),
            mapped=ensemble.mapped,
            results=tuple(results),
            private=tuple(private),
        )
        return _rounds(own, node, self.buffers)

    def share(self, node: ops.Loop, loop: pg.Loop, places: Sequence[Stored]) -> pg.Block | None:
        """Deals a loop's iterations to the workers, if they are independent and that pays."""
        found, buffers, least = node.iterations, self.buffers, 4 * self.target.barrier_work
        workers = self.target.crew.workers
        if not (found and least and workers > 1) or found.obstacle or found.expected < 2:
            return None
        work = traffic.total_work((loop,))
        if work < least or (
            found.expected < 4 * workers
            and work > found.expected * least
            and found.expected % workers
        ):
            return None
        orders = ((), *(place.order for place in places))
        if (key := (node, orders)) not in self._large:
            options = replace(self.options, donated=frozenset(2 + k for k in found.shared))
            graph = sharing.worker_graph(node, workers)
            self._large[key] = self.schedule(graph, self.target.for_one_member(), options, orders)
        code, carries = self._large[key], [place.buffer for place in places[node.carried]]
        pairs = [(code.arguments[2 + k], code.results[k]) for k in found.shared]
        if not sharing.writes_only_parts(code, pairs):
            return None
        code = replace(code, results=tuple(code.results[k] for k, _ in found.folds))
        given = [place.buffer for place in places]
        cells = [x if x.shape else buffers.new((1,), x.dtype) for x in given]
        partials = [buffers.new((workers,), carries[k].dtype) for k, _ in found.folds]
        kernel = replace(
            self._kernel(node, code, workers, workers, [buffers.new((), INDEX)] * 2),
            operands=tuple(cells),
            mapped=(False,) * len(cells),
            results=tuple(partials),
            shared=tuple(carries[k] for k in found.shared),
            dealt_work=work,
        )
        block = [
            pg.Put(x, (ix.ZERO,), ex.load(y))
            for x, y in zip(cells, given, strict=True)
            if x is not y
        ]
        folding: list[pg.Statement] = []
        for (k, fold), each in zip(found.folds, partials, strict=True):
            total, fold = buffers.new((), each.dtype), "minimum" if fold == "token" else fold
            value = ex.apply(fold, each.dtype, ex.load(carries[k]), ex.load(total))
            folding += pg.Combine(total, fold, each), pg.Assign(carries[k], value)
        return (*block, *_rounds(kernel, node, buffers), *folding)

    def _kernel(
        self, node: Node, code: pg.Block | pg.Program, count: int, workers: int, numbers: Arrays
    ) -> pg.Members:
        buffers, crew, (member, slot) = self.buffers, self.target.crew, numbers
        state = buffers.new((workers * crew.state_bytes(code),), np.dtype(np.uint8))
        return pg.Members(
            sweeps=(),
            origins=(node.origin,),
            code=code,
            count=count,
            workers=workers,
            budget=0 if self.options.stress else crew.budget,
            state=state,
            reports=buffers.new((workers,), INDEX),
            member=member,
            slot=slot,
            round=buffers.new((), INDEX),
        )

    def _workers(self, count: int, lanes: int, nbytes: int) -> int:
        most = PRIVATE_BYTES // (lanes * nbytes + 1) + 1
        return min(self.target.crew.workers, -(-count // lanes), most)

    def _unrolled(
        self, ensemble: Ensemble, operands: Arrays, results: Arrays, member: Buffer, slot: Buffer
    ) -> tuple[pg.Block, int, list[Buffer]]:
        """It is first lowered like any program, but with a kernel for each operation."""
        buffers, lanes = self.buffers, self.target.crew.lanes
        graph = optimise(ensemble.body, self.options, SCALAR)
        apart = replace(self.options, disabled=frozenset(["inline", "fuse", "limits"]))
        places = [new_stored(param, buffers) for param in graph.params]
        context = Context(
            buffers, alone := self.target.for_one_member(), apart, replace(self, target=alone)
        )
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
        pg.Loop(
            kernel.round,
            forever,
            ex.load(going),
            body,
            node.origin,
            Iterations(1) if kernel.dealt_work else None,
            spent=spent,
        ),
        *(pg.Check(applied("not_equal", number, status), failure) for number, failure in numbered),
    )
