"""Prints a Kernel as a C function that runs its chunks from `first` to `last`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from codegen.alignment import ALIGNMENT
from codegen.backends.cpu import loop_order
from codegen.backends.cpu.across import AcrossVectors
from codegen.backends.cpu.along import AlongVectors
from codegen.backends.cpu.nest import Nest, identity
from codegen.backends.cpu.printer import PERIODIC, CpuPrinter, is_far, math_name
from codegen.backends.cpu.products import ProductPrinter, suits_tiles
from codegen.emit import control, ordered, outline
from codegen.emit.interface import value_type
from codegen.emit.scalar import memory_type, scratch_offsets
from codegen.emit.text import Source
from codegen.graph.node import toposort
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Kernel, Ordered, Product, Sweep, Write


class Parameter(NamedTuple):
    type: str
    name: str
    carrier: str = "pointer"  # the member of `lt_argument` that holds it in a queue


def parameters(kernel: Kernel, profiling: bool) -> list[Parameter]:
    found = []
    for buffer, is_written in control.parameters(kernel):
        if buffer.shape:
            pointer = f"{memory_type(buffer.dtype)} *restrict"
            found.append(Parameter(pointer if is_written else f"const {pointer}", buffer.name))
        else:
            kind = value_type(buffer.dtype)
            found.append(Parameter(kind, buffer.name, f"as_{kind}"))
    if kernel.scratch:
        found.append(Parameter("char *restrict", "scratch"))
    if profiling:
        found += Parameter("State *", "state"), Parameter("const lt_member *", "member")
    return found


def print_task(out: Source, kernel: Kernel, name: str, profiling: bool) -> None:
    """The form in which a wavefront calls the kernel."""
    given = (f"given[{k}].{each.carrier}" for k, each in enumerate(parameters(kernel, profiling)))
    with out.block(f"static void {name}_task(const lt_argument *given, i64 chunk)"):
        chunks = out.size(kernel.chunks, kernel.rows)
        out.line(f"if (chunk < {chunks}) {name}({', '.join(given)}, chunk, chunk + 1);")
    out.line()


class KernelPrinter:
    def __init__(self, out: Source, kernel: Kernel, options: Options, is_inlined: bool) -> None:
        self._out, self._kernel, self._is_inlined = out, kernel, is_inlined
        self._vectorise = options.enabled("vectorise")
        self._printer = CpuPrinter(out, math_name, kernel)
        self._products: dict[int, ProductPrinter] = {}

    def print(self, name: str, profiling: bool, chunk: Callable[[], None] | None = None) -> None:
        out, kernel = self._out, self._kernel
        declared = ", ".join(f"{each.type} {each.name}" for each in parameters(kernel, profiling))
        for k, sweep in enumerate(kernel.sweeps):
            if self._vectorise and isinstance(sweep, Product) and suits_tiles(kernel, sweep):
                self._products[k] = ProductPrinter(out, kernel, sweep, f"{name}_product{k}")
                self._products[k].print_functions()
        for text in () if out.size.are_general else outline.details(kernel):
            out.line(f"// {text}")
        out.line("LT_INLINE" if self._is_inlined else "__attribute__((noinline)) static")
        with out.block(f"void {name}({declared}, i64 first, i64 last)"):
            if profiling:
                out.line("const i64 began = member->clock();")
            for buffer, offset in scratch_offsets(kernel, ALIGNMENT)[0].items():
                kind, at = memory_type(buffer.dtype), out.size(offset)
                out.line(f"{kind} *restrict {buffer.name} = ({kind} *)(scratch + {at});")
            chunks = "for (i64 chunk = first; chunk < last; chunk++)"
            with self._printer.function_body(), out.block(chunks):
                (chunk or self._chunk)()
            if profiling:
                out.line(f"if (!member->rank) state->{name}_time += member->clock() - began;")
        out.line()

    def _chunk(self) -> None:
        out, kernel = self._out, self._kernel
        rows, limit = out.size(kernel.rows), kernel.sweeps[0].limit(0)
        each, block, chunks = (out.size(n, kernel.rows) for n in (*kernel.partition, kernel.chunks))
        for write in kernel.partials:
            size = out.size(math.prod(write.buffer.shape[1:]))
            element = f"{write.buffer.slot.name}[chunk * {size} + k]"
            out.line(f"for (i64 k = 0; k < {size}; k++) {element} = {identity(write)};")
        if limit:  # the chunks share what there is
            out.line(f"const i64 rows = lt_clamp({limit.name}, {rows});")
            out.line(f"const i64 size = (rows + {chunks} - 1) / {chunks};")
            each, rows = "size", "rows"
        first, end, hi = f"chunk * {each}", f"chunk * {each} + {each}", f"lo + {block}"
        (chunk_rows, block_rows), is_any = kernel.partition, limit or out.size.varies(kernel.rows)
        if is_any or kernel.rows % chunk_rows:
            end = f"lt_smaller({end}, {rows})"
        if is_any or kernel.rows % block_rows or chunk_rows % block_rows:
            hi = f"lt_smaller({hi}, end)"
        out.line(f"const i64 end = {end};")
        with out.block(f"for (i64 lo = {first}; lo < end; lo += {block})"):
            out.line(f"const i64 hi = {hi};")
            for k, sweep in enumerate(kernel.sweeps):
                if k in self._products:
                    self._products[k].print_calls(self._printer)
                else:
                    self._sweep(sweep)

    def _sweep(self, sweep: Sweep) -> None:
        """Huge angles need a slow, scalar reduction, so a block is searched for them first."""
        angles = [x.inputs[0] for x in toposort(sweep.values) if x.op in PERIODIC]
        if isinstance(sweep, Ordered):
            with self._printer.block("for (i64 i0 = lo; i0 < hi; i0++)"):
                ordered.print_row(self._printer, sweep, "#pragma omp simd")
            return
        if not angles or not self._vectorise or any(ix.ENTRY in x.axes for x in angles):
            self._loops(sweep)
            return
        far = Buffer(-1, (), np.dtype("i4"))
        tests = (ex.apply("cast", far.dtype, is_far(angle)) for angle in angles)
        found = functools.reduce(functools.partial(ex.apply, "bitwise_or", far.dtype), tests)
        everywhere = frozenset(range(len(sweep.box)))
        search = Sweep(sweep.box, (Write(far, (), found, "maximum"),), everywhere, sweep.limits)
        with self._printer.block():
            self._out.line(f"i32 {far.name} = 0;")
            self._loops(search, near=True)
            self._loops(sweep, f"if (!{far.name})", near=True)
            self._loops(sweep, "else")

    def _loops(self, sweep: Sweep, condition: str = "", near: bool = False) -> None:
        printer = self._printer
        printer.math_name = functools.partial(math_name, near=near)
        nest = Nest(printer, self._kernel, loop_order.arrange(sweep, self._kernel))
        with printer.block(condition):
            printer.hoist(nest.sweep.values, ())
            if sweep.folded and nest.vector not in sweep.folded:
                AcrossVectors(nest).print()
            else:
                AlongVectors(nest).print(split=self._vectorise)
