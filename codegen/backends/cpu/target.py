"""The Target of the host: how many threads a program gets, and how rows are cut into blocks."""

import functools
import math
from dataclasses import replace

from codegen.backends.cpu import blas, machine, owners, routines
from codegen.backends.cpu.emit import worker_bytes
from codegen.backends.cpu.lanes import LANES
from codegen.backends.cpu.products import streams_across
from codegen.backends.cpu.routines.algebra import THREADED_WORK
from codegen.graph.routine import Invocation
from codegen.options import Options
from codegen.schedule import traffic
from codegen.schedule.buffer import Buffers
from codegen.schedule.program import Block, Kernel, Partition, Product, Sweep
from codegen.schedule.target import Crew, Target
from codegen.schedule.wavefront import MAX_DEPTH

# In vector instructions for each member: enough to hide a barrier, and to be worth waking for.
WORK_PER_BARRIER = 5_000
WORK_PER_CALL = 100_000
# Where BLAS keeps threads of its own, they meet ours, and each call can lose a whole time slice.
STALL_WORK = 5_000_000

BLOCK_BYTES = 16384  # of a sweep's widest array, so that the next sweep finds it in L1
STREAM_BYTES = 8192  # the same for a lone sweep, of which a wavefront keeps many in cache
JAMMED_ROWS = 4  # are summed in registers before they are added to a column's partial result
PRODUCT_ROWS = 48  # share a run of the other operand while it is in L1
LANE_ROWS = 1024  # where memory runs across rows, a block must span a page of it to stream
BLOCKS_PER_CHUNK = 64  # bounds the length of a running sum
MAX_CHUNKS = 4096
MANY_TURNS = 8  # blocks for each member, from which one more or less hardly matters


def _workspace_bytes(invocation: Invocation, limit: int) -> int | None:
    native = routines.planned(invocation, limit)
    return native.workspace_bytes if native else None


def _team(block: Block, limit: int) -> int:
    """A team of one leaves BLAS its threads. Any other takes them away, if it can."""
    passes = list(traffic.weighted_passes(block))
    ours = either = theirs = 0.0  # the work that would be shared by our team, by both, or by BLAS
    for each, runs in passes:
        if isinstance(each, Kernel):
            ours += each.work * runs * (owners.dealt(each, limit).rows > 1)
            continue
        native, is_blas = routines.planned(each.what, limit), each.what.routine.uses_blas
        if is_blas and (not native or (native.uses_blas and not blas.thread_controls())):
            theirs += 4 * (each.work + STALL_WORK) * runs
        elif native and native.members > 1:
            either += each.work * runs * is_blas
            ours += each.work * runs * (not is_blas)
        elif is_blas and each.work > THREADED_WORK:
            theirs += each.work * runs / 2
    if theirs > ours:
        return 1
    work = ours + either
    per_pass = work / max(sum(runs for _, runs in passes), 1)
    sizes = range(2, int(min(limit, work / WORK_PER_CALL)) + 1)
    # A barrier gets slower as the team grows.
    return max((n for n in sizes if n * math.log2(n) * WORK_PER_BARRIER <= per_pass), default=1)


def _sums_columns(sweep: Sweep) -> bool:
    return 0 in sweep.folded and len(sweep.folded) < len(sweep.box)


def _runs_along_rows(sweep: Sweep) -> bool:
    """Whether some matrix that varies along every axis is contiguous across rows."""
    indices = [x.index for x in sweep.loads if len(x.axes) == len(sweep.box) > 1]
    return any(index[-1].stride(0) in (1, -1) for index in indices)


def _has_product(kernel: Kernel) -> bool:
    return any(isinstance(sweep, Product) for sweep in kernel.sweeps)


