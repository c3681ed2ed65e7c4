"""Merges stages into kernels, and orders them with the statements that do not fuse.

Each stage joins the kernel with which it shares the most memory, unless it needs more than its own
row of that kernel, or a path would leave the kernel and come back.
"""

from __future__ import annotations

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import program as pg
from codegen.schedule.buffer import Arrays, Buffer
from codegen.schedule.demand import MAX_OPERATIONS
from codegen.schedule.expr import Expr
from codegen.schedule.stage import Reach, Stage, Step, reach
from codegen.schedule.target import Target

# Budgets that keep kernels within the registers, and the search linear.
MAX_BUFFERS = 48  # in one sweep
MAX_SWEEPS = 32
MAX_KERNEL_COST = 1024
MAX_CANDIDATES = 16


@dataclass(eq=False)
class _Group:
    """A kernel in the making, or statements."""

    number: int
    statements: pg.Block = ()
    stages: list[Stage] = field(default_factory=list)
    sweeps: list[pg.Sweep] = field(default_factory=list)
    sealed: set[int] = field(default_factory=set)  # sweeps that take no more stages
    touched: set[Buffer] = field(default_factory=set)
    cost: int = 0
    why_apart: str = ""
    after: set[_Group] = field(default_factory=set)
    ancestors: int = 0  # a bit for each kernel that must run before
    bit: int = 0


def fuse(steps: Sequence[Step], outputs: Arrays, target: Target, options: Options) -> pg.Block:
    fusion = _Fusion(options)
    for step in steps:
        fusion.add(step)
    readers: dict[Buffer, set[_Group | None]] = defaultdict(set)
    for buffer in outputs:
        readers[buffer.slot].add(None)
    for group in fusion.groups:
        loaded = (each.payload.slot for sweep in group.sweeps for each in sweep.loads)
        for slot in (*loaded, *set.union(*_uses(group.statements))):
            readers[slot].add(group)
    block: list[pg.Statement] = []
    for group in _ordered(fusion.groups):
        block.extend(_kernel(group, readers, target) if group.stages else group.statements)
    return tuple(block)


class _Fusion:
    def __init__(self, options: Options) -> None:
        self.groups: list[_Group] = []
        self._options = options
        self._kernels: list[_Group] = []
        self._writer: dict[Buffer, _Group] = {}
        self._readers: dict[Buffer, list[_Group]] = defaultdict(list)
        self._sweep_of: dict[Buffer, tuple[Stage, int]] = {}
        self._last_check: list[_Group] = []

    def add(self, step: Step) -> None:
        if isinstance(step, Stage):
            reads, writes = {each.payload.slot for each in step.sweep.loads}, {step.write.buffer}
        else:
            reads, writes = _uses(step)
        after = {self._writer[slot] for slot in reads | writes if slot in self._writer}
        after.update(reader for slot in writes for reader in self._readers.pop(slot, ()))
        if isinstance(step, Stage):
            group = self._place(step, after)
        else:
            group = self._new_group(step)
            if not _is_scalar(step):  # a loop could spin for ever on what a check has refused
                after.update(self._last_check)
            if isinstance(step[0], pg.Check):
                self._last_check = [group]
        self._follow(group, after - {group})
        self._writer |= dict.fromkeys(writes, group)
        for slot in reads - writes:
            self._readers[slot].append(group)

    def _new_group(self, statements: pg.Block = ()) -> _Group:
        self.groups.append(_Group(len(self.groups), statements))
        return self.groups[-1]

    def _follow(self, group: _Group, after: set[_Group]) -> None:
        group.after |= after
        inherited = 0
        for other in after:
            inherited |= other.ancestors | other.bit
        if inherited & ~group.ancestors:
            group.ancestors |= inherited
            if len(group.stages) > 1:  # it may have descendants already, even among earlier groups
                for other in self.groups:
                    other.ancestors |= inherited if other.ancestors & group.bit else 0

    def _place(self, stage: Stage, after: set[_Group]) -> _Group:
        candidates = self._kernels[-MAX_CANDIDATES:] if self._options.enabled("fuse") else []
        shared = {kernel: _shared_bytes(stage, kernel) for kernel in candidates}
        reasons = []
        for kernel in sorted(candidates, key=lambda each: (-shared[each], -each.number)):
            reasons.append(self._join(stage, kernel, after))
            if not reasons[-1]:
                return kernel
        kernel = self._new_group()
        kernel.bit, kernel.why_apart = 1 << len(self._kernels), reasons[0] if reasons else ""
        self._kernels.append(kernel)
        self._append(stage, stage.sweep, kernel, 0)
        return kernel

    def _append(self, stage: Stage, sweep: pg.Sweep, kernel: _Group, position: int) -> None:
        """`sweep` holds `stage`, and replaces the one at `position` or else follows the last."""
        kernel.sweeps[position : position + 1] = [sweep]
        kernel.stages.append(stage)
        kernel.touched |= {stage.write.buffer, *(each.payload for each in stage.sweep.loads)}
        kernel.cost += ex.cost(stage.sweep.values) + 1
        kernel.sealed |= {position} if stage.combines else set()
        self._sweep_of[stage.write.buffer] = stage, position

    def _join(self, stage: Stage, kernel: _Group, after: set[_Group]) -> str:
        """Adds `stage` to `kernel`, or says why not."""
        if any(other.ancestors & kernel.bit for other in after):
            return "it needs a value that is known only once an earlier kernel has ended"
        earliest = 0
        for producer, position, label in self._producers(stage, kernel):
            if label is Reach.GLOBAL:
                is_total = 0 in producer.sweep.folded
                needs = "the whole reduction" if is_total else "other rows of the value"
                return f"it needs {needs} at {producer.origin.short}"
            earliest = max(earliest, position + (label is Reach.ROW))
        if kernel.sweeps[0].box[0] != stage.sweep.box[0]:
            return f"it has {stage.sweep.box[0]} rows, not {kernel.sweeps[0].box[0]}"
        if kernel.sweeps[0].limit(0) is not stage.sweep.limit(0):
            return "its rows stop at another length"
        if kernel.cost > MAX_KERNEL_COST:
            return "the kernel before it is full"
        for position in range(earliest, 0 if stage.combines else len(kernel.sweeps)):
            merged = None if position in kernel.sealed else _merged(kernel.sweeps[position], stage)
            if merged:
                self._append(stage, merged, kernel, position)
                return ""
        if not self._options.enabled("rows"):
            return "sweeps are not to share rows"
        if len(kernel.sweeps) >= MAX_SWEEPS:
            return "the kernel before it is full"
        self._append(stage, stage.sweep, kernel, len(kernel.sweeps))
        return ""

    def _producers(self, stage: Stage, kernel: _Group) -> Iterator[tuple[Stage, int, Reach]]:
        loads: dict[Buffer, list[Expr]] = defaultdict(list)
        for each in stage.sweep.loads:
            loads[each.payload].append(each)
        for buffer, found in loads.items():
            if self._writer.get(buffer.slot) is kernel:
                producer, position = self._sweep_of[buffer]
                yield producer, position, reach(producer.sweep, producer.write, stage.sweep, found)


