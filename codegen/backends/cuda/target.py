"""The Target of a GPU: how a kernel's work is cut into thread blocks.

The cut depends on shapes alone, never on the device or the form of the loop, so sums have the same
bits however many blocks are launched.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from codegen.backends.device import ALIGNMENT
from codegen.emit.members import Nested
from codegen.graph.routine import Invocation
from codegen.graph.scans import WARP as WARP
from codegen.graph.scans import may_regroup
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer, Buffers
from codegen.schedule.liveness import live_at_pauses
from codegen.schedule.program import (
    Block,
    Kernel,
    Ordered,
    Partition,
    Product,
    Program,
    Sweep,
    Write,
)
from codegen.schedule.target import Crew, Target

THREADS = 256  # in a block
SHARED_BYTES = 32768  # for scratch; a block may have 48 KiB without asking
ENOUGH_BLOCKS = 512  # to fill a large device
MAX_PARTIALS = 1024  # each block of the next kernel folds them all
ROWS_PER_PARTIAL = 16  # at least, so that partial columns stay a small part of the traffic
SMALL_MATRIX_BYTES = 1 << 14  # it stays in L1, or as sums in a block's registers
MAX_WORKERS = 1024  # blocks that share an ensemble's members
MEMBER_BYTES = 1 << 16  # of an array, above which one block is too few for it
# What one multiprocessor gets through in the time of a grid barrier, about 1.2 us.
ONE_BLOCK_BYTES = 1 << 16
LIBRARY_PRODUCT = 1 << 20  # below this, staying in one kernel is worth more than cuBLAS


def _power_of_two_below(n: int) -> int:
    return 1 << (max(n, 1).bit_length() - 1)


def places(sweep: Sweep) -> list[tuple[Buffer, ix.Indices]]:
    """What each point of the sweep loads and stores."""
    stores = [(write.buffer, write.index) for write in sweep.writes if not write.fold]
    return [(load.payload, load.index) for load in sweep.loads] + stores


def _step(address: ix.Index, axis: int) -> int:
    """The usual one, also along an axis that stands for several."""
    if (stride := address.stride(axis)) is not None:
        return stride
    wrapping = ((a, c) for a, c in address.terms if isinstance(a, ix.Remainder) and a.divisor >= 8)
    return sum(c * (atom.dividend.stride(axis) or 0) for atom, c in wrapping)


def fastest_axis(sweep: Sweep) -> int:
    """The axis along which most of the sweep's memory is contiguous."""
    addresses = [ix.ravel(index, buffer.shape) for buffer, index in places(sweep)]

    def contiguity(axis: int) -> float:
        near = (a for a in addresses if 0 < abs(_step(a, axis)) <= 2)
        return sum(math.prod(sweep.box[k] for k in a.axes() if k >= 0) for a in near)

    return max(reversed(range(len(sweep.box))), key=contiguity)


def threads_per_row(sweep: Ordered) -> int:
    """A warp, unless the rows are many and neighbouring ones are neighbours in memory."""
    keeps_order = sweep.is_running and not may_regroup(sweep.fold, sweep.writes[0].buffer.dtype)
    if len(sweep.box) != 2 or sweep.box[1] <= WARP or keeps_order:
        return 1
    loads = (x for x in sweep.loads if 1 in x.axes and not x.is_irregular)
    largest = max(loads, key=lambda x: x.payload.nbytes, default=None)
    stride = ix.ravel(largest.index, largest.payload.shape).stride(1) if largest else 1
    return WARP if abs(stride or 1) < 8 or sweep.box[0] < 4 * THREADS else 1


def _flattened(sweep: Sweep) -> Sweep:
    """With all the axes that it keeps as one, or else all that it folds, any number of blocks can
    share the work.
    """
    last, inner = fastest_axis(sweep), [] if 0 in sweep.folded else sorted(sweep.folded)
    order = sorted((k for k in range(len(sweep.box)) if k not in inner), key=lambda k: k == last)
    box = math.prod(sweep.box[k] for k in order), *(sweep.box[k] for k in inner)
    parts = ix.unravel(ix.axis(0, box[0]), [sweep.box[k] for k in order])
    parts = *parts, *(ix.axis(k, n) for k, n in enumerate(box) if k)
    flat = sweep.substitute(dict(zip((*order, *inner), parts, strict=True)))
    return Sweep(box, flat.writes, frozenset([0] if 0 in sweep.folded else range(1, len(box))))


