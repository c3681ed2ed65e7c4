"""Prints reductions that keep the vector axis. A run of the folded axes is summed in registers, a
strip at a time, and then added to memory.
"""

import contextlib
import math

from codegen.backends.cpu.nest import ACCUMULATOR_BYTES, Nest, Span, identity
from codegen.emit.interface import value_type
from codegen.schedule.program import Sweep, Write


class AcrossVectors:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        sweep = nest.sweep
        self._folded = [k for k in nest.outer if k in sweep.folded]
        self._width = ACCUMULATOR_BYTES // max(sweep.width, 4)
        self._length = sweep.box[self._folded[0]] if self._folded and 0 not in self._folded else 0
        # Runs of about the root of the length keep a sum accurate, and the streams few.
        self._step = min(max(math.isqrt(self._length) // 4, 8), 64)

    def print(self) -> None:
        nest, sweep = self._nest, self._nest.sweep
        spans = {k: nest.span(k) for k in self._folded}
        with contextlib.ExitStack() as opened:
            for axis in nest.outer:
                if axis not in spans:
                    opened.enter_context(nest.loop(axis, nest.span(axis), sweep))
            # A chunk clears its partial results; any other result is stored by its first run.
            adds: bool | str = 0 in spans  # to what is in memory; a string is a condition in C
            if self._length > 2 * self._step:
                step = nest.out.size(self._step, self._length)
                run = opened.enter_context(nest.runs(spans[self._folded[0]], step))
                spans[self._folded[0]], adds = run, run.start
            self._strips(sweep, spans, adds)

    def _strips(self, sweep: Sweep, spans: dict[int, Span], adds: bool | str) -> None:
        nest = self._nest
        for strip in nest.strips(nest.span(nest.vector), self._width):
            sums = nest.accumulators(sweep, self._width)
            with contextlib.ExitStack() as opened:
                for axis, span in spans.items():
                    opened.enter_context(nest.loop(axis, span, sweep))
                nest.prefetch(sweep, strip, self._step)
                with nest.lanes(strip, sweep):
                    nest.point(sweep, sums)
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
