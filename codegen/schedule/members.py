"""Lowers a `members` node: a kernel in which each member runs a whole program by itself."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from codegen.graph import ops
from codegen.graph.attributes import Ensemble
from codegen.graph.node import BOOL, INDEX, Graph, Node, Type, nested_nodes
from codegen.graph.optimise import optimise
from codegen.graph.optimise.control import prune_results
from codegen.graph.optimise.scalars import TooLarge, scalarise
from codegen.graph.optimise.thresholds import Thresholds
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.expr import Expr
from codegen.schedule.member_code import MemberCode, Table
from codegen.schedule.program import (
    Assign,
    Block,
    Check,
    Combine,
    Loop,
    Members,
    Program,
    Reserve,
    failures_in,
)
from codegen.schedule.target import Target

PRIVATE_BYTES = 1 << 28  # for all the members that are under way at once

Schedule = Callable[[Graph, Target, Options], Program]


@dataclasses.dataclass(frozen=True)
class MemberCompiler:
    """Compiles each ensemble once, however often the program around it is lowered."""

    target: Target
    options: Options
    schedule: Schedule
    _known: dict[Ensemble, Graph | Program] = dataclasses.field(default_factory=dict)

    def _compiled(self, ensemble: Ensemble) -> Graph | Program:
        if ensemble not in self._known:
            alone = self.target.for_one_member()
            options = dataclasses.replace(self.options, donated=frozenset())
            try:
                if not options.enabled("lanes"):
                    raise TooLarge
                scalar = Thresholds(library_product=2**63, longest_run=2**62)
                graph = optimise(ensemble.body, options, scalar)
                self._known[ensemble] = prune_results(scalarise(graph, ensemble.mapped))
            except TooLarge:
                self._known[ensemble] = self.schedule(ensemble.body, alone, options)
        return self._known[ensemble]

    def lower(
        self,
        node: ops.Members,
        operands: Sequence[Buffer],
        results: Sequence[Buffer],
        buffers: Buffers,
    ) -> Block:
        ensemble = node.ensemble
        compiled, crew = self._compiled(ensemble), self.target.crew
        member, slot = buffers.new((), INDEX), buffers.new((), INDEX)
        private: list[Buffer] = []
        code: Block | Program
        if isinstance(compiled, Graph):
            made = (x for x in nested_nodes(compiled.outputs) if x.op in ("empty", "broadcast"))
            lanes, nbytes = crew.lanes, crew.lanes * sum(x.type.nbytes for x in made)
        else:
            code, lanes, nbytes = compiled, 1, crew.state_bytes(compiled)
        workers = min(crew.workers, -(-ensemble.count // lanes), PRIVATE_BYTES // (nbytes + 1) + 1)
        if isinstance(compiled, Graph):

            def new_table(type: Type) -> Table:
                """Where lanes are threads, their neighbouring elements move in one access."""
                private.append(buffers.new((workers * lanes * type.size,), type.dtype))
                own = ix.variable(slot, workers * lanes - 1)
                if self.target.has_thread_per_element:
                    return Table(private[-1], type, own, workers * lanes, is_own=True)
                return Table(private[-1], type, own.times(type.size), is_own=True)

            def row(buffer: Buffer, node: Node, is_mapped: bool, is_own: bool = False) -> Table:
                start = ix.variable(member, ensemble.count - 1).times(node.size * is_mapped)
                flat = buffers.new((math.prod(buffer.shape),), buffer.dtype)
                flat.overwrites = buffer
                return Table(flat, node.type, start, is_own=is_own)

            params = list(map(row, operands, compiled.params, ensemble.mapped))
            pairs = zip(results, compiled.outputs[1:], strict=True)
            homes = [None, *(row(buffer, x, True, is_own=True) for buffer, x in pairs)]
            code = MemberCode(buffers, new_table).run(compiled, params, homes)
        state = buffers.new((workers * crew.state_bytes(code),), np.dtype(np.uint8))
        kernel = Members(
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


def _rounds(kernel: Members, node: Node, buffers: Buffers) -> Block:
    """Runs the kernel until no worker is unfinished, and raises what any member failed with."""
    report, going, spent = (buffers.new((), dtype) for dtype in (INDEX, BOOL, INDEX))

    def applied(op: str, number: int, value: Expr | None = None) -> Expr:
        dtype = BOOL if op.endswith("equal") else INDEX
        return ex.apply(op, dtype, value or ex.load(report), ex.constant(number, INDEX))

    status = applied("right_shift", Members.STATUS_SHIFT)
    body = (
        kernel,
        Combine(report, "maximum", kernel.reports),
        Assign(going, applied("equal", Members.UNFINISHED, status)),
        Assign(spent, applied("bitwise_and", 2**Members.STATUS_SHIFT - 1)),
    )
    forever = ex.constant(np.iinfo(INDEX).max, INDEX)
    numbered = enumerate(failures_in(kernel.statements), Members.UNFINISHED + 1)
    return (
        Reserve((*kernel.results, *kernel.private, kernel.state, kernel.reports)),
        Assign(going, ex.TRUE),
        Assign(report, ex.constant(0, INDEX)),
        Loop(kernel.round, forever, ex.load(going), body, node.origin, spent),
        *(Check(applied("not_equal", number, status), failure) for number, failure in numbered),
    )
