"""Finds runs of kernels that depend on each other only through nearby rows, so that they can share
a pass over memory. A loop whose whole body is such a run is tiled in time.

Each element still comes from the same operations on the same values, so no bit changes.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer
from codegen.schedule.memory import rotations
from codegen.schedule.stage import row_distances
from codegen.schedule.target import Target

MAX_DEPTH = 32
WEDGE_SHARE = 16
STENCIL_RADIUS = 4  # up to which a wavefront costs little even where it gains nothing
MAX_RUN = 32  # statements with kernels in them
ENOUGH_DEPTH = 16  # below this, a larger and slower cache does better

Rotation = Mapping[Buffer, frozenset[Buffer]]


def _memory(buffer: Buffer, rotation: Rotation) -> Buffer:
    """One name for all the slots that may point to the same array."""
    return min(rotation.get(buffer.slot, [buffer.slot]))


def _row_dimensions(kernels: Sequence[pg.Kernel], rotation: Rotation) -> dict[Buffer, int] | None:
    """For each array that is written, the dimension that follows the rows, if all agree."""
    dimensions: dict[Buffer, int] = {}
    for kernel in kernels:
        partials = kernel.partials
        is_irregular = kernel.is_patch or kernel.ordered or kernel.sweeps[0].limit(0)
        if is_irregular or any(len(w.buffer.shape) > 1 for w in partials):
            return None
        for write in (w for sweep in kernel.sweeps for w in sweep.writes if w not in partials):
            dimension = write.row_dimension
            assert dimension is not None
            if dimensions.setdefault(_memory(write.buffer, rotation), dimension) != dimension:
                return None
    return dimensions


def shift(run: Sequence[pg.Statement], rotation: Rotation) -> tuple[int, bool] | None:
    """How many rows away its kernels read what it writes, and whether that wraps around."""
    kernels = pg.kernels_in(run)
    if (dimensions := _row_dimensions(kernels, rotation)) is None:
        return None
    for statement in pg.walk(run):  # these run when the kernels are queued, not in their turn
        reads = () if isinstance(statement, pg.Kernel) else pg.accesses(statement)[0]
        is_read_early = any(_memory(buffer, rotation) in dimensions for buffer in reads)
        if is_read_early or isinstance(statement, pg.Call | pg.Combine | pg.Put):
            return None
    radius, periodic = 0, False
    for kernel in kernels:
        for buffer, gaps in (each for sweep in kernel.sweeps for each in row_distances(sweep)):
            if (dimension := dimensions.get(_memory(buffer, rotation))) is not None:
                low, high = gaps[dimension]
                lap = kernel.rows if low > 0 else -kernel.rows
                direct, wrapped = max(-low, high), max(lap - low, high - lap)
                radius, periodic = max(radius, min(direct, wrapped)), periodic or wrapped < direct
    is_ragged = len({kernel.rows for kernel in kernels}) > 1
    return None if periodic and is_ragged else (radius, periodic)


def fits(kernels: Sequence[pg.Kernel], chunk_rows: int, radius: int, periodic: bool) -> bool:
    """Whether every row within `radius` lies in the same chunk or a neighbouring one."""
    last = (kernels[0].rows - 1) % chunk_rows + 1
    return radius <= (last if periodic else chunk_rows)


def _chunk_rows(kernels: Sequence[pg.Kernel], radius: int, periodic: bool) -> int | None:
    # Chunks that make partial results stay as they are, or the sums would change.
    fixed = {kernel.partition.chunk_rows for kernel in kernels if kernel.partials}
    smallest = max(radius, min(kernel.partition.chunk_rows for kernel in kernels))
    sizes = (n for n in fixed or range(smallest, 2 * smallest + 1) if len(fixed) < 2)
    return next((n for n in sizes if fits(kernels, n, radius, periodic)), None)


def _rechunked(block: pg.Block, chunk_rows: int) -> pg.Block:
    def visit(statement: pg.Statement) -> pg.Statement:
        if not isinstance(statement, pg.Kernel):
            return pg.map_blocks(statement, lambda inner: _rechunked(inner, chunk_rows))
        block_rows = min(chunk_rows, statement.partition.block_rows)
        return replace(statement, partition=pg.Partition(chunk_rows, block_rows))

    return tuple(map(visit, block))


def _wavefront(run: pg.Block, rotation: Rotation, target: Target, team: int) -> pg.Wavefront | None:
    kernels = pg.kernels_in(run)
    rows = max(kernel.rows for kernel in kernels)
    if (found := shift(run, rotation)) is None or any(2 * k.rows < rows for k in kernels):
        return None
    repeats = [each for each in pg.walk(run) if isinstance(each, pg.Loop)]
    if any(each.is_alone for each in repeats):  # a wavefront needs the whole team
        return None
    touched = set.union(*pg.slot_accesses(pg.kernels_in(repeats) or kernels))
    total = sum(b.nbytes for b in {b for slot in touched for b in rotation.get(slot, [slot])})
    chunk_rows = _chunk_rows(kernels, *found)
    is_any_size = target.is_general and rows > MAX_DEPTH and found[0] <= STENCIL_RADIUS
    if chunk_rows is None or (total <= team * target.caches[0] and not is_any_size):
        return None
    enough, most = (ENOUGH_DEPTH, MAX_DEPTH) if repeats else (len(kernels), len(kernels))
    depths = [cache * rows // (total * chunk_rows) - 2 for cache in target.caches]
    depth = next((each for each in depths if each >= enough), max(*depths, 2))
    # The wedges that are left between members' strips must not meet. They should also be small, as
    # the first member has none to fill and waits.
    chunks = rows // chunk_rows
    depth = min(depth, most, chunks // team // 2, max(chunks // WEDGE_SHARE, 2))
    if depth < 2 and not is_any_size:
        return None
    return pg.Wavefront(_rechunked(run, chunk_rows), max(depth, 1), found[1])


def tile(block: pg.Block, target: Target, team: int) -> pg.Block:
    rotation = rotations(block)
    attempt = functools.partial(_wavefront, rotation=rotation, target=target, team=team)

    def visit(statements: pg.Block) -> pg.Block:
        done: list[pg.Statement] = []
        ends = [k + 1 for k, each in enumerate(statements) if pg.kernels_in([each])]
        position = 0
        for number, first in enumerate(ends):
            if first <= position:
                continue
            done += statements[position : first - 1]
            best, position = None, first
            for end in ends[number : number + MAX_RUN]:
                run = statements[first - 1 : end]
                if len(run) == 1 and not pg.blocks(run[0]):
                    continue
                if not (longer := attempt(run)):
                    break
                best, position = longer, end
            own = statements[first - 1]
            is_alone = isinstance(own, pg.Loop) and own.is_alone
            done.append(best or (own if is_alone else pg.map_blocks(own, visit)))
        return (*done, *statements[position:])

    return visit(block)