def _block_rows(kernel: Kernel) -> int:
    sweeps = kernel.sweeps
    sums_columns = any(map(_sums_columns, sweeps))
    row_bytes = max(math.prod(sweep.box[1:]) * sweep.width for sweep in sweeps)
    rows = (BLOCK_BYTES if len(sweeps) > 1 or sums_columns else STREAM_BYTES) // row_bytes
    if any(isinstance(sweep, Product) and streams_across(sweep) for sweep in sweeps):
        rows = max(rows, LANE_ROWS // 2)
    elif _has_product(kernel):
        rows = max(rows, PRODUCT_ROWS)
    elif any(map(_runs_along_rows, sweeps)):
        rows = max(rows, LANE_ROWS)
    scratch_row = sum(buffer.nbytes // kernel.rows for buffer in kernel.scratch)
    rows = min(rows, 4 * machine.own_cache_bytes() // max(scratch_row, 1))
    return max(rows, JAMMED_ROWS if sums_columns else 1)


def _tiny_block_rows(kernel: Kernel) -> int:
    return max(_block_rows(kernel) // 512, 13 if _has_product(kernel) else 1)


def _whole_vectors(rows: int, block: int, team: int) -> int:
    """Rows for a block, so that per-row values fill vectors and each member gets a like share."""
    turns = max(round(rows / (team * block)), 1)
    if team == 1 or turns >= MANY_TURNS:
        return block - block % 16
    return -(-rows // (team * turns * 16)) * 16


def _partition(kernel: Kernel, team: int, _: Buffers, is_stress: bool) -> Kernel:
    if kernel.ordered:
        kernel = owners.dealt(kernel, team)
        return replace(kernel, partition=Partition(*[-(-kernel.rows // team)] * 2))
    rows = kernel.rows
    block = min(_tiny_block_rows(kernel) if is_stress else _block_rows(kernel), -(-rows // team))
    if 16 < block < rows:
        block = _whole_vectors(rows, block, team)
    chunks = blocks = -(-rows // block)
    if kernel.sweeps[0].limit(0):
        chunks = min(team, blocks)
    elif any(map(_sums_columns, kernel.sweeps)):  # each chunk costs a whole partial result
        chunks = team * -(-blocks // (team * BLOCKS_PER_CHUNK))
    if kernel.partials:
        chunks = min(chunks, MAX_CHUNKS)
    return replace(kernel, partition=Partition(block * -(-blocks // chunks), block))


def target(options: Options) -> Target:
    limit, own = machine.thread_limit(options), machine.own_cache_bytes()
    usual = Target(
        counts_exactly=True,
        is_general=options.largest_fixed is not None,
        barrier_work=WORK_PER_BARRIER // 2 * options.enabled("threads"),
        vector_bytes=machine.VECTOR_BYTES,
        strip_elements=512,
        steps_ahead=MAX_DEPTH * options.enabled("tile"),
        cached_state_bytes=limit * own,
        enough_rows=max(32, 2 * limit),
        long_row=4096,
        scratch_bytes=own // 4,
        library_product=8192,
        thin_product=64,
        shared_matrix_bytes=own // 2,  # beyond it, BLAS gains more by packing than fusion saves
        summed_matrix_bytes=1 << 16,
        cached_bytes=own // 4,
        member_bytes=own // 2,
        crew=Crew(LANES, limit, 4_000_000, worker_bytes),
        choose_team=functools.partial(_team, limit=limit),
        workspace_bytes=functools.partial(_workspace_bytes, limit=limit),
        partition=functools.partial(_partition, is_stress=options.stress),
        caches=(own * 3 // 4, max(own, machine.shared_cache_bytes() // (2 * max(limit, 2)))),
    )
    if not options.stress:
        return usual
    small = replace(usual, enough_rows=8, long_row=16, scratch_bytes=1024, caches=(0, 4096))
    return replace(
        small,
        barrier_work=2,
        strip_elements=16,
        steps_ahead=min(usual.steps_ahead, 3),
        cached_state_bytes=128,
        library_product=512,
        thin_product=9,
        shared_matrix_bytes=1024,
        summed_matrix_bytes=1024,
        choose_team=lambda _: limit,
    )
