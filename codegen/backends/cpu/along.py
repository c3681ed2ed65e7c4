"""Prints maps, and reductions along the vector axis. Each piece of an axis gets code of its own, so
that the interior of a stencil has no guards.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.backends.cpu import loop_order
from codegen.backends.cpu.nest import ACCUMULATOR_BYTES, Nest, Span, Strip, identity
from codegen.emit.interface import value_type
from codegen.graph.node import DType
from codegen.schedule.program import Sweep

RUN = 8192  # elements that a set of accumulators sums before it is emptied
SHORT_ROW = 32  # longer ones that share their accumulators get as many as one long row would
TILE = 32  # of the vector axis in a transposition, whose lines then last until the next rows


class AlongVectors:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._folds = [k for k, write in enumerate(nest.sweep.writes) if write.fold]
        self._totals: dict[int, tuple[str, DType]] = {}  # of the reductions that are open
        self._sums: dict[int, str] = {}
        self._lanes = 0
        self._tile: Span | None = None

    def print(self, split: bool) -> None:
        nest = self._nest
        if self._folds or not loop_order.is_transposing(nest.sweep, nest.kernel, nest.vector):
            self._loops(nest.sweep, nest.outer, split)
            return
        with nest.runs(nest.span(nest.vector), TILE) as self._tile:
            self._loops(nest.sweep, nest.outer, split=False)

    def _loops(self, sweep: Sweep, axes: Sequence[int], split: bool) -> None:
        nest = self._nest
        elements = math.prod(map(nest.length, [*axes, nest.vector]))
        if self._folds and not self._totals and sweep.folded.issuperset(axes):
            with self._totalling(sweep, is_one_run=elements <= RUN):
                self._loops(sweep, axes, split)
        elif self._totals and not (self._sums or axes) and self._is_short(sweep):
            start = 0  # A partly filled vector would go through memory, and stall its reader.
            while rest := elements - start:
                piece = range(start, start := start + (1 << rest.bit_length() - 1))
                with self._summing(len(piece)):
                    self._accumulate(
                        sweep.within(nest.vector, piece), nest.span(nest.vector, piece)
                    )
        elif self._totals and not self._sums and elements <= RUN:
            with self._summing(elements if nest.length(nest.vector) > SHORT_ROW else 0):
                self._loops(sweep, axes, split)
        elif axes:
            axis, whole = axes[0], range(sweep.box[axes[0]])
            # Rows are always cut, so that a wavefront reads only the rows that it was planned to.
            for piece in loop_order.outer_pieces(sweep, axis) if split or not axis else [whole]:
                part = sweep.within(axis, piece)
                with nest.loop(axis, nest.span(axis, piece), part):
                    self._loops(part, axes[1:], split and 8 * len(piece) >= len(whole))
        else:
            self._innermost(sweep, split)

    def _is_short(self, sweep: Sweep) -> bool:
        axis = self._nest.vector
        return axis > 0 and sweep.box[axis] < loop_order.SHORT_FOLD and not sweep.limit(axis)

    def _innermost(self, sweep: Sweep, split: bool) -> None:
        nest, axis = self._nest, self._nest.vector
        pieces = [range(sweep.box[axis])]
        if not axis:
            pieces = loop_order.outer_pieces(sweep, axis)
        elif split:
            pieces = list(loop_order.vector_pieces(sweep, nest.kernel, axis))
        for piece in pieces:
            part, span = sweep.within(axis, piece), self._tile or nest.span(axis, piece)
            if not self._folds:
                size = str(span.length or f"{span.stop} - {span.start}")
                with nest.lanes(Strip(span.start, size), part):
                    nest.point(part, {})
            elif self._sums:
                self._accumulate(part, span)
            else:  # too long for one running sum
                with nest.runs(span, RUN) as run, self._summing():
                    self._accumulate(part, run)

    def _accumulate(self, sweep: Sweep, span: Span) -> None:
        nest = self._nest
        for strip in nest.strips(span, self._lanes):
            nest.prefetch(sweep, strip, steps=8)
            # Accumulators of which a run-time number are touched could not stay in registers.
            is_apart = nest.out.size.are_general and not strip.size.isdigit()
            sums = nest.accumulators(sweep, self._lanes) if is_apart else self._sums
            with nest.lanes(strip, sweep):
                nest.point(sweep, sums)
            for k, name in sums.items() if is_apart else ():
                nest.out.line("#pragma omp simd")
                with nest.out.block(f"for (i32 k = 0; k < {self._lanes}; k++)"):
                    nest.fold(sweep.writes[k], f"{self._sums[k]}[k]", f"{name}[k]")

    @contextlib.contextmanager
    def _totalling(self, sweep: Sweep, is_one_run: bool) -> Iterator[None]:
        """Opens a running total for each reduction, and afterwards stores it."""
        nest = self._nest
        for k in self._folds:
            write = sweep.writes[k]
            is_long_sum = write.fold == "add" and write.buffer.dtype.kind == "f" and not is_one_run
            name = nest.printer.fresh("total")
            dtype = np.dtype("f8") if is_long_sum else write.buffer.dtype
            self._totals[k] = name, dtype
            nest.out.line(f"{value_type(dtype)} {name} = {identity(write)};")
        yield
        for k, (name, _) in self._totals.items():
            write = sweep.writes[k]
            element = nest.printer.element(write.buffer, write.index)
            if 0 in sweep.folded:
                nest.fold(write, element, name)
            else:
                nest.out.line(f"{element} = {name};")
        self._totals = {}

    @contextlib.contextmanager
    def _summing(self, length: int = 0) -> Iterator[None]:
        """Opens the accumulators, and afterwards folds them in halves into the running totals."""
        nest, sweep = self._nest, self._nest.sweep
        length, vector = length or nest.length(nest.vector), loop_order.lanes(sweep)
        count = ACCUMULATOR_BYTES // max(sweep.width, 4)
        if not nest.vector and nest.kernel.rows > SHORT_ROW and length < 4 * count:
            count = length = vector  # one choice for all blocks of few rows, so for many sizes
        while count > length or (4 * count > length and count > vector):
            count //= 2
        with nest.printer.block():
            self._sums, self._lanes = nest.accumulators(sweep, count), count
            yield
            for k, name in self._sums.items():
                write, half = sweep.writes[k], count
                while half := half // 2:
                    nest.out.line("#pragma omp simd")
                    with nest.out.block(f"for (i32 k = 0; k < {half}; k++)"):
                        nest.fold(write, f"{name}[k]", f"{name}[k + {half}]")
                total, dtype = self._totals[k]
                nest.fold(write, total, f"{name}[0]", dtype)
        self._sums = {}
