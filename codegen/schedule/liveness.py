"""Finds which of a member's variables are needed at all, and which must outlast a pause."""

from collections import defaultdict

from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Assign, Block, If, Loop, accesses, map_blocks, walk

SHORT_LOOP = 4096  # iterations, with no loop inside, that never need a pause


def without_dead_assignments(block: Block) -> Block:
    sources: dict[Buffer | None, list[Buffer]] = defaultdict(list)
    for each in walk(block):
        sources[each.scalar if isinstance(each, Assign) else None] += accesses(each)[0]
    pending = sources.pop(None, [])
    while pending:
        pending += sources.pop(pending.pop(), ())

    def pruned(statements: Block) -> Block:
        kept = (x for x in statements if not (isinstance(x, Assign) and x.scalar in sources))
        return tuple(map_blocks(each, pruned) for each in kept)

    return pruned(block)


def _may_be_long(loop: Loop) -> bool:
    is_short = loop.count.op == "const" and loop.count.value <= SHORT_LOOP
    return not is_short or any(isinstance(each, Loop) for each in walk(loop.body))


def live_at_pauses(block: Block) -> dict[Loop, list[Buffer]]:
    """For each loop that may pause, what is read before it is written once its test is reached."""
    found: dict[Loop, list[Buffer]] = {}

    def before(statements: Block, live: set[Buffer], records: bool) -> set[Buffer]:
        live = set(live)
        for statement in reversed(statements):
            reads, writes = ({b for b in each if not b.shape} for each in accesses(statement))
            if isinstance(statement, If):
                sides = (
                    before(each, live, records) for each in (statement.then, statement.otherwise)
                )
                live = reads.union(*sides)
            elif isinstance(statement, Loop):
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
