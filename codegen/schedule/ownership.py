"""Decides who owns each array's memory, for whole programs and for members alike.

Readers of an array are ordered before whatever writes into it. Lowering gives each writer a copy,
which goes if nothing else needs the original; carries are then overwritten or rotated.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, toposort
from codegen.graph.writes import is_only_written, updated_operands
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import program as pg
from codegen.schedule.buffer import Arrays, Buffer
from codegen.schedule.layout import is_thin
from codegen.schedule.stage import Reach, Stage, Step, reach


def _taken(node: Node) -> list[Node]:
    """The arrays into which `node` writes."""
    if isinstance(node, ops.Loop):
        return [x for k, x in enumerate(node.inputs[node.carried]) if is_only_written(node, k)]
    operands = updated_operands(node).values() if node.op == "cond" else [0] * node.is_write
    return [node.inputs[k] for k in operands]


def is_thin_read(node: Node) -> bool:
    is_read = node.op in ("slice", "dynamic_slice", "gather")
    is_limited = any(isinstance(each, ops.Inside) and each.axes for each in node.inputs[1:])
    return is_read and (is_limited or is_thin(node, prim.viewed(node.inputs[0])))


def reads_first(outputs: Sequence[Node]) -> tuple[list[Node], dict[Node, list[Node]]]:
    """An order for the nodes, and for each writer the readers of its array that precede it.

    Those are all that can: a reader comes later only if it needs the writer.
    """
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in (nodes := toposort(outputs)):
        if not node.is_view or is_thin_read(node):
            for source in dict.fromkeys(map(prim.viewed, node.inputs)):
                readers[source].append(node)
    before: dict[Node, list[Node]] = {}
    # For each node, a bit for every writer that must come no later. It is kept up to date.
    bits = {node: 1 << k for k, node in enumerate(filter(_taken, nodes))}
    needs: dict[Node, int] = {}
    for node in nodes:
        inherited = map(needs.__getitem__, node.inputs)
        needs[node] = functools.reduce(operator.or_, inherited, bits.get(node, 0))
    for writer, bit in bits.items():
        arrays = (prim.viewed(x) for x in _taken(writer) if x.size > 1)
        before[writer] = [x for array in arrays for x in readers[array] if not needs[x] & bit]
        added = functools.reduce(operator.or_, map(needs.__getitem__, before[writer]), 0)
        if added & ~needs[writer]:
            needs = {x: own | added if own & bit else own for x, own in needs.items()}
    return toposort(outputs, before=before), before


def remove_copies(
    steps: Sequence[Step], outputs: Arrays, fixed: Collection[Buffer], options: Options
) -> tuple[list[Step], list[Buffer]]:
    """Drops each copy whose source could serve instead. The memory of `fixed` buffers cannot."""
    last_read: dict[Buffer, int] = {}
    first_change: dict[Buffer, int] = {}  # by a loop or a patch, after the copy that it works on
    for position, step in enumerate(steps):
        if isinstance(step, Stage):
            last_read |= {each.payload: position for each in step.sweep.loads}
            continue
        for statement in pg.walk(step):
            reads, writes = pg.accesses(statement)
            last_read |= dict.fromkeys(reads, position)
            changed = statement.targets if isinstance(statement, pg.Rename) else writes
            for buffer in changed:
                first_change.setdefault(buffer, position)

    kept: dict[int, Step] = dict(enumerate(steps))
    served: dict[Buffer, Buffer] = {}
    taken, in_place = set(fixed), options.enabled("inplace")
    for position, step in enumerate(steps):
        if not isinstance(step, Stage) or (source := step.copied) is None:
            continue
        copy, user = step.write.buffer, first_change.get(step.write.buffer)
        if user is None and copy not in outputs:
            continue
        is_needed = user is not None and (last_read[source] >= user or not in_place)
        if source in taken or is_needed:
            why = "it belongs to the caller or to an outer block" * (source in fixed)
            kept[position] = replace(step, why_copied=why or "its old value is needed too")
            continue
        if user is None:
            served[copy] = source
        else:
            copy.overwrites = source
            statements = kept[user]
            assert not isinstance(statements, Stage)
            kept[user] = (pg.Rename((copy,), (source,)), *statements)
        taken.add(source)
        del kept[position]
    return list(kept.values()), [served.get(output, output) for output in outputs]


def overwrite(block: pg.Block, new: Arrays, old: Arrays) -> None:
    """Moves each array of `new` into one of `old` that is dead by then; its partner, if it can."""
    held = {buffer.slot for buffer in new}
    free = [buffer for buffer in old if buffer.shape and buffer.slot not in held]
    uses = [pg.slot_accesses([statement]) for statement in block]
    for (reads, _), statement in zip(uses, block, strict=True):  # what is passed on is needed too
        renames = (each for each in pg.walk([statement]) if isinstance(each, pg.Rename))
        reads.update(source.slot for each in renames for source in each.sources)
    homes = {buffer.slot for buffer in old}
    pairs = [*zip(new, old, strict=False), *((a, b) for a in new for b in free)]
    for output, dead in pairs:
        slot = output.slot
        fits = (slot.shape, slot.dtype) == (dead.shape, dead.dtype)
        if not fits or slot in homes or dead not in free:
            continue
        first = next((k for k, (_, writes) in enumerate(uses) if slot in writes), None)
        last = max((k for k, use in enumerate(uses) if dead.slot in use[0] | use[1]), default=-1)
        if first is None or last > first:
            continue
        if last < first or _reads_first(block[last], dead, slot):
            slot.overwrites = dead
            free.remove(dead)


def _reads_first(statement: pg.Statement, old: Buffer, new: Buffer) -> bool:
    """Whether a kernel has read each element of `old` before it writes that element of `new`."""
    if not isinstance(statement, pg.Kernel) or statement.is_patch:
        return False
    sweeps = statement.sweeps
    if any(write.buffer.slot is old.slot for sweep in sweeps for write in sweep.writes):
        return False
    writes = ((k, write) for k, sweep in enumerate(sweeps) for write in sweep.writes)
    at, write = next((k, write) for k, write in writes if write.buffer.slot is new)
    for k, sweep in enumerate(sweeps):
        if loads := [each for each in sweep.loads if each.payload.slot is old.slot]:
            allowed = Reach.ROW if k < at else Reach.POINT
            if k > at or reach(sweeps[at], write, sweep, loads) > allowed:
                return False
    return True


def back_edge(body: pg.Block, carries: Arrays, outputs: Arrays, options: Options) -> pg.Block:
    """The statements that make `outputs` the next iteration's carries, all at once."""
    if options.enabled("inplace"):
        overwrite(body, outputs, carries)
    arrays = [(c, o) for c, o in zip(carries, outputs, strict=True) if c.shape and c.nbytes]
    holders = [output.slot for _, output in arrays]
    swaps = []
    for k, (carry, _) in enumerate(arrays):
        holder = holders[k]
        if holder is not carry.slot:
            swaps.append(pg.Swap(carry, holder))
            holders = [holder if each is carry.slot else each for each in holders]
    return (*swaps, *_handed_over(outputs, carries))


def deliver(outputs: Arrays, results: Arrays) -> pg.Block:
    """Has a branch make its `outputs` in `results`, which the other branch shares."""
    for output, result in zip(outputs, results, strict=True):
        if output.shape:
            output.slot.overwrites = result
    return _handed_over(outputs, results)


def _handed_over(sources: Arrays, targets: Arrays) -> pg.Block:
    # Scalar outputs are always variables of their own, so the order of assignment is free.
    pairs = list(zip(targets, sources, strict=True))
    scalars = (pg.Assign(target, ex.load(source)) for target, source in pairs if not target.shape)
    arrays = [(target, source) for target, source in pairs if target.shape and target.nbytes]
    return (*scalars, pg.Rename(tuple(t for t, _ in arrays), tuple(s for _, s in arrays)))
