"""Checks a finished Program by running it on names instead of numbers.

It follows pointers through swaps, and loops through their back edges. Every read must find the
value that it expects, no two members may race, and a kernel may touch only its own rows of what it
writes. It runs on every compilation. It is a bounded check and no proof: it follows a few paths,
and each loop for up to three iterations.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Set

from codegen.schedule import program as pg
from codegen.schedule import wavefront
from codegen.schedule.buffer import Buffer
from codegen.schedule.stage import Reach, reach

MAX_PATHS = 4  # through branches and loops that are followed at once


class HazardError(AssertionError):
    """The scheduler made a program that could compute the wrong result."""


class _State:
    def __init__(self, program: pg.Program) -> None:
        self.program = program
        self.region = {slot: slot for slot in program.slots}  # named by the slot that starts there
        self.value: dict[Buffer, object] = {each: object() for each in program.arguments}
        self.content = dict(self.value)  # of each region
        self.read: set[Buffer] = set()  # regions, since the last barrier
        self.written: set[Buffer] = set()

    def fork(self) -> _State:
        other = copy.copy(self)
        vars(other).update({k: copy.copy(v) for k, v in vars(self).items() if k != "program"})
        return other

    def expect(self, buffer: Buffer) -> None:
        if not buffer.nbytes:
            return
        region = self.region.get(buffer.slot)
        found = self.content.get(region) if region else self.value.get(buffer)
        if found is None or found is not self.value.get(buffer):
            raise HazardError(f"{buffer} is read after it was overwritten, or before it was made.")

    def race(self, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        read, written = ({self.region[b.slot] for b in each if b.shape} for each in (reads, writes))
        for region in sorted(read | written):
            rivals = self.program.memory.overlapping(region)
            if rivals & self.written or (region in written and rivals & self.read):
                raise HazardError(f"A barrier is missing before the memory of {region} is used.")
        self.read |= read
        self.written |= written

    def write(self, buffer: Buffer) -> None:
        self.value[buffer] = object()
        if buffer.shape:
            region = self.region[buffer.slot]
            for other in self.program.memory.overlapping(region):
                self.content.pop(other, None)
            self.content[region] = self.value[buffer]


def check_hazards(program: pg.Program) -> None:
    for state in _run(program.body, [_State(program)], depth=0, racing=True):
        for result in program.results:
            state.expect(result)


def _run(block: pg.Block, states: list[_State], depth: int, racing: bool) -> list[_State]:
    for statement in block:
        if isinstance(statement, pg.Kernel):
            _check_kernel(statement, states[0])
        for state in states:
            _step(statement, state, racing)
        if isinstance(statement, pg.If):
            others = _run(statement.otherwise, [state.fork() for state in states], depth, racing)
            pairs = itertools.zip_longest(_run(statement.then, states, depth, racing), others)
            states = [state for pair in pairs for state in pair if state][:MAX_PATHS]
        elif isinstance(statement, pg.Loop):
            skipped = states[0].fork()
            for _ in range(3 if depth < 2 else 2 if depth < 5 else 1):
                states = _run(statement.body, states, depth + 1, racing)
            states = [*states[: MAX_PATHS - 1], skipped]
        elif isinstance(statement, pg.Wavefront):
            _check_wavefront(statement, states[0].program)
            for state in states:
                state.race(*pg.slot_accesses(statement.body))
                state.read, state.written = set(), set()
            states = _run(statement.body, states, depth, racing=False)
    return states


def _step(statement: pg.Statement, state: _State, racing: bool) -> None:
    if isinstance(statement, pg.Barrier):
        state.read, state.written = set(), set()
    elif isinstance(statement, pg.Swap):
        a, b = statement.first.slot, statement.second.slot
        state.region[a], state.region[b] = state.region[b], state.region[a]
    elif isinstance(statement, pg.Rename):
        values = [state.value.get(source) for source in statement.sources]
        state.value |= zip(statement.targets, values, strict=True)
        for target in statement.targets:
            state.expect(target)
    reads, writes = pg.accesses(statement)
    is_partial = isinstance(statement, pg.Kernel) and statement.is_patch
    is_partial |= isinstance(statement, pg.Put) and statement.buffer.shape != (1,)
    for buffer in (*reads, *writes) if is_partial else reads:
        if buffer not in writes or is_partial:
            state.expect(buffer)
    if racing:
        state.race(reads, writes)
    for buffer in writes:
        state.write(buffer)


def _check_kernel(kernel: pg.Kernel, state: _State) -> None:
    def regions(buffer: Buffer) -> Set[Buffer]:
        return state.program.memory.overlapping(region(buffer))

    def region(buffer: Buffer) -> Buffer:
        return buffer if buffer in kernel.scratch else state.region.get(buffer.slot, buffer)

    written: dict[Buffer, tuple[int, pg.Write]] = {}
    for at, sweep in enumerate(kernel.sweeps):
        for write in sweep.writes:
            if regions(write.buffer) & written.keys():
                raise HazardError(f"One kernel writes {write.buffer} and more to the same memory.")
            written[region(write.buffer)] = at, write
    for k, sweep in enumerate(kernel.sweeps):
        for load in sweep.loads:
            buffer = load.payload
            for at, write in map(written.__getitem__, regions(buffer) & written.keys()):
                is_in_order = k > at if buffer is write.buffer and not kernel.is_patch else k <= at
                allowed = Reach.POINT if k == at else Reach.ROW
                is_aligned = is_in_order and buffer.slot is write.buffer.slot
                if not is_aligned or reach(kernel.sweeps[at], write, sweep, [load]) > allowed:
                    raise HazardError(f"A kernel reads {buffer} where it writes {write.buffer}.")


def _check_wavefront(front: pg.Wavefront, program: pg.Program) -> None:
    kernels = pg.kernels_in(front.body)
    (chunk_rows, *others) = {kernel.partition.chunk_rows for kernel in kernels}
    found = wavefront.shift(front.body, program.memory.rotation)
    is_near = found and found[1] <= front.periodic and wavefront.fits(kernels, chunk_rows, *found)
    if others or not is_near:
        raise HazardError("A wavefront's kernels depend on rows beyond the neighbouring chunks.")
    slots = set.union(*pg.slot_accesses(front.body))
    if any(len(program.memory.overlapping(slot) & slots) > 1 for slot in slots):
        raise HazardError("Two arrays of a wavefront share memory.")