def _uses(statements: pg.Block) -> tuple[set[Buffer], set[Buffer]]:
    """For the order of statements, giving a buffer a new meaning is as good as writing it."""
    reads, writes = pg.slot_accesses(statements)
    renames = (each for each in pg.walk(statements) if isinstance(each, pg.Rename))
    return reads, writes.union(target.slot for each in renames for target in each.targets)


def _shared_bytes(stage: Stage, kernel: _Group) -> int:
    read = {each.payload for each in stage.sweep.loads if each.index}
    return sum(buffer.nbytes for buffer in read & kernel.touched)


def _merged(sweep: pg.Sweep, stage: Stage) -> pg.Sweep | None:
    """`sweep` with `stage` inside it, taking from registers what the sweep writes."""
    own = stage.sweep
    if (sweep.box, sweep.limits) != (own.box, own.limits) or (
        sweep.folded and own.folded and sweep.folded != own.folded
    ):
        return None
    if len(sweep.writes) >= MAX_BUFFERS // 2 or pg.Product in (type(sweep), type(own)):
        return None
    made = {write.buffer: write.value for write in sweep.writes}
    (value,) = ex.transform(own.values, lambda leaf: made.get(leaf.payload, leaf))
    writes = (*sweep.writes, stage.write._replace(value=value))
    merged = pg.Sweep(own.box, writes, sweep.folded | own.folded, own.limits)
    buffers = len({each.payload for each in merged.loads if each.index}) + len(merged.writes)
    is_within_budget = buffers <= MAX_BUFFERS and ex.cost(merged.values) <= 2 * MAX_OPERATIONS
    return merged if is_within_budget else None


def _is_scalar(statements: pg.Block) -> bool:
    return all(isinstance(each, pg.Assign | pg.Check) for each in statements)


def _ordered(groups: Sequence[_Group]) -> Iterator[_Group]:
    """In the order of the source, but with scalar arithmetic as early as it can be."""
    sorter = graphlib.TopologicalSorter({group: group.after for group in groups})
    sorter.prepare()
    ready: list[tuple[bool, int]] = []
    while sorter.is_active():
        for each in sorter.get_ready():
            is_late = bool(each.stages) or not _is_scalar(each.statements)
            heapq.heappush(ready, (is_late, each.number))
        group = groups[heapq.heappop(ready)[1]]
        yield group
        sorter.done(group)


def _kernel(group: _Group, readers: dict[Buffer, set[_Group | None]], target: Target) -> pg.Block:
    """Drops the writes that nothing reads, and keeps in scratch those that no other kernel does."""
    scratch: dict[Buffer, int] = {}
    room = target.scratch_bytes
    sweeps = []
    for sweep in group.sweeps:
        writes = tuple(write for write in sweep.writes if readers[write.buffer.slot])
        for write in writes:
            buffer, dimension = write.buffer, write.row_dimension
            row_bytes = buffer.nbytes // sweep.box[0]
            if readers[buffer.slot] == {group} and dimension is not None and row_bytes <= room:
                scratch[buffer], room = dimension, room - row_bytes
        if writes:
            folded = sweep.folded if any(write.fold for write in writes) else frozenset()
            sweeps.append(replace(sweep, writes=writes, folded=folded))
    origins = tuple(dict.fromkeys(stage.origin for stage in group.stages))
    copies = tuple(f"at {x.origin.short}, as {x.why_copied}" for x in group.stages if x.why_copied)
    return (pg.Kernel(tuple(sweeps), origins, group.why_apart, copies, scratch),) if sweeps else ()
