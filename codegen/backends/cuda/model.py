"""Estimates each pass of a program on two GPUs, from its plan and its machine code.

It is for comparing designs, and for finding where a measurement surprises. It measures nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codegen.backends.cuda import nvrtc
from codegen.backends.cuda.driver import Driver
from codegen.backends.cuda.mapping import choose_mapping
from codegen.backends.cuda.steps import Launch, Resident
from codegen.backends.cuda.target import THREADS, WARP, places, threads_per_row
from codegen.backends.executable import Modelled
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import traffic
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Call, Kernel, Members, Ordered, Sweep, kernels_in

SECTOR = 32  # bytes that move together
REGISTERS, MOST_THREADS = 65536, 2048  # of a multiprocessor
LATENCY = 0.4e-6  # of a load from memory or L2 that the next step needs
L1_LATENCY = 0.05e-6


class Gpu(NamedTuple):
    """From NVIDIA's data sheets, and the streaming and launch times of RRZE-HPC's gpu-benches."""

    multiprocessors: int
    shared_bytes: int
    operations: float  # for each second, in 32 bits; 64 take twice as long
    bandwidth: float
    cache_bytes: int
    cache_bandwidth: float
    launch: float  # as a node of a graph
    grid_barrier: float


GPUS = {
    "A100": Gpu(108, 164 << 10, 9.7e12, 1.75e12, 20 << 20, 4.0e12, 1.3e-6, 1.3e-6),
    "H100": Gpu(132, 228 << 10, 33e12, 3.0e12, 25 << 20, 5.5e12, 1.3e-6, 1.1e-6),
}
_ARCHITECTURE = 90


class _Access(NamedTuple):
    """Of a warp to one array, at one step."""

    elements: int  # that the whole sweep touches
    sectors_per_request: float
    efficiency: float


def _warp(kernel: Kernel, sweep: Sweep, vectorise: bool) -> list[list[dict[int, ix.Index]]]:
    """The points of each thread of a warp, in the middle of the sweep."""
    if isinstance(sweep, Ordered):
        moving = int(threads_per_row(sweep) > 1)
        middle = {k: n // 2 // WARP * WARP for k, n in enumerate(sweep.box)}
        lanes = range(min(WARP, sweep.box[moving]))
        return [[{k: ix.fixed(n + t * (k == moving)) for k, n in middle.items()}] for t in lanes]
    m = choose_mapping(sweep, kernel, vectorise)
    block = ix.fixed(kernel.rows // kernel.partition.block_rows // 2)
    fast = m.term_threads if m.terms_are_contiguous else m.item_threads
    pairs = (divmod(t, fast)[:: 1 if m.terms_are_contiguous else -1] for t in range(WARP))
    return [
        [m.axes(block, ix.fixed(item), ix.fixed(term), lane) for lane in range(m.pack)]
        for item, term in pairs
        if item < m.items and term < m.terms
    ]


def _accesses(kernel: Kernel, sweep: Sweep, vectorise: bool) -> Iterator[tuple[Buffer, _Access]]:
    """What a thread reads of an array at one step counts together, as L1 serves the repeats."""
    by_array: dict[Buffer, list[ix.Index]] = defaultdict(list)
    for buffer, index in places(sweep):
        if buffer.shape and buffer not in kernel.scratch:
            by_array[buffer].append(ix.ravel(index, buffer.shape))
    warp = _warp(kernel, sweep, vectorise)
    for buffer, flats in by_array.items():
        size, axes = buffer.dtype.itemsize, set().union(*(flat.axes() for flat in flats))
        elements = min(math.prod(sweep.box[k] for k in axes if k >= 0), buffer.size)
        if any(isinstance(atom, ix.Operand) for flat in flats for atom in flat.atoms()):
            continue  # where it goes depends on the data
        requests = [
            {flat.substitute(point).offset * size for thread in warp for point in thread}
            for flat in dict.fromkeys(flats)
        ]
        sectors = [{at // SECTOR for at in request} for request in requests]
        used = len(set().union(*requests)) * size
        # A run that starts within a sector shares it with the next warp's.
        moved = min(len(set().union(*sectors)), _runs_sectors(set().union(*requests), size))
        efficiency = 1.0 if used <= SECTOR // 2 else min(used / (moved * SECTOR), 1)
        yield buffer, _Access(elements, sum(map(len, sectors)) / len(sectors), efficiency)


def _runs_sectors(offsets: set[int], size: int) -> int:
    """If each run of neighbouring elements were to start a sector."""
    starts = sorted(at for at in offsets if at - size not in offsets)
    ends = sorted(at + size for at in offsets if at + size not in offsets)
    return sum(-(-(end - start) // SECTOR) for start, end in zip(starts, ends, strict=True))


def _barriers(kernel: Kernel, vectorise: bool) -> int:
    if kernel.ordered:
        return 0
    count = len(kernel.sweeps) * (len(kernel.sweeps) > 1)
    for sweep in kernel.sweeps:
        m = choose_mapping(sweep, kernel, vectorise)
        span = m.term_threads * (1 if m.terms_are_contiguous else m.item_threads)
        if m.term_threads > 1 and span > WARP and 0 not in sweep.folded:
            folds = sum(bool(write.fold) for write in sweep.writes) * m.item_pack
            count += 2 * folds * -(-m.items // m.item_threads)
    return count


def _operations(each: Kernel | Call) -> float:
    if isinstance(each, Call | Members):
        return 16 * each.work
    return sum(x.points * (ex.cost(x.values) + 2) * max(x.width / 4, 1) for x in each.sweeps)


def _resident(own: nvrtc.Resources, gpu: Gpu) -> int:
    """Blocks on a multiprocessor. A thread's registers come in eights."""
    by_registers = REGISTERS // (THREADS * max(-(-own.registers // 8) * 8, 8))
    return min(by_registers, MOST_THREADS // THREADS, gpu.shared_bytes // (own.shared_bytes + 1024))


def _kernel(
    kernel: Kernel,
    name: str,
    runs: float,
    step: Launch | Resident,
    own: nvrtc.Resources,
    packs: bool,
) -> Modelled:
    found = [pair for sweep in kernel.sweeps for pair in _accesses(kernel, sweep, packs)]
    weights = [access.elements * buffer.dtype.itemsize for buffer, access in found]

    def mean(values: Sequence[float], default: float) -> float:
        total = sum(weights)
        return (
            sum(w * x for w, x in zip(weights, values, strict=True)) / total if total else default
        )

    waste = mean([1 / access.efficiency for _, access in found], 1)
    moved = round(traffic.pass_bytes(kernel) * waste)
    is_resident = isinstance(step, Resident)
    blocks = min(kernel.chunks, step.most_blocks) if isinstance(step, Resident) else kernel.chunks
    barriers, steps = _barriers(kernel, packs), -(-kernel.rows // kernel.partition.block_rows)
    if sweep := kernel.ordered:
        chain = sweep.points / kernel.rows / threads_per_row(sweep) / (8 if sweep.is_running else 1)
    else:
        chain = len(kernel.sweeps) + barriers / 10

    latency = L1_LATENCY if is_resident and blocks == 1 else LATENCY

    def seconds(gpu: Gpu) -> float:
        at_once = min(blocks, _resident(own, gpu) * gpu.multiprocessors)
        share = min(blocks / gpu.multiprocessors, 1)
        bandwidth = gpu.cache_bandwidth if moved <= gpu.cache_bytes else gpu.bandwidth
        busy = max(moved / bandwidth, _operations(kernel) / gpu.operations) / share
        start = gpu.grid_barrier * (blocks > 1) if is_resident else gpu.launch
        return start + max(busy, -(-steps // at_once) * chain * latency)

    return Modelled(
        name=name,
        runs=runs,
        blocks=blocks,
        registers=own.registers,
        spilled_bytes=own.spilled_bytes,
        occupancy=_resident(own, GPUS["H100"]) * THREADS / MOST_THREADS,
        barriers=barriers,
        sectors_per_request=mean([access.sectors_per_request for _, access in found], 0),
        efficiency=1 / waste,
        traffic=moved,
        seconds={device: seconds(gpu) for device, gpu in GPUS.items()},
    )


def _library(call: Call, name: str, runs: float) -> Modelled:
    """As if it reached the device's limits, with fused multiply-adds."""
    moved = traffic.pass_bytes(call)
    seconds = {
        device: gpu.launch + max(moved / gpu.bandwidth, _operations(call) / gpu.operations)
        for device, gpu in GPUS.items()
    }
    return Modelled(name, runs, 0, 0, 0, 0, 0, 0, 1, moved, seconds)


def estimates(driver: Driver) -> list[Modelled]:
    program, options = driver.program, driver.options
    resources = nvrtc.resources(driver.code.source, _ARCHITECTURE, fastmath=options.fastmath)
    homes: dict[Kernel, Launch | Resident] = {}
    for step in driver.every:
        if isinstance(step, Resident):
            homes |= dict.fromkeys(kernels_in(step.block), step)
        elif isinstance(step, Launch) and step.kernel:
            homes[step.kernel] = step
    packs = options.enabled("vectorise")
    return [
        _library(each, program.passes[each], runs)
        if isinstance(each, Call)
        else _kernel(
            each, program.passes[each], runs, homes[each], resources[homes[each].name], packs
        )
        for each, runs in traffic.weighted_passes(program.body)
    ]
