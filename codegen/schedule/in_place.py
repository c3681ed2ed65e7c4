"""Lets buffers take the memory of dead ones: copies go, and carries are overwritten or rotated."""

from collections.abc import Collection, Sequence

from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import (
    Assign,
    Block,
    Kernel,
    Rename,
    Statement,
    Swap,
    accesses,
    slot_accesses,
    walk,
)
from codegen.schedule.stage import Reach, Stage, Step, reach


def remove_copies(
    steps: Sequence[Step], outputs: Sequence[Buffer], fixed: Collection[Buffer], options: Options
) -> tuple[list[Step], list[Buffer]]:
    """Drops each copy whose source could serve instead. The memory of `fixed` buffers cannot."""
    last_read: dict[Buffer, int] = {}
    first_change: dict[Buffer, int] = {}  # by a loop or a patch, after the copy that it works on
    for position, step in enumerate(steps):
        if isinstance(step, Stage):
            last_read |= {each.payload: position for each in step.sweep.loads}
            continue
        for statement in walk(step):
            reads, writes = accesses(statement)
            last_read |= dict.fromkeys(reads, position)
            changed = statement.targets if isinstance(statement, Rename) else writes
            for buffer in changed:
                first_change.setdefault(buffer, position)

    kept: dict[int, Step] = dict(enumerate(steps))
    served: dict[Buffer, Buffer] = {}
    taken = set(fixed)
    for position, step in enumerate(steps):
        if not isinstance(step, Stage) or (source := step.copied) is None or source in taken:
            continue
        copy = step.write.buffer
        if copy in first_change:
            user = first_change[copy]
            if last_read[source] >= user or not options.enabled("inplace"):
                continue
            copy.overwrites = source
            kept[user] = (Rename((copy,), (source,)), *_statements(kept[user]))
        elif copy in outputs:
            served[copy] = source
        else:
            continue
        taken.add(source)
        del kept[position]
    return list(kept.values()), [served.get(output, output) for output in outputs]


def _statements(step: Step) -> Block:
    assert not isinstance(step, Stage)
    return step


def overwrite(block: Block, new: Sequence[Buffer], old: Sequence[Buffer]) -> None:
    """Moves each array of `new` into one of `old` that is dead by then; its partner, if it can."""
    held = {buffer.slot for buffer in new}
    free = [buffer for buffer in old if buffer.shape and buffer.slot not in held]
    uses = [slot_accesses([statement]) for statement in block]
    homes = {buffer.slot for buffer in old}
    pairs = [*zip(new, old, strict=False), *((a, b) for a in new for b in free)]
    for output, dead in pairs:
        slot = output.slot
        fits = (slot.shape, slot.dtype) == (dead.shape, dead.dtype)
        if not fits or slot in homes or dead not in free:
            continue
        first = next((k for k, (_, writes) in enumerate(uses) if slot in writes), None)
        last = max((k for k, use in enumerate(uses) if dead.slot in use[0] | use[1]), default=-1)
        if first is not None and (
            last < first or (last == first and _reads_first(block[last], dead, slot))
        ):
            slot.overwrites = dead
            free.remove(dead)


def _reads_first(statement: Statement, old: Buffer, new: Buffer) -> bool:
    """Whether a kernel has read each element of `old` before it writes that element of `new`."""
    if not isinstance(statement, Kernel) or statement.is_patch:
        return False
    sweeps = statement.sweeps
    if any(write.buffer.slot is old.slot for sweep in sweeps for write in sweep.writes):
        return False
    at, write = next(
        (k, write)
        for k, sweep in enumerate(sweeps)
        for write in sweep.writes
        if write.buffer.slot is new
    )
    for k, sweep in enumerate(sweeps):
        if loads := [each for each in sweep.loads if each.payload.slot is old.slot]:
            allowed = Reach.ROW if k < at else Reach.POINT
            if k > at or reach(sweeps[at], write, sweep, loads) > allowed:
                return False
    return True


def back_edge(
    body: Block, carries: Sequence[Buffer], outputs: Sequence[Buffer], options: Options
) -> Block:
    """The statements that make `outputs` the next iteration's carries, all at once."""
    if options.enabled("inplace"):
        overwrite(body, outputs, carries)
    arrays = [(c, o) for c, o in zip(carries, outputs, strict=True) if c.shape and c.nbytes]
    holders = [output.slot for _, output in arrays]
    swaps = []
    for k, (carry, _) in enumerate(arrays):
        holder = holders[k]
        if holder is not carry.slot:
            swaps.append(Swap(carry, holder))
            holders = [holder if each is carry.slot else each for each in holders]
    return (*swaps, *_handed_over(outputs, carries))


def deliver(outputs: Sequence[Buffer], results: Sequence[Buffer]) -> Block:
    """Has a branch make its `outputs` in `results`, which the other branch shares."""
    for output, result in zip(outputs, results, strict=True):
        if output.shape:
            output.slot.overwrites = result
    return _handed_over(outputs, results)


def _handed_over(sources: Sequence[Buffer], targets: Sequence[Buffer]) -> Block:
    # Scalar outputs are always variables of their own, so the order of assignment is free.
    pairs = list(zip(targets, sources, strict=True))
    scalars = (Assign(target, ex.load(source)) for target, source in pairs if not target.shape)
    arrays = [(target, source) for target, source in pairs if target.shape and target.nbytes]
    return (*scalars, Rename(tuple(t for t, _ in arrays), tuple(s for _, s in arrays)))
