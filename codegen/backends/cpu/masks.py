"""Turns one member's statements into those of a vector of members, each under a mask.

Straight code is sorted into as few loops over the lanes as its dependences allow: arithmetic that
vectorises, sines and cosines, and what each lane must do by itself.
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from codegen.backends.cpu.printer import PERIODIC, is_vectorised
from codegen.graph.node import BOOL, INDEX, DType, toposort
from codegen.schedule import expr as ex
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.program import Assign, Block, Elementary, If, Loop, Put, accesses, walk

CHEAP_BRANCH = 24  # statements, which cost less than asking whether any lane wants them
LONGEST_RUN = 400  # the vectoriser's time grows faster than its loop


class Kind(enum.IntEnum):
    VECTOR = 0
    ANGLES = 1
    SCALAR = 2


class Masked(NamedTuple):
    statement: Elementary
    mask: Buffer


class Run(NamedTuple):
    kind: Kind
    statements: list[Elementary]
    mask: Buffer | None  # of a scalar run; a vector one has its masks in its expressions


class While(NamedTuple):
    mask: Buffer
    body: list[Piece]
    cost: int


class When(NamedTuple):
    mask: Buffer
    body: list[Piece]


Piece = Run | While | When


class Vectorised(NamedTuple):
    """Lanes that leave the main loop can be refilled while the others stay in it."""

    prologue: list[Piece]
    main: While | None
    epilogue: list[Piece]
    fresh: Buffer
    live: Buffer
    refill_cost: int


def cost(block: Block, trips: int = 16) -> int:
    """In vector instructions, with so many iterations for each loop."""
    total = 0
    for each in block:
        if isinstance(each, Loop):
            total += trips * cost(each.body, trips)
        elif isinstance(each, If):
            total += cost(each.then, trips) + cost(each.otherwise, trips)
        elif isinstance(each, Elementary):
            total += 1 + (ex.cost([each.value]) if isinstance(each, Assign) else 0)
    return total


def _kind(statement: Elementary, tables: Set[Buffer]) -> Kind:
    """Only scalar runs keep the order of loads and stores, which matters for `tables`."""
    if not isinstance(statement, Assign) or not tables.isdisjoint(accesses(statement)[0]):
        return Kind.SCALAR
    if statement.value.op in PERIODIC:
        return Kind.ANGLES
    return Kind.VECTOR if all(map(is_vectorised, toposort([statement.value]))) else Kind.SCALAR


def scalars(statement: Elementary) -> tuple[list[Buffer], list[Buffer]]:
    reads, writes = accesses(statement)
    return [b for b in reads if not b.shape], [b for b in writes if not b.shape]


def _logic(op: str, *operands: Expr) -> Expr:
    return ex.apply(op, BOOL, *operands)


class _Masking:
    def __init__(self, block: Block) -> None:
        assigned = Counter(each.scalar for each in walk(block) if isinstance(each, Assign))
        # Any other variable has one value, which lanes outside its mask never look at.
        self.shared = {scalar for scalar, count in assigned.items() if count > 1}
        self._tables = {each.buffer for each in walk(block) if isinstance(each, Put)}
        self._numbers = itertools.count(-2, -1)

    def new(self, dtype: DType = BOOL) -> Buffer:
        return Buffer(next(self._numbers), (), dtype)

    def test(self, loop: Loop, within: Buffer, mask: Buffer) -> Masked:
        is_short = _logic("less", ex.load(loop.counter), loop.count)
        going = _logic("bitwise_and", is_short, loop.going)
        return Masked(Assign(mask, _logic("bitwise_and", ex.load(within), going)), mask)

    def start(self, loop: Loop, mask: Buffer) -> Masked:
        self.shared.add(loop.counter)
        return Masked(Assign(loop.counter, ex.constant(0, INDEX)), mask)

    def iterations(self, loop: Loop, mask: Buffer) -> While:
        following = ex.apply("add", INDEX, ex.load(loop.counter), ex.constant(1, INDEX))
        ending = Masked(Assign(loop.counter, following), mask), self.test(loop, mask, mask)
        body = self.pieces([*self.masked(loop.body, mask), *ending])
        return While(mask, body, cost(loop.body, 0))

    def masked(self, block: Block, mask: Buffer) -> Iterator[Masked | While | When]:
        for each in block:
            if isinstance(each, Loop):
                own = self.new()
                yield from (self.start(each, mask), self.test(each, mask, own))
                yield self.iterations(each, own)
            elif isinstance(each, If):
                fails = _logic("invert", each.condition)
                for branch, holds in (each.then, each.condition), (each.otherwise, fails):
                    own = self.new()
                    yield Masked(Assign(own, _logic("bitwise_and", ex.load(mask), holds)), own)
                    if cost(branch) <= 2 * CHEAP_BRANCH:
                        yield from self.masked(branch, own)
                    else:
                        yield When(own, self.pieces(self.masked(branch, own)))
            else:
                assert isinstance(each, Elementary), each
                yield Masked(each, mask)

    def pieces(self, items: Iterable[Masked | While | When]) -> list[Piece]:
        found: list[Piece] = []
        straight: list[Masked] = []
        for item in items:
            if isinstance(item, Masked):
                straight.append(item)
            else:
                found += *_runs(straight, self.shared, self._tables), item
                straight = []
        return [*found, *_runs(straight, self.shared, self._tables)]


def _runs(items: list[Masked], shared: Set[Buffer], tables: Set[Buffer]) -> Iterator[Run]:
    """Each statement goes into the first phase of its kind that is not before one that it needs."""
    phases: dict[int, list[Masked]] = {}
    written: dict[Buffer, int] = {}
    touched: dict[Buffer, int] = {}
    last_scalar = 0
    for statement, mask in items:
        kind = _kind(statement, tables)
        if kind is not Kind.SCALAR and isinstance(statement, Assign) and statement.scalar in shared:
            kind = Kind.SCALAR if kind is Kind.ANGLES else kind  # whose runs may be repeated
            kept = ex.load(statement.scalar)
            blended = ex.apply("where", kept.dtype, ex.load(mask), statement.value, kept)
            statement = Assign(statement.scalar, blended)
        reads, writes = scalars(statement)
        reads += [mask] * (kind is Kind.SCALAR)
        needed = [written.get(each, 0) for each in reads] + [touched.get(x, 0) for x in writes]
        earliest = max([last_scalar * (kind is Kind.SCALAR), *needed])
        phase = earliest + (kind - earliest) % len(Kind)
        last_scalar = phase if kind is Kind.SCALAR else last_scalar
        written |= dict.fromkeys(writes, phase)
        touched |= {each: max(phase, touched.get(each, 0)) for each in (*reads, *writes)}
        phases.setdefault(phase, []).append(Masked(statement, mask))
    for phase, members in sorted(phases.items()):
        kind = Kind(phase % len(Kind))
        if kind is Kind.SCALAR:
            for guard, group in itertools.groupby(members, lambda item: item.mask):
                yield Run(kind, [item.statement for item in group], guard)
            continue
        for start in range(0, len(members), LONGEST_RUN):
            yield Run(kind, [item.statement for item in members[start : start + LONGEST_RUN]], None)


def vectorise(block: Block) -> Vectorised:
    masking = _Masking(block)
    fresh, live, going, done = (masking.new() for _ in range(4))
    loops = [(cost((each,)), k) for k, each in enumerate(block) if isinstance(each, Loop)]
    if not loops:
        ending = Masked(Assign(live, ex.constant(False, BOOL)), live)
        whole = masking.pieces([*masking.masked(block, fresh), ending])
        return Vectorised(whole, None, [], fresh, live, 0)
    at = max(loops)[1]
    before, main, after = block[:at], block[at], block[at + 1 :]
    assert isinstance(main, Loop)
    # What a new member sets up must not disturb those that are under way.
    later = {each for statement in walk(block[at:]) for each in accesses(statement)[0]}
    masking.shared |= {x.scalar for x in walk(before) if isinstance(x, Assign)} & later
    entry = masking.start(main, fresh), masking.test(main, live, going)
    prologue = masking.pieces([*masking.masked(before, fresh), *entry])
    has_ended = _logic("bitwise_and", ex.load(live), _logic("invert", ex.load(going)))
    leaving = Masked(Assign(done, has_ended), done), Masked(Assign(live, ex.load(going)), live)
    epilogue = masking.pieces([*leaving, *masking.masked(after, done)])
    iterations = masking.iterations(main, going)
    return Vectorised(prologue, iterations, epilogue, fresh, live, cost(before + after))
