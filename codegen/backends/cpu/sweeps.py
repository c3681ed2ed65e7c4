"""Prints one sweep over the rows `lo` to `hi` as loops that a C compiler vectorises.

A reduction keeps an array of accumulators, one for each lane, so its order is ours and not the
compiler's.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codegen.backends.cpu import loop_order
from codegen.backends.cpu.printer import CpuPrinter
from codegen.emit.scalar import literal, memory_type, value_type
from codegen.graph import primitives as prim
from codegen.graph.node import DType
from codegen.schedule.program import Kernel, Sweep, Write

ACCUMULATOR_BYTES = 256  # four vectors, to hide the latency of an addition
RUN = 8192  # elements that a set of accumulators sums before it is emptied


class _Span(NamedTuple):
    """A loop's bounds in C, and its length if that is known."""

    start: str
    stop: str
    length: int | None


def _identity(write: Write) -> str:
    assert write.fold
    return literal(prim.identity(write.fold, write.buffer.dtype), write.buffer.dtype)


def _wider(write: Write) -> DType:
    """The type of a reduction's running total."""
    is_sum = write.fold == "add" and write.buffer.dtype.kind == "f"
    return np.dtype("f8") if is_sum else write.buffer.dtype


class SweepPrinter:
    def __init__(self, printer: CpuPrinter, kernel: Kernel, sweep: Sweep, vectorise: bool) -> None:
        self._printer, self._out, self._kernel = printer, printer.out, kernel
        self._sweep, self._outer, self._vector, self._row_length = loop_order.arrange(sweep, kernel)
        self._vectorise = vectorise
        self._open: list[int] = []  # the axes whose loops are open
        self._folds = [k for k, write in enumerate(self._sweep.writes) if write.fold]
        self._accumulators = {k: printer.fresh("lanes") for k in self._folds}
        self._lanes = 0

    def print(self) -> None:
        sweep = self._sweep
        self._printer.hoist(sweep.values, ())
        if self._folds and self._vector not in sweep.folded:
            self._across_vectors(sweep)
        else:
            self._nest(sweep, self._outer, self._vectorise)

    # Loops

    def _span(self, axis: int, piece: range) -> _Span:
        if axis or self._kernel.partition.block_rows >= self._kernel.rows:
            return _Span(str(piece.start), str(piece.stop), len(piece))
        scale = f" * {self._row_length}" * (self._row_length > 1)
        start = f"lt_larger(lo{scale}, {piece.start})" if piece.start else f"lo{scale}"
        is_last = piece.stop == self._sweep.box[0]
        return _Span(
            start, f"hi{scale}" if is_last else f"lt_smaller(hi{scale}, {piece.stop})", None
        )

    def _whole(self, axis: int) -> _Span:
        return self._span(axis, range(self._sweep.box[axis]))

    def _length(self, axis: int) -> int:
        return (
            self._sweep.box[axis] if axis else self._kernel.partition.block_rows * self._row_length
        )

    @contextlib.contextmanager
    def _loop(self, axis: int, span: _Span, sweep: Sweep) -> Iterator[None]:
        with self._printer.block(
            f"for (i64 i{axis} = {span.start}; i{axis} < {span.stop}; i{axis}++)"
        ):
            self._open.append(axis)
            self._printer.hoist(sweep.values, self._open)
            yield
            self._open.pop()

    @contextlib.contextmanager
    def _lane_loop(self, first: str, count: str) -> Iterator[None]:
        # A narrow counter keeps its comparisons in as few vectors as the data.
        kind = "i32" if self._sweep.box[self._vector] < 2**31 else "i64"
        self._out.line("LT_SIMD")
        with self._printer.block(f"for ({kind} lane = 0; lane < {count}; lane++)"):
            self._out.line(f"const {kind} i{self._vector} = ({kind})({first}) + lane;")
            self._printer.lane_axis = self._vector if count != "1" else None
            yield
            self._printer.lane_axis = None

    def _strips(self, span: _Span, width: int) -> Iterator[tuple[str, str]]:
        """Opens the loop over whole strips of `span`, then the rest; yields start and count."""
        start, stop, length = span
        first = self._printer.fresh("first")
        if length is None or length >= width:
            header = f"for (i64 {first} = {start}; {first} + {width} <= {stop}; {first} += {width})"
            with self._printer.block(header):
                yield first, str(width)
        if length is None:
            rest = self._printer.fresh("rest")
            self._out.line(f"const i32 {rest} = lt_larger({stop} - {start}, 0) % {width};")
            with self._printer.block(f"if ({rest})"):
                yield f"{stop} - {rest}", rest
        elif length % width:
            with self._printer.block():
                yield str(int(stop) - length % width), str(length % width)

    def _point(self, sweep: Sweep) -> None:
        """The body for one element: all its loads, then its stores and accumulations."""
        printer = self._printer
        for k, (write, value) in enumerate(
            zip(sweep.writes, printer.values(sweep.values), strict=True)
        ):
            if write.fold:
                self._fold(write, f"{self._accumulators[k]}[lane]", value)
            else:
                self._out.line(f"{printer.element(write.buffer, write.index)} = {value};")

    def _fold(self, write: Write, total: str, value: str, dtype: DType | None = None) -> None:
        assert write.fold
        combined = self._printer.operation(write.fold, dtype or write.buffer.dtype, total, value)
        self._out.line(f"{total} = {combined};")

    def _clear_accumulators(self, count: int) -> None:
        for k, name in self._accumulators.items():
            write = self._sweep.writes[k]
            self._out.line(f"{memory_type(write.buffer.dtype)} {name}[{count}];")
            self._out.line("LT_SIMD")
            self._out.line(
                f"for (i32 lane = 0; lane < {count}; lane++) {name}[lane] = {_identity(write)};"
            )

    # Maps, and reductions along the vector axis

    def _nest(self, sweep: Sweep, axes: Sequence[int], split: bool, level: str = "kept") -> None:
        """`level` says what is open: nothing yet, the running totals, or the accumulators too."""
        if self._folds and level == "kept" and sweep.folded.issuperset(axes):
            with self._totals(sweep) as totals:
                self._totals_names = totals
                self._nest(sweep, axes, split, "total")
        elif level == "total" and math.prod(map(self._length, [*axes, self._vector])) <= RUN:
            with self._accumulating():
                self._nest(sweep, axes, split, "lanes")
        elif axes:
            whole = range(sweep.box[axes[0]])
            for piece in (
                loop_order.outer_pieces(sweep, axes[0]) if split or not axes[0] else [whole]
            ):
                part = sweep.within(axes[0], piece)
                with self._loop(axes[0], self._span(axes[0], piece), part):
                    self._nest(part, axes[1:], split and 8 * len(piece) >= len(whole), level)
        else:
            self._innermost(sweep, split, level)

    def _innermost(self, sweep: Sweep, split: bool, level: str) -> None:
        axis = self._vector
        pieces = [range(sweep.box[axis])]
        if not axis:
            pieces = loop_order.outer_pieces(sweep, axis)
        elif split:
            pieces = list(loop_order.vector_pieces(sweep, self._kernel, axis))
        for piece in pieces:
            part, span = sweep.within(axis, piece), self._span(axis, piece)
            if not self._folds:
                with self._lane_loop(span.start, str(span.length or f"{span.stop} - {span.start}")):
                    self._point(part)
            elif level == "lanes":
                self._accumulate(part, span)
            else:  # too long for one running sum
                run = self._printer.fresh("run")
                with (
                    self._printer.block(
                        f"for (i64 {run} = {span.start}; {run} < {span.stop}; {run} += {RUN})"
                    ),
                    self._accumulating(),
                ):
                    self._accumulate(
                        part, _Span(run, f"lt_smaller({run} + {RUN}, {span.stop})", None)
                    )

    def _accumulate(self, sweep: Sweep, span: _Span) -> None:
        for first, count in self._strips(span, self._lanes):
            with self._lane_loop(first, count):
                self._point(sweep)

    @contextlib.contextmanager
    def _totals(self, sweep: Sweep) -> Iterator[dict[int, str]]:
        is_one_run = math.prod(self._length(k) for k in sweep.folded) <= RUN
        names = {k: self._printer.fresh("total") for k in self._folds}
        self._total_types = {
            k: sweep.writes[k].buffer.dtype if is_one_run else _wider(sweep.writes[k])
            for k in names
        }
        for k, name in names.items():
            self._out.line(
                f"{value_type(self._total_types[k])} {name} = {_identity(sweep.writes[k])};"
            )
        yield names
        for k, name in names.items():
            write = sweep.writes[k]
            element = self._printer.element(write.buffer, write.index)
            if 0 in sweep.folded:
                self._fold(write, element, name)
            else:
                self._out.line(f"{element} = {name};")

    @contextlib.contextmanager
    def _accumulating(self) -> Iterator[None]:
        """Opens the accumulators, and afterwards folds them in halves into the running totals."""
        length, width = self._length(self._vector), max(self._sweep.width, 4)
        count = ACCUMULATOR_BYTES // width
        while count > 1 and (
            length < count or (length < 4 * count and count > loop_order.lanes(self._sweep))
        ):
            count //= 2
        self._lanes = count
        with self._printer.block():
            self._clear_accumulators(count)
            yield
            for k, name in self._accumulators.items():
                write, half = self._sweep.writes[k], count // 2
                while half:
                    self._out.line("LT_SIMD")
                    with self._out.block(f"for (i32 lane = 0; lane < {half}; lane++)"):
                        self._fold(write, f"{name}[lane]", f"{name}[lane + {half}]")
                    half //= 2
                self._fold(write, self._totals_names[k], f"{name}[0]", self._total_types[k])

    # Reductions that keep the vector axis

    def _across_vectors(self, sweep: Sweep) -> None:
        """Sums a run of the folded axes in registers, a strip at a time, then adds it to memory."""
        printer, axis = self._printer, self._vector
        folded = [k for k in self._outer if k in sweep.folded]
        spans = {k: self._whole(k) for k in folded}
        width = ACCUMULATOR_BYTES // max(sweep.width, 4)
        with contextlib.ExitStack() as opened:
            for kept in (k for k in self._outer if k not in folded):
                opened.enter_context(self._loop(kept, self._whole(kept), sweep))
            is_first = "0" if 0 in folded else "1"
            length = sweep.box[folded[0]] if folded and 0 not in folded else 0
            step = min(max(math.isqrt(length) // 2, 8), 64)
            if length > 2 * step:
                run = printer.fresh("run")
                opened.enter_context(
                    printer.block(f"for (i64 {run} = 0; {run} < {length}; {run} += {step})")
                )
                spans[folded[0]] = _Span(run, f"lt_smaller({run} + {step}, {length})", None)
                is_first = f"!{run}"
            for first, count in self._strips(self._whole(axis), width):
                self._clear_accumulators(width)
                with contextlib.ExitStack() as inner:
                    for k in folded:
                        inner.enter_context(self._loop(k, spans[k], sweep))
                    with self._lane_loop(first, count):
                        self._point(sweep)
                with self._lane_loop(first, count):
                    for k, name in self._accumulators.items():
                        write = sweep.writes[k]
                        element = printer.element(write.buffer, write.index)
                        if is_first != "1":
                            before = printer.fresh("t")
                            start = (
                                element
                                if is_first == "0"
                                else f"{is_first} ? {_identity(write)} : {element}"
                            )
                            self._out.line(
                                f"const {value_type(write.buffer.dtype)} {before} = {start};"
                            )
                            self._fold(write, f"{name}[lane]", before)
                        self._out.line(f"{element} = {name}[lane];")