def _transposed_through_scratch(kernel: Kernel, buffers: Buffers) -> Kernel | None:
    """Reads tiles along one axis and writes them along another, so that both are coalesced."""
    (sweep,) = kernel.sweeps
    stores = tuple(w._replace(value=ex.constant(0, w.value.dtype)) for w in sweep.writes)
    written = fastest_axis(Sweep(sweep.box, stores))

    def runs_along(load: ex.Expr) -> int | None:
        address = ix.ravel(load.index, load.payload.shape)
        axes = (k for k, n in enumerate(sweep.box) if n >= WARP and address.stride(k) in (1, -1))
        return next(axes, None) if abs(address.stride(written) or 0) >= WARP else None

    regular = (load for load in sweep.loads if not load.is_irregular)
    across = {load: axis for load in regular if (axis := runs_along(load)) is not None}
    if not across or sweep.box[written] < WARP:
        return None
    read = next(iter(across.values()))
    tiled = [load for load, axis in across.items() if axis == read][:3]
    counts = [-(-n // WARP) if k in (read, written) else n for k, n in enumerate(sweep.box)]
    box = (math.prod(counts), WARP, WARP)
    tile, slow, fast = (ix.axis(k, n) for k, n in enumerate(box))

    def axes(within: dict[int, ix.Index]) -> dict[int, ix.Index]:
        corner = enumerate(ix.unravel(tile, counts))
        starts = {k: at.times(WARP if k in within else 1) for k, at in corner}
        return {k: ix.total([(at, 1), (within.get(k, ix.ZERO), 1)]) for k, at in starts.items()}

    if box[0] == 1:
        return None
    # A spare column keeps a warp's reads in different banks.
    tiles = {load: buffers.new((box[0], WARP, WARP + 1), load.dtype) for load in tiled}
    fetched = ex.substitute(tiled, axes({written: slow, read: fast}))
    first = [Write(b, (tile, slow, fast), x) for b, x in zip(tiles.values(), fetched, strict=True)]
    placed = axes({read: slow, written: fast})
    staged = dict(zip(ex.substitute(tiled, placed), tiles.values(), strict=True))
    second = sweep.substitute(placed)
    from_tiles = {x: ex.load(buffer, (tile, fast, slow)) for x, buffer in staged.items()}
    values = ex.transform(second.values, lambda x: from_tiles.get(x, x))
    writes = tuple(w._replace(value=value) for w, value in zip(second.writes, values, strict=True))
    sweeps = Sweep(box, tuple(first)), Sweep(box, writes)
    scratch = dict.fromkeys(tiles.values(), 0)
    return replace(kernel, sweeps=sweeps, scratch=scratch, partition=Partition(1, 1))


def _partition(
    kernel: Kernel, _: int, buffers: Buffers, max_partials: int, one_block: int
) -> Kernel:
    if kernel.ordered:
        warps = min(-(-kernel.rows // ENOUGH_BLOCKS), THREADS // WARP)
        rows = THREADS if threads_per_row(kernel.ordered) == 1 else warps
        return replace(kernel, partition=Partition(rows, rows))
    first, *others = kernel.sweeps
    is_map = not others and not first.folded and not kernel.is_patch
    if is_map and (tiled := _transposed_through_scratch(kernel, buffers)):
        return tiled
    keeps_fastest = 0 not in first.folded and fastest_axis(first) not in first.folded
    is_plain = len(first.folded) in (0, len(first.box))
    if not others and (is_plain or (keeps_fastest and not isinstance(first, Product))):
        kernel = replace(kernel, sweeps=(_flattened(first),))
    sweeps, rows = kernel.sweeps, kernel.rows
    row_bytes = max(math.prod(sweep.box[1:]) * max(sweep.width, 4) for sweep in sweeps)
    # One 128-bit access for each thread, and up to four where there is work enough.
    least = THREADS * ALIGNMENT
    block_bytes = min(max(rows * row_bytes // ENOUGH_BLOCKS, least), 4 * least)
    block = _power_of_two_below(block_bytes // row_bytes)
    if any(len(sweep.box) > 1 and fastest_axis(sweep) == 0 for sweep in sweeps):
        block = max(block, WARP if rows >= WARP * WARP else WARP // 4)
        block = max(block, min(_power_of_two_below(rows // ENOUGH_BLOCKS), 4 * THREADS))
    if others and rows * row_bytes <= one_block:  # its barriers are then paid only once
        block = 2 * _power_of_two_below(rows)
    scratch_row = sum(buffer.nbytes // rows for buffer in kernel.scratch)
    fitting = min(SHARED_BYTES // max(scratch_row, 1), 2 * rows - 1)
    block = min(block, _power_of_two_below(fitting))
    blocks, per_chunk = -(-rows // block), 1
    if partials := kernel.partials:
        per_chunk = -(-blocks // max_partials)
        if any(write.buffer.shape for write in partials):
            per_chunk = max(per_chunk, ROWS_PER_PARTIAL // block)
            if not others:
                block, per_chunk = min(block * per_chunk, rows), 1
    return replace(kernel, partition=Partition(block * per_chunk, block))


def _worker_bytes(code: Block | Program) -> int:
    if isinstance(code, Program):
        return Nested(code).nbytes
    return 8 * THREADS * (2 + max(map(len, live_at_pauses(code).values()), default=0))


def target(
    options: Options, has_library: bool, workspace_bytes: Callable[[Invocation], int | None]
) -> Target:
    return Target(
        enough_rows=8 if options.stress else ENOUGH_BLOCKS // 2,
        long_row=16 if options.stress else 4096,
        scratch_bytes=SHARED_BYTES,
        library_product=(512 if options.stress else LIBRARY_PRODUCT) if has_library else 2**63,
        stacked_product=16**3,
        library_matrix=32 * 32,
        has_thread_per_element=True,
        queues_ahead=True,
        vector_bytes=8 * THREADS * WARP,
        strip_elements=16 if options.stress else 1 << 20,
        longest_run=8 if options.stress else THREADS,
        shared_matrix_bytes=256 if options.stress else SMALL_MATRIX_BYTES,
        summed_matrix_bytes=256 if options.stress else SMALL_MATRIX_BYTES,
        member_bytes=MEMBER_BYTES,
        crew=Crew(THREADS, MAX_WORKERS, 4_000_000, _worker_bytes),
        workspace_bytes=workspace_bytes,
        choose_team=lambda _: ENOUGH_BLOCKS,
        partition=functools.partial(
            _partition,
            max_partials=5 if options.stress else MAX_PARTIALS,
            one_block=0 if options.stress else ONE_BLOCK_BYTES,
        ),
    )
