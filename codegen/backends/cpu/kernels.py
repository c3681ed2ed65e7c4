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
from codegen.backends.cpu.printer import APART, CpuPrinter, is_far, math_name, uncertain_angles
from codegen.backends.cpu.products import ProductPrinter, suits_tiles
from codegen.emit import control, ordered, outline
from codegen.emit.interface import value_type
from codegen.emit.scalar import memory_type, scratch_offsets
from codegen.emit.text import Source
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Kernel, Ordered, Product, Sweep, Write

MOST_SWEEPS = 8  # in one function, as a C compiler's time grows faster than the length of one


class Parameter(NamedTuple):
    type: str
    name: str
    carrier: str = "pointer"  # the member of `lt_argument` that holds it in a queue


def _parameter(buffer: Buffer, is_written: bool) -> Parameter:
    if buffer.shape:
        pointer = f"{memory_type(buffer.dtype)} *restrict"
        return Parameter(pointer if is_written else f"const {pointer}", buffer.name)
    kind = value_type(buffer.dtype)
    return Parameter(kind, buffer.name, f"as_{kind}")


def parameters(kernel: Kernel, profiling: bool) -> list[Parameter]:
    found = [_parameter(*each) for each in control.parameters(kernel)]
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
        self._calls: dict[int, str] = {}  # of the sweeps that are functions

    def print(self, name: str, profiling: bool, chunk: Callable[[], None] | None = None) -> None:
        out, kernel = self._out, self._kernel
        declared = ", ".join(f"{each.type} {each.name}" for each in parameters(kernel, profiling))
        for k, sweep in enumerate(kernel.sweeps):
            if self._vectorise and isinstance(sweep, Product) and suits_tiles(kernel, sweep):
                self._products[k] = ProductPrinter(out, kernel, sweep, f"{name}_product{k}")
                self._products[k].print_functions()
            elif len(kernel.sweeps) > MOST_SWEEPS and not self._is_inlined:
                self._calls[k] = self._as_function(sweep, f"{name}_sweep{k}")
        for text in () if out.size.are_general else outline.details(kernel):
            out.line(f"// {text}")
        header = f"void {name}({declared}, i64 first, i64 last)"
        inlined, apart = out.block(f"LT_INLINE {header}"), out.function(name, f"{APART} {header}")
        with inlined if self._is_inlined else apart:
            if profiling:
                out.line("const i64 began = member->clock();")
            for buffer, offset in scratch_offsets(kernel, ALIGNMENT)[0].items():
                kind, at = memory_type(buffer.dtype), out.size(offset)
                out.line(f"{kind} *restrict {buffer.name} = ({kind} *)(scratch + {at});")
            chunks = "for (i64 chunk = first; chunk < last; chunk++)"
            with self._printer.function_body(), out.block(chunks):
                (chunk or self._chunk)()
            if profiling:
                timer = "first < last" if kernel.chunks == 1 else "!member->rank"
                out.line(f"if ({timer}) state->{name}_time += member->clock() - began;")

    def _as_function(self, sweep: Sweep, name: str) -> str:
        """Prints it, and gives the call."""
        written = [write.buffer.slot for write in sweep.writes]
        used = dict.fromkeys([*(each.payload.slot for each in sweep.loads), *written])
        own = [_parameter(buffer, buffer in written) for buffer in used]
        own += [Parameter("i64", each) for each in ("chunk", "lo", "hi")]
        header = f"{APART} void {name}({', '.join(f'{x.type} {x.name}' for x in own)})"
        outer, self._printer = self._printer, CpuPrinter(self._out, math_name, self._kernel)
        with self._out.function(name, header), self._printer.function_body():
            self._sweep(sweep)
        self._printer = outer
        return f"{name}({', '.join(each.name for each in own)});"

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
                elif k in self._calls:
                    out.line(self._calls[k])
                else:
                    self._sweep(sweep)

    def _sweep(self, sweep: Sweep) -> None:
        """Huge angles need a slow, scalar reduction, so a block is searched for them first."""
        angles = uncertain_angles(sweep.values)
        if isinstance(sweep, Ordered):
            self._printer.math_name = math_name
            with self._printer.block("for (i64 i0 = lo; i0 < hi; i0++)"):
                ordered.print_row(self._printer, sweep, "#pragma omp simd")
            return
        if not angles or not self._vectorise or any(ix.ENTRY in x.axes for x in angles):
            self._loops(sweep, near=not angles)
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
            # One element of a row is read within the loop over that row, not by every block:
            # in a wavefront, another thread may still be writing it.
            fixed = (x.payload for x in nest.sweep.loads if x.index and not x.axes)
            if 0 not in nest.outer or all(x.shape[:1] != sweep.box[:1] for x in fixed):
                printer.hoist(nest.sweep.values, ())
            if sweep.folded and nest.vector not in sweep.folded:
                AcrossVectors(nest).print()
            else:
                AlongVectors(nest).print(split=self._vectorise)
