"""Prints a Program as one C translation unit, whose entry point is `lt_run`."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from importlib import resources

import numpy as np

from codegen.backends.cpu import loop_order
from codegen.backends.cpu.across import AcrossVectors
from codegen.backends.cpu.along import AlongVectors
from codegen.backends.cpu.nest import Nest, identity
from codegen.backends.cpu.printer import CpuPrinter
from codegen.emit import control, outline, scalar
from codegen.emit.scalar import Printer, literal, memory_type, value_type
from codegen.emit.text import Library, Source
from codegen.graph import primitives as prim
from codegen.graph.node import DType, toposort
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import traffic
from codegen.schedule.buffer import Buffer
from codegen.schedule.memory import ALIGNMENT
from codegen.schedule.program import (
    Barrier,
    Call,
    Combine,
    Kernel,
    Program,
    Sweep,
    Wavefront,
    Write,
    walk,
)

PRELUDE = f"""{scalar.TYPES}#define bool _Bool
#define LT_INLINE static inline __attribute__((always_inline))
#define LT_INF_f32 __builtin_inff()
#define LT_INF_f64 __builtin_inf()
#define LT_NAN_f32 __builtin_nanf("")
#define LT_NAN_f64 __builtin_nan("")
#if defined __FMA__ || defined __ARM_FEATURE_FMA || defined __FP_FAST_FMA
#define LT_HAS_FMA 1
#else
#define LT_HAS_FMA 0
#endif
#ifdef __clang__  // which would otherwise unroll a short loop before its vectoriser sees it
#define LT_SIMD _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define LT_SIMD _Pragma("omp simd")
#endif

