"""The largest programs that are accepted. Each limit is refused by name, before any compiling."""

import itertools
from collections.abc import Sequence

from codegen.graph.node import Node, Shape, toposort

MAX_OPERATIONS = 250_000  # these take minutes to compile
STEADY = 256  # iterations that must add equally many, before the rest are taken to do so
MAX_RANK = 64  # as in NumPy
MAX_NESTING = 64  # the compiler recurses into bodies, and must stay within Python's stack
MAX_NESTED_LOOPS = 16  # the NumPy back end's source must stay within Python's 20 blocks


class TooManyOperations(ValueError):
    pass


def check_operations(count: int) -> None:
    if count > MAX_OPERATIONS:
        raise TooManyOperations(
            f"The program has more than {MAX_OPERATIONS:,} operations, which is the limit.\n"
            "If a loop had to be unrolled, use lt.fori_loop, lt.while_loop or lt.scan."
        )


class Forecast:
    """Refuses an unrolled loop once it is on course for the limit, long before it is there."""

    def __init__(self) -> None:
        self._counts: list[int] = []

    def check(self, count: int, iterations_left: int) -> None:
        """Before each iteration."""
        self._counts.append(count)
        if len(self._counts) == STEADY:
            paces = {after - before for before, after in itertools.pairwise(self._counts[8:])}
            if len(paces) == 1:  # of which one is the counting itself
                check_operations(count + (paces.pop() - 1) * iterations_left)


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(
            f"An array would have {len(shape)} dimensions, and the limit is {MAX_RANK}.\n"
            "Merge some of them with reshape."
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise RecursionError(
            f"Loops and branches are nested more than {MAX_NESTING} deep.\n"
            "For a long chain of cases, use lt.where or a balanced tree of lt.cond."
        )


def check_loops(outputs: Sequence[Node], around: int = 0) -> None:
    if around > MAX_NESTED_LOOPS:
        raise RecursionError(
            f"Loops are nested more than {MAX_NESTED_LOOPS} deep, counting those that derivatives "
            "add.\nRun several levels as one loop, and find their counters with divmod."
        )
    for node in toposort(outputs):
        for body in node.bodies:
            check_loops(body.outputs, around + (node.op == "loop"))
