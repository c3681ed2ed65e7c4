"""Stages, and the one analysis of how a stage depends on another.

Fusion, overwriting, time tiling and the hazard checker all ask the same question: seen from the
element that a stage is making, where are the elements that it needs?
"""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codegen.graph.origin import Origin
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.program import Block, Sweep, Write

MAX_SEGMENTS = 7  # of the rows, that get code of their own


@dataclass(frozen=True, eq=False)
class Stage:
    """One array's loop nest, before fusion."""

    sweep: Sweep
    origin: Origin
    combines: bool = False  # it stands for the fold of partial results, and keeps its own sweep
    why_copied: str = ""  # if it copies a whole array

    @property
    def write(self) -> Write:
        return self.sweep.writes[0]

    @property
    def copied(self) -> Buffer | None:
        """The buffer of which this stage only makes a copy."""
        buffer, index, value, fold = self.write
        is_copy = value.op == "load" and value.index == index and not fold and not self.combines
        return value.payload if is_copy and value.payload.shape == buffer.shape else None


Step = Stage | Block  # statements stay together, and fuse with nothing


class Reach(enum.IntEnum):
    POINT = 0  # the same element: it can stay in a register, or be overwritten
    ROW = 1  # the same row: it can stay in cache
    GLOBAL = 2  # anything: it takes a barrier, or a wavefront if `row_distances` are small


def reach(writer: Sweep, write: Write, reader: Sweep, loads: Iterable[Expr]) -> Reach:
    dimension, indices = write.row_dimension, [each.index for each in loads]
    if not write.fold and writer.box == reader.box and all(i == write.index for i in indices):
        return Reach.POINT
    if dimension is None or writer.box[0] != reader.box[0]:
        return Reach.GLOBAL
    return Reach.ROW if all(index[dimension].is_axis(0) for index in indices) else Reach.GLOBAL


def row_segments(sweep: Sweep) -> list[range]:
    """The runs of rows within which no guard on the row changes."""
    rows = range(sweep.box[0])
    found = ex.segments(sweep.values, 0, rows)
    return found if len(found) <= MAX_SEGMENTS else [rows]


def row_distances(sweep: Sweep) -> Iterator[tuple[Buffer, list[tuple[int, int]]]]:
    """For each load: the bounds of its distance from the current row, along each dimension."""
    for span in row_segments(sweep):
        row = ix.axis(0, span.stop, span.start)
        for each in sweep.within(0, span).loads:
            gaps = [ix.total([(position, 1), (row, -1)]) for position in each.index]
            yield each.payload, [(gap.low, gap.high) for gap in gaps]
