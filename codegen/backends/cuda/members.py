"""Prints a Program's kernels, among them ensembles: a member to each thread, or to each block."""

import math
from dataclasses import replace

from codegen.backends.cuda import kernels, unit
from codegen.backends.cuda.target import THREADS
from codegen.emit import control, members
from codegen.emit.interface import value_type
from codegen.emit.text import Source
from codegen.graph.node import INDEX
from codegen.options import Options
from codegen.schedule import program as pg
from codegen.schedule.liveness import live_at_pauses

STATEMENT_WORK = 4  # of one in every thread of a block


def print_kernels(
    out: Source, program: pg.Program, options: Options, is_alone: bool = False
) -> None:
    packs = options.enabled("vectorise") and not is_alone  # a member's rows may be misaligned
    for kernel in pg.kernels_in(program.body):
        if isinstance(kernel, pg.Members):
            _print_ensemble(out, kernel, program.passes[kernel], options)
        else:
            with kernels.function(out, kernel, program.passes[kernel]):
                kernels.print_chunks(out, kernel, packs, is_alone)


class _OneBlock(unit.WholeProgram):
    leader = "threadIdx.x == 0"
    team_size = "1"

    def leave(self) -> None:
        self.out.line("__syncthreads();")


def _print_ensemble(out: Source, kernel: pg.Members, name: str, options: Options) -> None:
    if isinstance(kernel.code, pg.Program):
        program = replace(kernel.code, prefix=f"{name}_")
        fields = [*map(control.declaration, members.Nested(program).fields)]
        control.declare_state(out, fields, program.prefix)
        print_kernels(out, program, options, is_alone=True)
        parameters = f"{name}_State *state, i64 given_fuel, char *scratch"
        with out.block(f"LT_INLINE void {name}_run({parameters})"):
            _OneBlock(out, program, kernels.math_name).body()
        out.line()
    count = out.size(kernel.workers, math.inf)
    workers = f"for (i32 chunk = blockIdx.x; chunk < {count}; chunk += gridDim.x)"
    with kernels.function(out, kernel, name), out.block(workers):
        if isinstance(kernel.code, pg.Program):
            _print_block(out, kernel, name, members.Nested(kernel.code))
        else:
            _ThreadPrinter(out, kernel).print()
        out.line(f"if (thread == 0) {kernel.reports.slot.name}[chunk] = report;")


def _print_block(out: Source, kernel: pg.Members, name: str, nested: members.Nested) -> None:
    with nested.each_member(out, kernel, name):
        out.line("__syncthreads();  // the last member's state may still be being read")
        with out.block("if (is_new && thread == 0)"):
            nested.start(out, kernel)
        out.line("__syncthreads();")
        out.line(f"{name}_run(own, fuel, {'scratch' if kernels.scratch_bytes(kernel) else 0});")
        out.line("__syncthreads();")
        with out.block("if (!own->resume)"):
            nested.hand_in(out, kernel, "thread", str(THREADS))
    out.line("__syncthreads();")
    out.line("if (thread == 0) *(i64 *)memory = number;")
    out.line(f"const i64 report = {members.REPORT};")


class _ThreadPrinter:
    """A thread that runs out of fuel saves what is live, and takes it up in the next round."""

    def __init__(self, out: Source, kernel: pg.Members) -> None:
        self._out, self._kernel, self._printer = (
            out,
            kernel,
            kernels.DevicePrinter(out, kernels.math_name),
        )
        self._stride = out.size(kernel.workers * THREADS)
        self._failures = pg.failures_in(kernel.statements)
        own, live = (kernel.member, kernel.slot), live_at_pauses(kernel.statements).items()
        self._live = {loop: [each for each in saved if each not in own] for loop, saved in live}
        self._numbers = {loop: number for number, loop in enumerate(self._live, 1)}

    def _cells(self, loop: pg.Loop) -> list[tuple[str, str]]:
        return [
            (each.name, f"*({value_type(each.dtype)} *)&saved[(i64){k} * {self._stride}]")
            for k, each in enumerate(self._live[loop], 2)
        ]

    def print(self) -> None:
        out, kernel, member = self._out, self._kernel, self._kernel.member.name
        for each in control.all_scalars(kernel.statements):
            if each not in (kernel.member, kernel.slot):
                out.line(f"{control.declaration(each)};")
        out.line(f"const i64 {kernel.slot.name} = chunk * {THREADS} + thread;")
        out.line(f"i64 *saved = (i64 *){kernel.state.name} + {kernel.slot.name};")
        out.line(f"i64 {member} = {kernel.round.name} ? saved[0] : {kernel.slot.name};")
        out.line(f"i32 resume = {kernel.round.name} ? saved[{self._stride}] : 0;")
        out.line(f"i32 budget = {kernel.budget}, fuel = budget, status = 0;")
        for loop, number in self._numbers.items():
            with out.block(f"if (resume == {number})"):
                for name, cell in self._cells(loop):
                    out.line(f"{name} = {cell};")
                out.line(f"goto resume{number};")
        count = out.size(kernel.count)
        with out.block(f"for (; {member} < {count}; {member} += {self._stride})"):
            self._block(kernel.statements)
        out.line("resume = 0;")
        out.line("leave:")
        out.line(f"saved[0] = {member}, saved[{self._stride}] = resume;")
        out.line(f"const i64 report = {kernels.fold_call('maximum', INDEX, members.REPORT)};")

    def _block(self, statements: pg.Block) -> None:
        out, printer = self._out, self._printer
        for each in statements:
            if isinstance(each, pg.Loop):
                self._loop(each)
            elif isinstance(each, pg.If):
                with out.block(f"if ({printer.inline(each.condition)})"):
                    self._block(each.then)
                with out.block("else"):
                    self._block(each.otherwise)
            elif isinstance(each, pg.Assign):
                out.line(f"{each.scalar.name} = {printer.inline(each.value)};")
            elif isinstance(each, pg.Put):
                element = printer.element(each.buffer, each.index)
                out.line(f"{element} = {printer.inline(each.value)};")
            elif isinstance(each, pg.Check):
                status = pg.Members.UNFINISHED + 1 + self._failures.index(each.failure)
                out.line(f"if (!({printer.inline(each.ok)})) {{ status = {status}; goto leave; }}")

    def _loop(self, loop: pg.Loop) -> None:
        out, number, counter = self._out, self._numbers.get(loop), loop.counter.name
        count, going = map(self._printer.inline, (loop.count, loop.going))
        out.line(f"{counter} = 0;")
        label = f"resume{number}: " if number else ""
        with out.block(f"{label}while ({counter} < ({count}) && ({going}))"):
            self._block(loop.body)
            out.line(f"{counter}++;")
            if number:
                work = STATEMENT_WORK * (1 + len([*pg.walk(loop.body)]))
                with out.block(f"if ((fuel -= {work}) < 0)"):
                    for name, cell in self._cells(loop):
                        out.line(f"{cell} = {name};")
                    out.line(f"resume = {number}, status = {pg.Members.UNFINISHED};")
                    out.line("goto leave;")
