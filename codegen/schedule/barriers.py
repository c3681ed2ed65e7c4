"""Puts a barrier wherever one member could otherwise touch memory that another is still using."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer


@dataclass(frozen=True)
class _Pending:
    """The slots that were read and written since the last barrier."""

    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    @classmethod
    def of(cls, statement: pg.Statement) -> _Pending:
        slots = pg.slot_accesses([statement])
        return cls(*(frozenset(b for b in each if b.shape) for each in slots))

    def __or__(self, other: _Pending) -> _Pending:
        return _Pending(self.reads | other.reads, self.writes | other.writes)

    def swapped(self, swap: pg.Swap) -> _Pending:
        a, b = swap.first.slot, swap.second.slot
        renamed, both = {a: b, b: a}, (self.reads, self.writes)
        return _Pending(*(frozenset(renamed.get(x, x) for x in each) for each in both))


def insert_barriers(block: pg.Block, memory: pg.Memory) -> pg.Block:
    @functools.cache
    def rivals(slot: Buffer) -> set[Buffer]:
        """The slots that may, at some time, point into the same bytes."""
        own = memory.rotation.get(slot, {slot})
        overlapping = {other for each in own for other in memory.overlapping(each)}
        found = {each for other in overlapping for each in memory.rotation.get(other, {other})}
        return found - own | {slot}  # the slots of one rotation always point to different arrays

    def conflict(earlier: _Pending, later: _Pending) -> bool:
        is_stale = any(rivals(slot) & earlier.writes for slot in later.reads | later.writes)
        return is_stale or any(rivals(slot) & earlier.reads for slot in later.writes)

    def visit(statements: pg.Block) -> tuple[pg.Block, _Pending]:
        done: list[pg.Statement] = []
        pending = _Pending()
        for statement in statements:
            if isinstance(statement, pg.Swap):
                pending = pending.swapped(statement)
                done.append(statement)
                continue
            own = _Pending.of(statement)
            if conflict(pending, own):
                done.append(pg.Barrier())
                pending = _Pending()
            if isinstance(statement, pg.If):
                (then, first), (otherwise, second) = map(visit, pg.blocks(statement))
                statement, own = pg.If(statement.condition, then, otherwise), first | second
            elif isinstance(statement, pg.Loop):
                body, own = visit(statement.body)
                if races_with_next(body, own):
                    body, own = (*body, pg.Barrier()), _Pending()
                statement = replace(statement, body=body)
            elif isinstance(statement, pg.Wavefront):  # ends with a barrier of its own
                own = _Pending(reads=own.reads - own.writes)
            pending |= own
            done.append(statement)
        return tuple(done), pending

    def races_with_next(body: pg.Block, pending: _Pending) -> bool:
        """Whether what one iteration leaves pending could meet a later iteration."""
        for statement in body:
            if isinstance(statement, pg.Barrier):
                return False
            if isinstance(statement, pg.Swap):
                pending = pending.swapped(statement)
            elif conflict(pending, _Pending.of(statement)):
                return True
        return bool(pending.writes or any(_Pending.of(each).writes for each in body))

    return visit(block)[0]
