"""Plans a program's memory: one arena, in which dead buffers give their place to later ones."""

import itertools
from dataclasses import replace

from codegen.alignment import PAGE, round_up, stagger
from codegen.options import Options
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule import program as pg
from codegen.schedule.buffer import Arrays, Buffer, Buffers

SMALL = 65536  # bytes; sharing so little would cost more in barriers than it saves


def rotations(block: pg.Block) -> dict[Buffer, frozenset[Buffer]]:
    """For each slot that is swapped, all those with which it may exchange memory."""
    groups: dict[Buffer, frozenset[Buffer]] = {}
    for statement in pg.walk(block):
        if isinstance(statement, pg.Swap):
            joined = frozenset().union(*(groups.get(b.slot, [b.slot]) for b in statement))
            groups |= dict.fromkeys(joined, joined)
    return groups


def with_fixed_calls(block: pg.Block, buffers: Buffers) -> pg.Block:
    """A captured call keeps its addresses, so it works on copies of arrays that change places."""
    rotating = rotations(block)

    def copy(target: Buffer, source: Buffer, call: pg.Call) -> pg.Statement:
        if source.size == 1:
            return pg.Put(target, (ix.ZERO,), ex.load(source, (ix.ZERO,)))
        index = tuple(ix.axis(k, n) for k, n in enumerate(source.shape))
        sweep = pg.Sweep(source.shape, (pg.Write(target, index, ex.load(source, index)),))
        why = f"at {call.origins[0].short}, as a library needs an address that stays the same"
        return pg.Kernel((sweep,), call.origins, copies=(why,))

    def visit(statements: pg.Block) -> pg.Block:
        done: list[pg.Statement] = []
        for each in statements:
            if isinstance(each, pg.Call) and each.may_be_queued:
                own = {
                    b: buffers.new(b.shape, b.dtype)
                    for b in each.arrays
                    if b.slot in rotating and b.size
                }
                operands = tuple(own.get(b, b) for b in each.operands)
                results = tuple(own.get(b, b) for b in each.results)
                done += (copy(own[b], b, each) for b in own if b in each.operands)
                done.append(replace(each, operands=operands, results=results))
                done += (copy(b, own[b], each) for b in own if b in each.results)
            else:
                done.append(pg.map_blocks(each, visit))
        return tuple(done)

    return visit(block)


def _lifetimes(block: pg.Block) -> dict[Buffer, range]:
    spans: dict[Buffer, range] = {}
    clock = itertools.count()

    def visit(statements: pg.Block) -> set[Buffer]:
        seen: set[Buffer] = set()
        for statement in statements:
            start = next(clock)
            if isinstance(statement, pg.Wavefront):  # its kernels all run at once
                own = set.union(*pg.slot_accesses(statement.body))
            elif isinstance(statement, pg.Swap | pg.Rename):
                moved = statement if isinstance(statement, pg.Swap) else statement.targets
                own = {buffer.slot for buffer in moved}
            else:
                own = {buffer.slot for each in pg.accesses(statement) for buffer in each}
                inner = set().union(*map(visit, pg.blocks(statement)))
                seen |= inner
                if isinstance(statement, pg.Loop):  # each iteration needs what came from outside
                    own |= {slot for slot in inner if spans[slot].start < start}
            end = next(clock)
            for slot in own:
                spans[slot] = range(spans[slot].start if slot in spans else start, end)
            seen |= own
        return seen

    visit(block)
    return {slot: span for slot, span in spans.items() if slot.shape}


def plan_memory(block: pg.Block, arguments: Arrays, results: Arrays, options: Options) -> pg.Memory:
    spans, rotation = _lifetimes(block), rotations(block)
    for group in set(rotation.values()):
        whole = range(min(spans[b].start for b in group), max(spans[b].stop for b in group))
        spans |= dict.fromkeys(group, whole)
    held = {slot for result in results for slot in rotation.get(result.slot, [result.slot])}
    fresh = sorted(held.difference(arguments))
    pooled = sorted(spans.keys() - held - set(arguments), key=lambda b: (-b.nbytes, b.number))

    offsets: dict[Buffer, int] = {}
    shared: list[Buffer] = []
    size, reuses = 0, options.enabled("reuse")
    for number, slot in enumerate(pooled, len(fresh)):
        if slot.nbytes < SMALL:
            offsets[slot] = round_up(size)
        else:
            rivals = [b for b in shared if not reuses or _overlap(spans[b], spans[slot])]
            offset = stagger(number)
            for rival in sorted(rivals, key=offsets.__getitem__):
                if offset + slot.nbytes > offsets[rival]:
                    after = offsets[rival] + rival.nbytes
                    offset = max(offset, round_up(after - stagger(number), PAGE) + stagger(number))
            offsets[slot] = offset
            shared.append(slot)
        size = max(size, offsets[slot] + slot.nbytes)
    return pg.Memory(dict(sorted(offsets.items())), round_up(size), tuple(fresh), rotation)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
