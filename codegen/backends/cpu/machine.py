"""What this host offers, and the Target that follows from it."""

import functools
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.backends.toolchain import processor
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import traffic
from codegen.schedule.buffer import Buffers
from codegen.schedule.program import Block, Call, Kernel, Partition, Sweep, Write
from codegen.schedule.target import Target

MAX_THREADS = 256
VECTOR_BYTES = LINE_BYTES = 64

# In vector instructions for each member: enough to hide a barrier, and to be worth waking for.
WORK_PER_BARRIER = 5_000
WORK_PER_CALL = 100_000
# BLAS has threads of its own, and when they meet ours each call can lose a whole time slice.
STALL_WORK = 5_000_000

BLOCK_BYTES = 16384  # of a sweep's widest array, so that the next sweep finds it in L1
STREAM_BYTES = 8192  # the same for a lone sweep, of which a wavefront keeps many in cache
JAMMED_ROWS = 4  # are summed in registers before they are added to a column's partial result
PRODUCT_ROWS = 48  # share a run of the other operand while it is in L1
LANE_ROWS = 1024  # where memory runs across rows, a block must span a page of it to stream
BLOCKS_PER_CHUNK = 64  # bounds the length of a running sum
MAX_CHUNKS = 4096


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="ascii").strip()
    except OSError:
        return ""


def usable_cores() -> int:
    """Those that the process may run on, within its cgroup's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    legacy = "/sys/fs/cgroup/cpu/cpu.cfs_"
    text = (
        _read("/sys/fs/cgroup/cpu.max")
        or f"{_read(legacy + 'quota_us')} {_read(legacy + 'period_us')}"
    )
    quota, _, period = text.partition(" ")
    return (
        min(cores, math.ceil(int(quota) / int(period)))
        if quota.isdigit() and period.isdigit()
        else cores
    )


def thread_limit() -> int:
    chosen = os.environ.get("LAZYTENSOR_NUM_THREADS", "").strip()
    if chosen and not (chosen.isdecimal() and 1 <= int(chosen) <= MAX_THREADS):
        raise ValueError(f"LAZYTENSOR_NUM_THREADS is {chosen!r}, but takes 1 to {MAX_THREADS}.")
    return int(chosen) if chosen else min(usable_cores(), MAX_THREADS)


@functools.cache
def _cache_bytes(level: int, default: int) -> int:
    size = _read(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size[:-1]) * 1024 if size.endswith("K") else default


def own_cache_bytes() -> int:
    return _cache_bytes(2, 1 << 20)


def shared_cache_bytes() -> int:
    return _cache_bytes(3, 2 * own_cache_bytes())


class RegisterTile(NamedTuple):
    """Accumulators that fill three quarters of the vector registers."""

    rows: int
    strip_bytes: int


@functools.cache
def register_tile() -> RegisterTile:
    return RegisterTile(12, 128) if "avx512f" in processor() else RegisterTile(6, 64)


def product_axis(sweep: Sweep) -> int | None:
    """If a sweep sums each row's values times matrices that all rows share, their columns."""

    def columns(write: Write) -> int | None:
        if write.fold != "add" or write.value.op != "multiply" or write.buffer.dtype.kind != "f":
            return None
        shared, own = sorted(write.value.inputs, key=lambda operand: 0 in operand.axes)
        if not shared.is_array_load or 0 in shared.axes or ex.cost([own]) > 16:
            return None
        kept = shared.axes - own.axes - sweep.folded
        return next((k for k in kept if shared.index[-1].is_axis(k) and sweep.box[k] >= 4), None)

    first, *others = set(map(columns, sweep.writes))
    return None if others or 0 in sweep.folded else first


def _team(block: Block, limit: int) -> int:
    passes = list(traffic.weighted_passes(block))
    work = sum(each.work * runs for each, runs in passes if isinstance(each, Kernel))
    calls = ((each.work + STALL_WORK) * runs for each, runs in passes if isinstance(each, Call))
    if sum(calls) > work / 4:
        return 1
    per_pass = work / max(sum(runs for _, runs in passes), 1)
    return max(int(min(limit, per_pass / WORK_PER_BARRIER, work / WORK_PER_CALL)), 1)


def _row_bytes(sweep: Sweep) -> int:
    return math.prod(sweep.box[1:]) * sweep.width


def _partition(kernel: Kernel, team: int, _: Buffers, block_bytes: int | None = None) -> Kernel:
    sweeps, rows = kernel.sweeps, kernel.rows
    sums_columns = any(0 in sweep.folded and len(sweep.folded) < len(sweep.box) for sweep in sweeps)
    is_tuned = block_bytes is None
    block_bytes = block_bytes or (BLOCK_BYTES if len(sweeps) > 1 or sums_columns else STREAM_BYTES)
    block = max(block_bytes // max(map(_row_bytes, sweeps)), JAMMED_ROWS if sums_columns else 1)
    if is_tuned and any(map(product_axis, sweeps)):
        block = max(block, PRODUCT_ROWS)
    elif is_tuned and any(_runs_along_rows(sweep) for sweep in sweeps if len(sweep.box) > 1):
        block = max(block, LANE_ROWS)
    scratch_row = sum(buffer.nbytes // rows for buffer in kernel.scratch)
    block = min(block, max(4 * own_cache_bytes() // max(scratch_row, 1), 1))
    block = min(block, -(-rows // team))
    block -= block % 16 if 16 < block < rows else 0  # whole vectors of per-row values
    blocks = -(-rows // block)
    if sums_columns:  # each chunk costs a whole partial result
        chunks = min(team * -(-blocks // (team * BLOCKS_PER_CHUNK)), MAX_CHUNKS)
    else:
        chunks = min(blocks, MAX_CHUNKS) if kernel.partials else blocks
    return replace(kernel, partition=Partition(block * -(-blocks // chunks), block))


def _runs_along_rows(sweep: Sweep) -> bool:
    """Whether some array that varies along every axis is contiguous across rows."""
    indices = [x.index for x in sweep.loads if len(x.axes) == len(sweep.box) and x.index]
    return any(index[-1].stride(0) in (1, -1) for index in indices)


def target(options: Options) -> Target:
    limit = thread_limit()
    if options.stress:
        return Target(
            enough_rows=8,
            long_row=16,
            scratch_bytes=1024,
            library_product=512,
            thin_product=9,
            choose_team=lambda _: limit,
            partition=functools.partial(_partition, block_bytes=16),
            caches=(0, 4096),
        )
    own = own_cache_bytes()
    return Target(
        enough_rows=max(32, 2 * limit),
        long_row=4096,
        scratch_bytes=own // 4,
        library_product=8192,
        thin_product=64,
        choose_team=functools.partial(_team, limit=limit),
        partition=_partition,
        caches=(own * 3 // 4, max(own, shared_cache_bytes() // (2 * max(limit, 2)))),
    )
