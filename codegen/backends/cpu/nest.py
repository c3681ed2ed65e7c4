"""The loops of one sweep over the rows `lo` to `hi`, in the forms that C compilers vectorise.

A reduction keeps an array of accumulators, one for each lane, so its order is ours and not the
compiler's. `along.py` and `across.py` put these pieces together.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from codegen.backends.cpu.loop_order import Loops, streams
from codegen.backends.cpu.machine import LINE_BYTES, own_cache_bytes
from codegen.backends.cpu.printer import CpuPrinter
from codegen.emit import scalar
from codegen.emit.interface import value_type
from codegen.graph.node import DType, toposort
from codegen.schedule import expr as ex
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.program import Kernel, Sweep, Write

ACCUMULATOR_BYTES = 256  # four vectors, to hide the latency of an addition


class Span(NamedTuple):
    """A loop's bounds in C, and its length if that is known."""

    start: str
    stop: str
    length: int | None = None


class Strip(NamedTuple):
    first: str
    size: str


def identity(write: Write) -> str:
    assert write.fold
    return scalar.identity(write.fold, write.buffer.dtype)


class Nest:
    def __init__(self, printer: CpuPrinter, kernel: Kernel, loops: Loops) -> None:
        self.printer, self.out, self.kernel = printer, printer.out, kernel
        self.sweep, self.outer, self.vector, self._row_length = loops
        self._open: list[int] = []  # the axes whose loops are open
        self._interleaved: set[Buffer] = set()  # written more than once in the open lane loop
        self._zero = ""

    def span(self, axis: int, piece: range | None = None) -> Span:
        """A piece of an axis, or all of it; of the rows, only what is in the block."""
        piece = piece or range(self.sweep.box[axis])
        size, rows = self.out.size, self.kernel.rows
        first, stop = size(piece.start), size(piece.stop)
        if size.are_general and axis == self.sweep.chunk_axis != self.vector:
            return Span(first, size(piece.stop, math.inf))
        if axis and (limit := self.sweep.limit(axis)):
            return Span(first, f"lt_smaller({limit.name}, {stop})")
        is_whole = self.kernel.partition.block_rows >= rows and not size.varies(rows)
        if axis or (is_whole and not self.sweep.limit(0)):
            if size.varies(len(piece)):
                return Span(first, stop)
            return Span(first, stop if stop.isdigit() else f"{first} + {len(piece)}", len(piece))
        scale = f" * {size(self._row_length)}" * (self._row_length > 1)
        start = f"lt_larger(lo{scale}, {first})" if piece.start else f"lo{scale}"
        is_last = piece.stop == self.sweep.box[0]
        return Span(start, f"hi{scale}" if is_last else f"lt_smaller(hi{scale}, {stop})")

    def length(self, axis: int) -> int:
        """Within one block, at most."""
        block = self.kernel.partition.block_rows * self._row_length
        return self.sweep.box[axis] if axis else block

    @contextlib.contextmanager
    def opened(self, axis: int, header: str, sweep: Sweep) -> Iterator[None]:
        """A block in which `axis` has a value. What needs no further axis is computed first."""
        with self.printer.block(header):
            self._open.append(axis)
            self.printer.hoist(sweep.values, self._open)
            yield
            self._open.pop()

    def loop(self, axis: int, span: Span, sweep: Sweep) -> contextlib.AbstractContextManager[None]:
        header = f"for (i64 i{axis} = {span.start}; i{axis} < {span.stop}; i{axis}++)"
        return self.opened(axis, header, sweep)

    @contextlib.contextmanager
    def runs(self, span: Span, step: int | str) -> Iterator[Span]:
        """Loops over `span` in runs of at most `step`, and at least once."""
        run = self.printer.fresh("run")
        stop = span.stop if span.length else f"lt_larger({span.stop}, {span.start} + 1)"
        header = f"for (i64 {run} = {span.start}; {run} < {stop}; {run} += {step})"
        with self.printer.block(header):
            yield Span(run, f"lt_smaller({run} + {step}, {span.stop})")

    def strips(self, span: Span, width: int) -> Iterator[Strip]:
        """Opens the loop over the whole strips of `span`, and then a block for the rest."""
        start, stop, length = span
        if length is None or length >= width:
            first = self.printer.fresh("first")
            header = f"for (i64 {first} = {start}; {first} + {width} <= {stop}; {first} += {width})"
            with self.printer.block(header):
                yield Strip(first, str(width))
        if length is None:
            rest = self.printer.fresh("rest")
            self.out.line(f"const i32 {rest} = lt_larger({stop} - {start}, 0) % {width};")
            with self.printer.block(f"if ({rest})"):
                yield Strip(f"{stop} - {rest}", rest)
        elif length % width:
            with self.printer.block():
                whole = length - length % width
                first = str(int(start) + whole) if start.isdigit() else f"{start} + {whole}"
                yield Strip(first, str(length % width))

    @contextlib.contextmanager
    def lanes(self, strip: Strip, sweep: Sweep) -> Iterator[None]:
        # A narrow counter keeps its comparisons in as few vectors as the data.
        kind = "i32" if self.sweep.box[self.vector] < 2**31 else "i64"
        tests = (guard for x in toposort(sweep.values) for guard in ex.guards(x))
        if kind == "i32" and strip.size != "1" and any(self.vector in x.axes() for x in tests):
            first = self.printer.fresh("first")
            self.out.line(f"const i32 {first} = lt_opaque({strip.first});")
            strip = Strip(first, strip.size)
        writes = Counter(write.buffer for write in sweep.writes)
        self._interleaved = {buffer for buffer, count in writes.items() if count > 1}
        if self._interleaved:
            self._zero = self.printer.fresh("zero")
            self.out.line(f"const u32 {self._zero} = lt_opaque(0);")
        self.out.line("#pragma omp simd")
        with self.printer.block(f"for ({kind} lane = 0; lane < {strip.size}; lane++)"):
            offset = f"({kind})({strip.first}) + " * (strip.first != "0")
            self.out.line(f"const {kind} i{self.vector} = {offset}lane;")
            self.printer.lane_axis = self.vector if strip.size != "1" else None
            yield
            self.printer.lane_axis = None

    def prefetch(self, sweep: Sweep, strip: Strip, steps: int) -> None:
        """Asks for what this strip will read in the next block. Every sweep of a kernel asks, as
        memory would otherwise idle during the later ones, and requests are dropped when it is busy.

        If the lanes are rows, a block may be too large for the cache; then it is what lies `steps`
        further along the innermost loop.
        """
        block_bytes = math.prod(map(self.length, range(len(sweep.box)))) * sweep.width
        is_across = not self.vector and bool(self._open) and block_bytes > own_cache_bytes() // 2
        axis, distance = (self._open[-1], steps) if is_across else (0, self.length(0))
        for load in streams(sweep, self.kernel, self.vector) if strip.size.isdigit() else ():
            self.fetch(load, strip, axis, distance)

    def fetch(self, load: Expr, strip: Strip, axis: int, distance: int) -> None:
        flat, itemsize = self.printer.flat(load.payload, load.index), load.dtype.itemsize
        ahead = flat.plus(distance * (flat.stride(axis) or 0))
        with self.out.block():
            self.out.line(f"const i64 i{self.vector} = {strip.first};")
            for offset in range(0, int(strip.size), LINE_BYTES // itemsize):
                at = self.printer.index(ahead.plus(offset))
                self.out.line(f"__builtin_prefetch({load.payload.slot.name} + ({at}), 0, 2);")

    def accumulators(self, sweep: Sweep, count: int) -> dict[int, str]:
        """Declares and clears an array for each reduction, by its place among the writes."""
        names = {k: self.printer.fresh("sums") for k, w in enumerate(sweep.writes) if w.fold}
        for k, name in names.items():
            dtype = sweep.writes[k].buffer.dtype
            # gcc gives a loop one size of vector, so a few bytes would narrow all of it.
            kind = f"u{8 * min(sweep.width, 4)}" if dtype.kind == "b" else value_type(dtype)
            self.out.line(f"{kind} {name}[{count}];")
        self.out.line("#pragma omp simd")
        with self.out.block(f"for (i32 k = 0; k < {count}; k++)"):
            for k, name in names.items():
                self.out.line(f"{name}[k] = {identity(sweep.writes[k])};")
        return names

    def point(self, sweep: Sweep, sums: dict[int, str]) -> None:
        """The body for one element: all its loads, then its stores and accumulations."""
        values = self.printer.values(sweep.values)
        for k, (write, value) in enumerate(zip(sweep.writes, values, strict=True)):
            if write.fold:
                self.fold(write, f"{sums[k]}[lane]", value)
            else:
                self.store(write, value)

    def store(self, write: Write, value: str) -> None:
        """Within a lane loop.

        Where interleaved stores compute alike, gcc 12 packs them into one vector, and then fuses
        what looks like a complex product and gets some shuffles wrong. So one is made to differ.
        """
        dtype = write.buffer.dtype
        if write.buffer in self._interleaved:
            self._interleaved.remove(write.buffer)
            if dtype.kind == "f":
                kind = value_type(dtype)
                value = f"lt_from_bits_{kind}(lt_to_bits_{kind}({value}) ^ {self._zero})"
            else:
                value = f"{value} ^ {self._zero}"
        self.out.line(f"{self.printer.element(write.buffer, write.index)} = {value};")

    def fold(self, write: Write, total: str, value: str, dtype: DType | None = None) -> None:
        assert write.fold
        combined = self.printer.operation(write.fold, dtype or write.buffer.dtype, total, value)
        self.out.line(f"{total} = {combined};")
