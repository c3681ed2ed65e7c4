"""Finds which of a member's variables are needed, when, and which must outlast a pause."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

from codegen.graph.node import toposort
from codegen.schedule import expr as ex
from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer

SHORT_LOOP = 4096  # iterations, with no loop inside, that never need a pause


def without_dead_assignments(block: pg.Block) -> pg.Block:
    sources: dict[Buffer | None, list[Buffer]] = defaultdict(list)
    for each in pg.walk(block):
        sources[each.scalar if isinstance(each, pg.Assign) else None] += pg.accesses(each)[0]
    pending = sources.pop(None, [])
    while pending:
        pending += sources.pop(pending.pop(), ())

    def pruned(statements: pg.Block) -> pg.Block:
        kept = (x for x in statements if not (isinstance(x, pg.Assign) and x.scalar in sources))
        return tuple(pg.map_blocks(each, pruned) for each in kept)

    return pruned(block)


def in_order_of_need(block: pg.Block) -> pg.Block:
    """Computes each value just before its first use, so that few are alive at once."""
    counts = Counter(each.scalar for each in pg.walk(block) if isinstance(each, pg.Assign))

    def depth_first(run: Iterable[pg.Statement]) -> list[pg.Statement]:
        made = {ex.load(each.scalar): each for each in run if isinstance(each, pg.Assign)}
        needs = {variable: ex.loads([each.value]) for variable, each in made.items()}
        inner = set().union(*needs.values())
        order = toposort((x for x in made if x not in inner), before=needs)
        return [made[x] for x in order if x in made]

    def can_move(statement: pg.Statement) -> bool:
        return isinstance(statement, pg.Assign) and counts[statement.scalar] == 1

    def ordered(statements: pg.Block) -> pg.Block:
        runs = itertools.groupby(statements, can_move)
        done = (x for moves, run in runs for x in (depth_first(run) if moves else run))
        return tuple(pg.map_blocks(each, ordered) for each in done)

    return ordered(block)


def _may_be_long(loop: pg.Loop) -> bool:
    is_short = loop.count.op == "const" and loop.count.value <= SHORT_LOOP
    return not is_short or any(isinstance(each, pg.Loop) for each in pg.walk(loop.body))


def live_at_pauses(block: pg.Block) -> dict[pg.Loop, list[Buffer]]:
    """For each loop that may pause, what is read before it is written once its test is reached."""
    found: dict[pg.Loop, list[Buffer]] = {}

    def before(statements: pg.Block, live: set[Buffer], records: bool) -> set[Buffer]:
        live = set(live)
        for statement in reversed(statements):
            reads, writes = ({b for b in each if not b.shape} for each in pg.accesses(statement))
            if isinstance(statement, pg.If):
                live = reads.union(*(before(each, live, records) for each in pg.blocks(statement)))
            elif isinstance(statement, pg.Loop):
                live |= reads | writes | before(statement.body, set(), records=False)
                if records:
                    before(statement.body, live, records)
                    found.update({statement: sorted(live)} if _may_be_long(statement) else {})
                live -= writes
            else:
                live -= writes
                live |= reads
        return live

    before(block, set(), records=True)
    return found