"""

TURNING_BYTES = 1 << 16  # a kernel that moves less than this leaves all of it in L1 anyway


@functools.cache
def library(name: str) -> Library:
    return Library(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _math(name: str, dtype: DType, near: bool = False) -> str:
    ours = f"lt_{name}{'_near' * (near and name in ('sin', 'cos'))}_{value_type(dtype)}"
    return (
        ours
        if ours in library("elementary.h")
        else f"__builtin_{name}{'f' * (dtype.itemsize == 4)}"
    )


@dataclass(frozen=True)
class Unit:
    source: str
    cells: int  # of the state: the header, the slots, the scratch, the BLAS table, the timers
    scratch_bytes: int  # for each member
    products: tuple[DType, ...]  # the BLAS table


def emit(program: Program, options: Options, profiling: bool = False) -> Unit:
    out = Source()
    main = _Main(out, program, profiling)
    fields = [*map(control.declaration, program.slots), "char *scratch"]
    fields += [f"void *gemm_{dtype}" for dtype in main.products]
    fields += [
        f"i64 {name}_{what}"
        for name in program.passes.values()
        for what in ("calls", "time")
        if profiling
    ]
    cells = control.declare_state(out, [*fields, *map(control.declaration, main.kept)])
    queued = [k for front in main.fronts for k in walk(front.body) if isinstance(k, Kernel)]
    for kernel, name in program.passes.items():
        if isinstance(kernel, Kernel):
            _KernelPrinter(out, kernel, name, options, profiling).print(kernel in queued)
    with out.block("void lt_run(State *state, lt_member *member)"):
        main.body()

    body = str(out)
    body = scalar.helpers_for(body, _math) + body
    limits = ""
    if queued:
        most = max(len(_parameters(kernel, profiling)) for kernel in queued)
        depth = max(front.depth for front in main.fronts)
        limits = f"enum {{ LT_ARGUMENTS = {most}, LT_DEPTH = {depth} }};\n\n"
    headers = "".join(library(name).needed_by(body) for name in ("team.h", "elementary.h"))
    return Unit(PRELUDE + limits + headers + body, cells, main.scratch_bytes, main.products)


def _parameters(kernel: Kernel, profiling: bool) -> list[tuple[str, str, str]]:
    """For each: its type, its name, and the member of `lt_argument` that carries it."""
    found = [
        (f"{'const ' * (not is_written)}{memory_type(b.dtype)} *restrict", b.name, "pointer")
        if b.shape
        else (value_type(b.dtype), b.name, f"as_{value_type(b.dtype)}")
        for b, is_written in control.parameters(kernel)
    ]
    found += [("char *restrict", "scratch", "pointer")] * bool(kernel.scratch)
    return (
        found
        + [("State *", "state", "pointer"), ("const lt_member *", "member", "pointer")] * profiling
    )


class _KernelPrinter:
    def __init__(
        self, out: Source, kernel: Kernel, name: str, options: Options, profiling: bool
    ) -> None:
        self._out, self._kernel, self._name, self._profiling = out, kernel, name, profiling
        self._vectorise = options.enabled("vectorise")
        self._printer = CpuPrinter(out, _math, kernel)

    def print(self, is_queued: bool) -> None:
        out, kernel, name = self._out, self._kernel, self._name
        parameters = _parameters(kernel, self._profiling)
        declared = ", ".join(f"{kind} {each}" for kind, each, _ in parameters)
        for sweep in kernel.sweeps:
            out.line(f"// {outline.sweep_summary(sweep)}")
        out.line("__attribute__((noinline))")
        with out.block(f"static void {name}({declared}, i64 first, i64 last)"):
            if self._profiling:
                out.line("const i64 began = member->clock();")
            for buffer, offset in scalar.scratch_offsets(kernel, ALIGNMENT)[0].items():
                kind = memory_type(buffer.dtype)
                out.line(f"{kind} *restrict {buffer.name} = ({kind} *)(scratch + {offset});")
            self._chunks()
            if self._profiling:
                out.line(f"if (!member->rank) state->{name}_time += member->clock() - began;")
        out.line()
        if is_queued:
            unpacked = ", ".join(
                f"given[{k}].{member}" for k, (_, _, member) in enumerate(parameters)
            )
            with out.block(f"static void {name}_task(const lt_argument *given, i64 chunk)"):
                out.line(f"if (chunk < {kernel.chunks}) {name}({unpacked}, chunk, chunk + 1);")
            out.line()

    def _chunks(self) -> None:
        out, kernel = self._out, self._kernel
        (chunk_rows, block_rows), rows = kernel.partition, kernel.rows
        end, hi = f"chunk * {chunk_rows} + {chunk_rows}", f"lo + {block_rows}"
        is_ragged = rows % block_rows or chunk_rows % block_rows
        with out.block("for (i64 chunk = first; chunk < last; chunk++)"):
            for write in kernel.partials:
                size = math.prod(write.buffer.shape[1:])
                element = f"{write.buffer.slot.name}[chunk * {size} + k]"
                out.line(f"for (i64 k = 0; k < {size}; k++) {element} = {identity(write)};")
            out.line(
                f"const i64 end = {f'lt_smaller({end}, {rows})' if rows % chunk_rows else end};"
            )
            with out.block(f"for (i64 lo = chunk * {chunk_rows}; lo < end; lo += {block_rows})"):
                out.line(f"const i64 hi = {f'lt_smaller({hi}, end)' if is_ragged else hi};")
                for sweep in kernel.sweeps:
                    self._sweep(sweep)

    def _print(self, sweep: Sweep, header: str = "", near: bool = False) -> None:
        printer = self._printer
        printer.math_name = functools.partial(_math, near=near)
        nest = Nest(printer, self._kernel, loop_order.arrange(sweep, self._kernel))
        with printer.block(header):
            printer.hoist(nest.sweep.values, ())
            if sweep.folded and nest.vector not in sweep.folded:
                AcrossVectors(nest).print()
            else:
                AlongVectors(nest).print(split=self._vectorise)

    def _sweep(self, sweep: Sweep) -> None:
        """Huge angles need a slow reduction, so a block is searched for them first."""
        angles = [x.inputs[0] for x in toposort(sweep.values) if x.op in ("sin", "cos") and x.axes]
        if not angles or not self._vectorise:
            self._print(sweep)
            return
        tests = []
        for angle in angles:
            limit = ex.constant(2.0 ** (20 if angle.dtype.itemsize == 4 else 40), angle.dtype)
            test = ex.apply(
                "greater", np.dtype(bool), ex.apply("absolute", angle.dtype, angle), limit
            )
            tests.append(ex.apply("cast", np.dtype("i4"), test))
        far = Buffer(-1, (), np.dtype("i4"))
        found = functools.reduce(functools.partial(ex.apply, "bitwise_or", far.dtype), tests)
        search = Sweep(
            sweep.box, (Write(far, (), found, "maximum"),), frozenset(range(len(sweep.box)))
        )
        with self._printer.block():
            self._out.line(f"i32 {far.name} = 0;")
            self._print(search, near=True)
            self._print(sweep, f"if (!{far.name})", near=True)
            self._print(sweep, "else")


class _Main(control.Resumable):
    leader = "!member->rank"
    barrier_work = 200
    other_pause = " || member->must_pause"

    def __init__(self, out: Source, program: Program, profiling: bool) -> None:
        super().__init__(out, program, _math)
        self._profiling = profiling
        self._front: Wavefront | None = None
        self.fronts = [each for each in walk(program.body) if isinstance(each, Wavefront)]
        kernels = [each for each in program.passes if isinstance(each, Kernel)]
        self.scratch_bytes = max(
            (scalar.scratch_offsets(kernel, ALIGNMENT)[1] for kernel in kernels), default=0
        )
        # A small kernel between two large ones must not undo their turn.
        largest = max(map(traffic.pass_bytes, kernels), default=0)
        self._turning_bytes = max(TURNING_BYTES, largest // 8)
        calls = (each for each in program.passes if isinstance(each, Call))
        self.products = tuple(dict.fromkeys(call.product.dtype for call in calls))

    def body(self) -> None:
        if self.scratch_bytes:
            self.out.line(
                f"char *scratch = state->scratch + (i64)member->rank * {self.scratch_bytes};"
            )
        if self.fronts:
            self.out.line("lt_queue queue;")
            self.out.line("queue.count = 0;")
        super().body()

    def leave(self) -> None:
        if self.fronts:
            self.out.line("lt_flush(&queue, member);")
        self.out.line("lt_barrier(member);")

    def team_statement(self, statement: Kernel | Call | Barrier | Wavefront) -> None:
        out = self.out
        if isinstance(statement, Barrier):
            if self.program.team > 1:
                out.line("lt_barrier(member);")
        elif isinstance(statement, Wavefront):
            self._front = statement
            self.block(statement.body)
            self._front = None
            out.line("lt_flush(&queue, member);")
        else:
            name = self.program.passes[statement]
            if self._profiling:
                out.line(f"if ({self.leader}) state->{name}_calls++;")
            if isinstance(statement, Call):
                self._call(statement, name)
            else:
                self._kernel(statement, name)

    def _kernel(self, kernel: Kernel, name: str) -> None:
        out, front, parameters = self.out, self._front, _parameters(kernel, self._profiling)
        if front is None:
            self._share(kernel, f"{name}({', '.join(each for _, each, _ in parameters)}")
            return
        chunks = max(each.chunks for each in walk(front.body) if isinstance(each, Kernel))
        packed = ", ".join(
            f"{{.{member} = {'(void *)' * (member == 'pointer')}{each}}}"
            for _, each, member in parameters
        )
        out.line(f"queue.chunks = {chunks}, queue.periodic = {int(front.periodic)};")
        out.line(f"queue.tasks[queue.count++] = (lt_task){{{name}_task, {{{packed}}}}};")
        out.line(f"if (queue.count == {front.depth}) lt_flush(&queue, member);")

    def _share(self, kernel: Kernel, call: str) -> None:
        """Finishes `call` with this member's chunks."""
        nbytes, chunks = traffic.pass_bytes(kernel), kernel.chunks
        if nbytes < self._turning_bytes or chunks <= self.program.team:
            self.out.line(f"{call}, lt_strip(member, {chunks}, 0), lt_strip(member, {chunks}, 1));")
            return
        step = max(chunks // (32 * self.program.team), 1)
        self.out.line(f"for (lt_cursor at = lt_turn(member, {chunks}, {step}); lt_advance(&at);)")
        self.out.line(f"    {call}, at.first, at.last);")

    def _call(self, call: Call, name: str) -> None:
        p, real = call.product, prim.real_dtype(call.product.dtype)
        sizes = real.itemsize, p.dtype.itemsize // real.itemsize, p.batch, p.m, p.n, p.k
        arrays = (buffer.slot.name for buffer in (*call.operands, call.result))
        arguments = map(str, (*sizes, int(p.transpose_a), int(p.transpose_b), *arrays))
        with self.out.block(f"if ({self.leader})"):
            if self._profiling:
                self.out.line(f"state->{name}_time -= member->clock();")
            self.out.line(f"lt_gemm(state->gemm_{p.dtype}, {', '.join(arguments)});")
            if self._profiling:
                self.out.line(f"state->{name}_time += member->clock();")

    def combine(self, statement: Combine) -> None:
        result, fold, partials = statement
        if partials.shape == (1,):
            self.out.line(f"{result.name} = {partials.slot.name}[0];")
            return
        dtype = np.dtype("f8") if fold == "add" and result.dtype.kind == "f" else result.dtype
        step = Printer(self.out, _math).operation(fold, dtype, "total", f"{partials.slot.name}[k]")
        with self.out.block():
            self.out.line(
                f"{value_type(dtype)} total = {literal(prim.identity(fold, dtype), dtype)};"
            )
            self.out.line(f"for (i32 k = 0; k < {partials.shape[0]}; k++) total = {step};")
            self.out.line(f"{result.name} = total;")
