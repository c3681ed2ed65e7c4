"""Prints reductions that keep the vector axis. A run of the folded axes is summed in registers, a
strip at a time, and then added to memory.

If rows have operands in common, as in a matrix product, several rows share each load of those.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from codegen.backends.cpu import machine
from codegen.backends.cpu.loop_order import product_axis
from codegen.backends.cpu.nest import ACCUMULATOR_BYTES, Nest, Span, Strip, identity
from codegen.emit.scalar import value_type
from codegen.schedule import index as ix
from codegen.schedule.program import Sweep, Write

PRODUCT_RUN = 256


class AcrossVectors:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        sweep = nest.sweep
        self._folded = [k for k in nest.outer if k in sweep.folded]
        self._is_product = product_axis(sweep) == nest.vector
        nbytes = machine.register_tile().strip_bytes if self._is_product else ACCUMULATOR_BYTES
        self._width = nbytes // max(sweep.width, 4)
        self._length = sweep.box[self._folded[0]] if self._folded and 0 not in self._folded else 0
        # Runs of about the root of the length keep a sum accurate, and the streams few.
        root = min(max(math.isqrt(self._length) // 4, 8), 64)
        self._step = PRODUCT_RUN if self._is_product else root

    def print(self) -> None:
        nest, sweep = self._nest, self._nest.sweep
        spans = {k: nest.span(k) for k in self._folded}
        with contextlib.ExitStack() as opened:
            for axis in nest.outer:
                if axis not in spans and (axis or not self._is_product):
                    opened.enter_context(nest.loop(axis, nest.span(axis), sweep))
            # A chunk clears its partial results; any other result is stored by its first run.
            adds: bool | str = 0 in spans  # to what is in memory; a string is a condition in C
            if self._length > 2 * self._step:
                run = opened.enter_context(nest.runs(spans[self._folded[0]], self._step))
                spans[self._folded[0]], adds = run, run.start
            if self._is_product:
                self._row_tiles(spans, adds)
            else:
                self._strips(sweep, spans, adds)

    def _row_tiles(self, spans: dict[int, Span], adds: bool | str) -> None:
        nest, sweep = self._nest, self._nest.sweep
        start, stop, _ = nest.span(0)
        height = max(machine.register_tile().rows // len(sweep.writes), 1)
        nest.out.line(f"i64 i0 = {start};")
        # Tiles of full height, then of what a whole block and the last one leave over.
        block = min(nest.length(0), sweep.box[0])
        heights = {min(height, block), block % height, sweep.box[0] % block % height, 1} - {0}
        for rows in sorted(heights, reverse=True):
            row = ix.axis(0, sweep.box[0] - rows + 1)
            copies = (sweep.substitute({0: row.plus(k)}) for k in range(rows))
            tile = replace(sweep, writes=tuple(write for copy in copies for write in copy.writes))
            with nest.opened(0, f"for (; i0 + {rows} <= {stop}; i0 += {rows})", tile):
                self._strips(tile, spans, adds)

    def _strips(self, sweep: Sweep, spans: dict[int, Span], adds: bool | str) -> None:
        nest = self._nest
        for strip in nest.strips(nest.span(nest.vector), self._width):
            sums = nest.accumulators(sweep, self._width)
            with contextlib.ExitStack() as opened:
                for axis, span in spans.items():
                    opened.enter_context(nest.loop(axis, span, sweep))
                self._accumulate(sweep, strip, sums)
            with nest.lanes(strip, sweep):
                for k, name in sums.items():
                    self._store(sweep.writes[k], f"{name}[lane]", adds)

    def _store(self, write: Write, total: str, adds: bool | str) -> None:
        nest = self._nest
        element = nest.printer.element(write.buffer, write.index)
        if adds:
            before = nest.printer.fresh("t")
            nest.out.line(f"const {value_type(write.buffer.dtype)} {before} = {element};")
            if isinstance(adds, str):
                before = f"({adds} ? {before} : {identity(write)})"
            nest.fold(write, total, before)
        nest.store(write, total)

    def _accumulate(self, sweep: Sweep, strip: Strip, sums: dict[int, str]) -> None:
        nest = self._nest
        if not self._is_product:
            nest.prefetch(sweep, strip, self._step)
            with nest.lanes(strip, sweep):
                nest.point(sweep, sums)
            return
        # Where memory runs along the rows, each step takes a new line that no prefetcher expects.
        strided = [
            x for x in sweep.loads if x.index and x.index[-1].stride(0) == 1 and not x.is_irregular
        ]
        if strided:
            two_lines = 2 * machine.LINE_BYTES // sweep.width
            nest.fetch(strided[0], Strip(strip.first, "1"), axis=0, distance=two_lines)
        with nest.lanes(strip, sweep):
            for k, write in enumerate(sweep.writes):
                a, b = nest.printer.values(write.value.inputs)
                total, kind = f"{sums[k]}[lane]", value_type(write.buffer.dtype)
                nest.out.line(f"{total} = lt_multiply_add_{kind}({a}, {b}, {total});")
