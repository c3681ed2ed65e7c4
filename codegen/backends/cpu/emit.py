"""Prints a Program as one C translation unit, whose entry point is `lt_run`."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from codegen.alignment import ALIGNMENT
from codegen.backends.cpu import kernels, lanes
from codegen.backends.cpu.launch import Unit
from codegen.backends.cpu.native import PRELUDE
from codegen.backends.cpu.printer import math_name
from codegen.emit import control, interface, members, scalar
from codegen.emit.text import Source, header
from codegen.options import Options
from codegen.schedule import program as pg
from codegen.schedule import traffic
from codegen.schedule.wavefront import MAX_DEPTH

PARTS = """#ifndef LT_PARTS  // that are compiled at once, of which this is LT_PART
#define LT_PARTS 1
#define LT_PART 0
#endif
#define LT_IN(part) ((part) % LT_PARTS == LT_PART)
#define LT_HIDDEN __attribute__((visibility("hidden")))

"""
PART_BYTES = 12_000  # of source, which take longer to compile than a compiler takes to start
MAX_PARTS = 12

TINY_WORK = 200
TURNING_BYTES = 1 << 15  # a kernel that moves less than this leaves all of it in L1 anyway


def emit(program: pg.Program, options: Options, profiling: bool = False) -> Unit:
    out = Source(options.largest_fixed)
    main = _Main(out, program, profiling)
    fields = [*map(control.declaration, program.slots), "char *scratch"]
    fields += [f"lt_routine {program.passes[call]}" for call in program.native_calls]
    for name in program.passes.values() if profiling else ():
        fields += f"i64 {name}_calls", f"i64 {name}_time"
    cells = control.declare_state(out, [*fields, *map(control.declaration, main.kept)])
    queued = pg.kernels_in(main.fronts)
    _print_kernels(out, program, options, profiling)
    for kernel in queued:
        kernels.print_task(out, kernel, program.passes[kernel], profiling)
    with out.function("lt_run", "void lt_run(State *state, lt_member *member)"):
        main.body()

    body, table = str(out), out.size.definition()
    if (parts := min(len(body) // PART_BYTES, MAX_PARTS)) > 1:
        body, table = out.in_parts(MAX_PARTS), PARTS + out.size.definition(condition="LT_IN(0)")
    body = scalar.helpers_for(body, math_name) + body
    limits = ""
    if queued:
        most = max(len(kernels.parameters(kernel, profiling)) for kernel in queued)
        depth = MAX_DEPTH if out.size.are_general else max(each.depth for each in main.fronts)
        limits = f"enum {{ LT_ARGUMENTS = {most}, LT_DEPTH = {depth} }};\n\n"
    headers = (header(__package__, name).needed_by(body) for name in ("team.h", "elementary.h"))
    source = "".join([PRELUDE, limits, *headers, table, body])
    return Unit(
        source, cells + len(program.native_calls), main.scratch_bytes, bytes(out.size.table), parts
    )


def _print_kernels(out: Source, program: pg.Program, options: Options, profiling: bool) -> None:
    # In an innermost loop that does little, a call costs as much as the kernel.
    innermost = (x for x in pg.loops_in(program.body) if not pg.loops_in(x.body))
    bodies = (pg.kernels_in(loop.body) for loop in innermost)
    tiny = {x for each in bodies if len(each) <= 6 for x in each if x.sweeps and x.work < TINY_WORK}
    tiny = {x for x in tiny if not any(out.size.varies(n) for each in x.sweeps for n in each.box)}
    for kernel in pg.kernels_in(program.body):
        name = program.passes[kernel]
        chunk: Callable[[], None] | None = None
        if isinstance(kernel, pg.Members):
            if isinstance(kernel.code, pg.Program):
                _print_nested(out, replace(kernel.code, prefix=f"{name}_"), options)
                chunk = functools.partial(_print_worker, out, kernel, kernel.code, name)
            else:
                printer = lanes.LanePrinter(out, kernel, name)
                printer.print_runs()
                chunk = printer.print_worker
        kernels.KernelPrinter(out, kernel, options, kernel in tiny).print(name, profiling, chunk)


def _print_nested(out: Source, program: pg.Program, options: Options) -> None:
    fields = [*map(control.declaration, members.Nested(program).fields), "char *scratch"]
    control.declare_state(out, fields, program.prefix)
    _print_kernels(out, program, options, profiling=False)
    name = program.prefix
    with out.function(
        f"{name}run", f"static void {name}run({name}State *state, lt_member *member)"
    ):
        _Main(out, program, profiling=False).body()


def _print_worker(out: Source, kernel: pg.Members, program: pg.Program, name: str) -> None:
    nested = members.Nested(program)
    with nested.each_member(out, kernel, name):
        with out.block("if (is_new)"):
            nested.start(out, kernel)
            out.line(f"own->scratch = memory + {out.size(nested.nbytes)};")
        out.line("own->fuel = fuel;")
        out.line(f"{name}_run(own, &(lt_member){{0, 1}});")
        with out.block("if (!own->resume)"):
            nested.hand_in(out, kernel, "0", "1")
    out.line("*(i64 *)memory = number;")
    out.line(f"{kernel.reports.slot.name}[chunk] = {members.REPORT};")


def _scratch_bytes(program: pg.Program) -> int:
    sizes = (scalar.scratch_offsets(kernel, ALIGNMENT)[1] for kernel in pg.kernels_in(program.body))
    return max(sizes, default=0)


def worker_bytes(code: pg.Block | pg.Program) -> int:
    if isinstance(code, pg.Program):
        return members.Nested(code).nbytes + _scratch_bytes(code)
    return lanes.state_bytes(code)


class _Main(control.Resumable):
    barrier_work = 200

    def __init__(self, out: Source, program: pg.Program, profiling: bool) -> None:
        super().__init__(out, program, math_name)
        self._is_team = program.team > 1 or (out.size.are_general and not program.prefix)
        self._profiling, self.team_size = profiling, "member->size" if self._is_team else "1"
        self.leader = "!member->rank" if self._is_team else "1"
        self.other_pause = " || member->must_pause" * self._is_team
        self._front: pg.Wavefront | None = None
        self.fronts = [each for each in pg.walk(program.body) if isinstance(each, pg.Wavefront)]
        lone = [each for each in pg.loops_in(program.body) if each.is_alone and self._is_team]
        self._nests: dict[pg.Loop | pg.Call, pg.Loop] = {
            x: each for each in lone for x in pg.loops_in([each])
        }
        every = pg.kernels_in(program.body)
        self.scratch_bytes = _scratch_bytes(program)
        # A small kernel between two large ones must not undo their turn.
        largest = max(map(traffic.pass_bytes, every), default=0)
        self._turning_bytes = max(TURNING_BYTES, largest // 8)

    def body(self) -> None:
        if self.scratch_bytes:
            offset = f"(i64)member->rank * {self.out.size(self.scratch_bytes)}"
            self.out.line(f"char *scratch = state->scratch + {offset};")
        if self.fronts:
            self.out.line("lt_queue queue;")
            self.out.line("queue.count = 0;")
        super().body()

    def on_resuming(self, pause: pg.Loop | pg.Call) -> str:
        wait = self.pauses[self._nests[pause]] if pause in self._nests else None
        return f"lt_barrier(member); if (member->rank) goto wait{wait}; " if wait else ""

    def loop(self, loop: pg.Loop) -> None:
        """The leader runs a nest of small work alone, and then hands out its variables."""
        if self._nests.get(loop) is not loop:
            super().loop(loop)
            return
        out, number, (_, written) = self.out, self.pauses[loop], pg.slot_accesses([loop])
        changed = written.intersection([*self.kept, *self.program.memory.rotation])
        names = [*interface.WORDS, *(each.name for each in sorted(changed))]
        out.line(f"lt_barrier(member); if (member->rank) goto wait{number};")
        outer, self.exit, self.leader = (self.exit, self.leader), f"done{number}", "1"
        super().loop(loop)
        self.exit, self.leader = outer
        out.line(f"done{number}: {' '.join(f'state->{x} = {x};' for x in names)}")
        out.line(f"wait{number}: lt_barrier(member);")
        out.line(" ".join(f"{x} = state->{x};" for x in names))
        out.line("if (status || resume) goto leave;")

    def leave(self) -> None:
        if self.fronts:
            self.out.line("lt_flush(&queue, member);")
        self.out.line("lt_barrier(member);")

    def team_statement(self, statement: pg.Shared) -> None:
        out = self.out
        if isinstance(statement, pg.Barrier):
            if self._is_team and self.exit == "leave":
                out.line("lt_barrier(member);")
        elif isinstance(statement, pg.Wavefront):
            self._front = statement
            self.block(statement.body)
            self._front = None
            out.line("lt_flush(&queue, member);")
        else:
            name = self.program.passes[statement]
            if self._profiling:
                out.line(f"if ({self.leader}) state->{name}_calls++;")
            if isinstance(statement, pg.Call):
                self._call(statement, name)
            elif self._front:
                self._queue(statement, name, self._front)
            else:
                self._share(statement, name)

    def _queue(self, kernel: pg.Kernel, name: str, front: pg.Wavefront) -> None:
        most = max(each.chunks for each in pg.kernels_in(front.body))
        chunks, depth = (self.out.size(n, math.inf) for n in (most, front.depth))
        packed = ", ".join(
            f"{{.{carrier} = {'(void *)' if carrier == 'pointer' else ''}{value}}}"
            for _, value, carrier in kernels.parameters(kernel, self._profiling)
        )
        self.out.line(f"queue.chunks = {chunks}, queue.periodic = {int(front.periodic)};")
        self.out.line(f"queue.tasks[queue.count++] = (lt_task){{{name}_task, {{{packed}}}}};")
        self.out.line(f"if (queue.count == {depth}) lt_flush(&queue, member);")

    def _share(self, kernel: pg.Kernel, name: str) -> None:
        """Calls the kernel on this member's chunks."""
        arguments = (each.name for each in kernels.parameters(kernel, self._profiling))
        call = f"{name}({', '.join(arguments)}"
        nbytes, chunks, size = traffic.pass_bytes(kernel), kernel.chunks, self.out.size
        for sweep in (each for each in kernel.sweeps if each.limits):
            lengths = (f"lt_clamp({n.name}, {size(sweep.box[k])})" for k, n in sweep.limits)
            each = sweep.work / math.prod(sweep.box[k] / 2 for k, _ in sweep.limits)
            self.out.line(
                f"fuel -= {' * '.join(lengths)} * {self.amount(math.ceil(4 * each))} / 4;"
            )
        count, team = size(chunks, kernel.rows), self.program.team
        is_small = nbytes < self._turning_bytes and not size.varies(kernel.rows)
        are_few = chunks <= team and not size.varies(kernel.rows)
        if isinstance(kernel, pg.Members):
            count, is_small = size(chunks, math.inf), True
        if self.exit != "leave" or (not self._is_team and (is_small or are_few)):
            self.out.line(f"{call}, 0, {count});")
            return
        if is_small or are_few:
            self.out.line(f"{call}, lt_strip(member, {count}, 0), lt_strip(member, {count}, 1));")
            return
        step = size(max(chunks // (32 * team), 1), kernel.rows)
        self.out.line(f"for (lt_cursor at = lt_turn(member, {count}, {step}); lt_advance(&at);)")
        self.out.line(f"    {call}, at.first, at.last);")

    def _call(self, call: pg.Call, name: str) -> None:
        arrays = ", ".join(buffer.slot.name for buffer in (*call.arrays, *call.workspace))
        member = "member" if self.exit == "leave" else "&(lt_member){0, 1}"
        if self._profiling:
            self.out.line(f"if ({self.leader}) state->{name}_time -= member->clock();")
        self.out.line(f"// {call.what.routine.name}")
        self.out.line(f"state->{name}.run(state->{name}.plan, (void *[]){{{arrays}}}, {member});")
        if self._profiling:
            self.out.line(f"lt_barrier({member});")
            self.out.line(f"if ({self.leader}) state->{name}_time += member->clock();")

    def combine(self, statement: pg.Combine) -> None:
        is_sum = statement.fold == "add" and statement.scalar.dtype.kind == "f"
        dtype = np.dtype("f8") if is_sum else statement.scalar.dtype
        self.fold_partials(statement, dtype, "0", "k++", "total")
