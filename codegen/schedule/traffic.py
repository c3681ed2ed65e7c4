"""Counts the passes, the work and the memory traffic of statements."""

import math
from collections import defaultdict
from collections.abc import Iterator

from codegen.graph.node import Shape, toposort
from codegen.graph.primitives import UNBOUNDED
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.index import Indices
from codegen.schedule.program import Assign, Block, Call, Kernel, Loop, Members, Put, Sweep, blocks

UNKNOWN_TRIPS = 100  # assumed for a loop whose length is found as it runs


def _touched(index: Indices, sweep: Sweep) -> int:
    axes = set().union(*(each.axes() for each in index))
    if ix.ENTRY in axes:  # each row has entries of its own
        segments = (x.payload.mean_length for x in toposort(sweep.values) if x.op == "segment")
        return int(math.prod(sweep.box[k] for k in axes | {0} if k >= 0) * max(segments))
    return math.prod(sweep.box[k] for k in axes if k >= 0)


def pass_bytes(each: Kernel | Call) -> int:
    """What it reads and writes, counting each element once in each direction."""
    if isinstance(each, Call):
        return sum(buffer.nbytes for buffer in each.arrays)
    if isinstance(each, Members):
        return sum(buffer.nbytes for buffer in (*each.operands, *each.results))
    read: dict[Buffer, int] = defaultdict(int)
    written: dict[Buffer, int] = {}
    for sweep in each.sweeps:
        for load in sweep.loads:
            if load.index and load.payload not in written:
                read[load.payload] += _touched(load.index, sweep) * load.dtype.itemsize
        for buffer, index, _, _ in sweep.writes:
            part = _touched(index, sweep) * buffer.dtype.itemsize
            written[buffer] = part if each.is_patch else buffer.nbytes
    amounts = (*read.items(), *written.items())
    return sum(min(amount, b.nbytes) for b, amount in amounts if b not in each.scratch)


def passes(block: Block) -> list[Kernel | Call]:
    """Those of one run through `block`: an inner loop once, and of two branches the costlier."""
    found: list[Kernel | Call] = []
    for statement in block:
        inner = [passes(each) for each in blocks(statement)]
        own = [statement] if isinstance(statement, Kernel | Call) else []
        found += max(inner, key=lambda each: sum(map(pass_bytes, each)), default=own)
    return found


def moved_bytes(block: Block) -> int:
    return sum(map(pass_bytes, passes(block)))


def outer_loops(block: Block) -> Iterator[Loop]:
    for statement in block:
        if isinstance(statement, Loop):
            yield statement
        else:
            for inner in blocks(statement):
                yield from outer_loops(inner)


def trips(loop: Loop) -> int:
    if loop.iterations:
        return loop.iterations.expected
    if loop.count.op != "const":
        return UNKNOWN_TRIPS
    count = max(int(loop.count.value), 0)
    return count if count != UNBOUNDED and loop.going.op == "const" else min(count, UNKNOWN_TRIPS)


def weighted_passes(block: Block, runs: float = 1) -> Iterator[tuple[Kernel | Call, float]]:
    """Each pass that the team shares, with how often it is expected to run."""
    for statement in block:
        if isinstance(statement, Kernel | Call):
            yield statement, runs
        inner = () if isinstance(statement, Loop) and statement.is_alone else blocks(statement)
        repeats = trips(statement) if isinstance(statement, Loop) else 1
        for each in inner:  # branches are taken equally often
            yield from weighted_passes(each, runs * repeats / len(inner))


def total_work(block: Block) -> float:
    """Of scalar statements too, in the units of `Kernel.work`."""
    total = 0.0
    for each in block:
        if isinstance(each, Kernel | Call):
            total += each.work + 16
        elif isinstance(each, Assign | Put):
            total += ex.cost([each.value]) + isinstance(each, Put)
        elif inner := blocks(each):
            repeats = trips(each) if isinstance(each, Loop) else 1
            total += repeats * (1 + sum(map(total_work, inner)) / len(inner))
    return total


def reread_boxes(block: Block) -> frozenset[Shape]:
    """The shapes of matrices that are summed across rows, then read by a later kernel for each row.

    With columns for rows, the two would be one pass.
    """
    summed: set[tuple[Buffer, Shape]] = set()
    found: set[Shape] = set()
    for kernel in (each for each in block if isinstance(each, Kernel)):
        matrices = [
            (sweep.folded, (each.payload, sweep.box))
            for sweep in kernel.sweeps
            for each in sweep.loads
            if len(sweep.box) == 2 and each.axes == {0, 1}
        ]
        found.update(key[1] for folded, key in matrices if folded == {1} and key in summed)
        summed.update(key for folded, key in matrices if folded == {0})
    return frozenset(found)
