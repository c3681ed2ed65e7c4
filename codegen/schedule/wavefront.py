"""Finds runs of kernels that depend on each other only through nearby rows, so that they can share
a pass over memory. A loop whose whole body is such a run is tiled in time.

Each element still comes from the same operations on the same values, so no bit changes.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.schedule.buffer import Buffer
from codegen.schedule.memory import rotations
from codegen.schedule.program import (
    Assign,
    Block,
    Call,
    Combine,
    Kernel,
    Loop,
    Partition,
    Put,
    Statement,
    Wavefront,
    accesses,
    blocks,
    map_blocks,
    walk,
)
from codegen.schedule.stage import row_distances
from codegen.schedule.target import Target

MAX_DEPTH = 32
MAX_RUN = 32  # statements with kernels in them
ENOUGH_DEPTH = 16  # below this, a larger and slower cache does better

Rotation = Mapping[Buffer, frozenset[Buffer]]


def _memory(buffer: Buffer, rotation: Rotation) -> Buffer:
    """One name for all the slots that may point to the same array."""
    return min(rotation.get(buffer.slot, [buffer.slot]))


def _kernels(block: Sequence[Statement]) -> list[Kernel]:
    return [each for each in walk(block) if isinstance(each, Kernel)]


def shift(run: Sequence[Statement], rotation: Rotation) -> tuple[int, bool] | None:
    """How many rows away its kernels read what it writes, and whether that wraps around."""
    kernels = _kernels(run)
    dimensions: dict[Buffer, int] = {}
    for kernel in kernels:
        partials = kernel.partials
        if kernel.is_patch or any(len(write.buffer.shape) > 1 for write in partials):
            return None
        for write in (w for sweep in kernel.sweeps for w in sweep.writes if w not in partials):
            dimension = write.row_dimension
            assert dimension is not None
            if dimensions.setdefault(_memory(write.buffer, rotation), dimension) != dimension:
                return None
    for statement in walk(run):
        reads = accesses(statement)[0] if isinstance(statement, Assign) else ()
        is_read_early = any(_memory(buffer, rotation) in dimensions for buffer in reads)
        if is_read_early or isinstance(statement, Call | Combine | Put):
            return None
    radius, periodic = 0, False
    for kernel in kernels:
        for buffer, gaps in _distances(kernel):
            if (dimension := dimensions.get(_memory(buffer, rotation))) is not None:
                low, high = gaps[dimension]
                direct = max(-low, high)
                wrapped = (
                    max(kernel.rows - low, high - kernel.rows)
                    if low > 0
                    else max(-low - kernel.rows, high + kernel.rows)
                )
                radius, periodic = max(radius, min(direct, wrapped)), periodic or wrapped < direct
    is_ragged = len({kernel.rows for kernel in kernels}) > 1
    return None if periodic and is_ragged else (radius, periodic)


def _distances(kernel: Kernel) -> list[tuple[Buffer, list[tuple[int, int]]]]:
    return [each for sweep in kernel.sweeps for each in row_distances(sweep)]


def fits(kernels: Sequence[Kernel], chunk_rows: int, radius: int, periodic: bool) -> bool:
    """Whether every row within `radius` lies in the same chunk or a neighbouring one."""
    last = (kernels[0].rows - 1) % chunk_rows + 1
    return radius <= (last if periodic else chunk_rows)


def _wavefront(
    run: Sequence[Statement], rotation: Rotation, target: Target, team: int
) -> Wavefront | None:
    kernels = _kernels(run)
    rows = max(kernel.rows for kernel in kernels)
    if (found := shift(run, rotation)) is None or any(2 * k.rows < rows for k in kernels):
        return None
    radius, periodic = found
    # Chunks that make partial results stay as they are, or the sums would change.
    sizes = {kernel.partition.chunk_rows for kernel in kernels if kernel.partials}
    smallest = max(radius, min(kernel.partition.chunk_rows for kernel in kernels))
    options = sizes or range(smallest, 2 * smallest + 1)
    chunk_rows = next((n for n in options if fits(kernels, n, radius, periodic)), None)
    if chunk_rows is None or len(sizes) > 1:
        return None
    touched = (
        b
        for k in kernels
        for each in accesses(k)
        for b in each
        if rows in b.shape or b.nbytes > rows
    )
    slots = {slot for b in touched for slot in rotation.get(b.slot, [b.slot])}
    total = sum(slot.nbytes for slot in slots)
    if total <= team * target.caches[0]:
        return None
    repeats = any(isinstance(each, Loop) for each in walk(run))
    wanted = ENOUGH_DEPTH if repeats else len(kernels)
    depths = [cache * rows // (total * chunk_rows) - 2 for cache in target.caches]
    depth = next((each for each in depths if each >= wanted), max(*depths, 2))
    # The wedges that are left between members' strips must not meet.
    depth = min(depth, MAX_DEPTH, rows // chunk_rows // team // 2)
    if depth < 2:
        return None

    def rechunked(block: Block) -> Block:
        return tuple(
            replace(
                each, partition=Partition(chunk_rows, min(chunk_rows, each.partition.block_rows))
            )
            if isinstance(each, Kernel)
            else map_blocks(each, rechunked)
            for each in block
        )

    return Wavefront(
        rechunked(tuple(run)), depth if repeats else min(depth, len(kernels)), periodic
    )


def tile(block: Block, target: Target, team: int) -> Block:
    rotation = rotations(block)
    attempt = functools.partial(_wavefront, rotation=rotation, target=target, team=team)

    def visit(statements: Block) -> Block:
        done: list[Statement] = []
        ends = [k + 1 for k, each in enumerate(statements) if _kernels([each])]
        position = 0
        for number, first in enumerate(ends):
            if first <= position:
                continue
            done += statements[position : first - 1]
            best, position = None, first
            for end in ends[number : number + MAX_RUN]:
                run = statements[first - 1 : end]
                if len(run) == 1 and not blocks(run[0]):
                    continue
                if not (longer := attempt(run)):
                    break
                best, position = longer, end
            done.append(best or map_blocks(statements[first - 1], visit))
        return (*done, *statements[position:])

    return visit(block)
