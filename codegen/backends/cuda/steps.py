"""Cuts a Program into launches that the host can queue without looking at any result.

Scalar statements become the prologue of the next kernel. Control flow becomes a word of the state,
`skip`, which names the loop that has ended or the branch that is not taken; while it is set, each
launch does nothing. So the host may queue iterations that turn out not to be needed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.schedule import program as pg


@dataclass(frozen=True)
class Scalar:
    """One piece of a prologue: a statement, or an edge of the loop or branch `number`."""

    statement: pg.Statement
    edge: str = ""  # enter, test, else or leave
    number: int = 0
    after: tuple[pg.Loop, ...] = ()  # it ends an iteration of these, and is run as the next begins


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    prologue: tuple[Scalar, ...]
    kernel: pg.Kernel | None


@dataclass(frozen=True, eq=False)
class HostLoop:
    number: int  # what is inside it has larger numbers
    loop: pg.Loop
    body: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class HostIf:
    """A branch that holds a loop or a library call, and so needs the host to know the way."""

    number: int
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


Step = Launch | pg.Call | HostLoop | HostIf
_Piece = Scalar | pg.Kernel | pg.Call | HostLoop | HostIf


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, HostLoop):
            yield from all_steps(step.body)
        elif isinstance(step, HostIf):
            yield from all_steps((*step.then, *step.otherwise))


def cut(program: pg.Program) -> tuple[Step, ...]:
    constructs, scalar_launches = itertools.count(1), itertools.count()

    def pieces(block: pg.Block) -> Iterator[_Piece]:
        for statement in block:
            if isinstance(statement, pg.Loop):
                yield from loop_pieces(statement, next(constructs))
            elif isinstance(statement, pg.If):
                yield from branch_pieces(statement, next(constructs))
            elif not isinstance(statement, pg.Rename | pg.Reserve):
                yield statement if isinstance(statement, pg.Kernel | pg.Call) else Scalar(statement)

    def loop_pieces(loop: pg.Loop, number: int) -> Iterator[_Piece]:
        body, tail = list(pieces(loop.body)), []
        while body and isinstance(last := body[-1], Scalar):
            tail.append(replace(last, after=(*last.after, loop)))
            body.pop()
        yield Scalar(loop, "enter", number)
        test = Scalar(loop, "test", number)
        yield HostLoop(number, loop, launches([*reversed(tail), test, *body]))
        yield Scalar(loop, "leave", number)

    def branch_pieces(branch: pg.If, number: int) -> Iterator[_Piece]:
        enter, otherwise = Scalar(branch, "enter", number), Scalar(branch, "else", number)
        leave = Scalar(branch, "leave", number)
        if any(isinstance(each, pg.Loop | pg.Call) for each in pg.walk([branch])):
            first = launches(list(pieces(branch.then)))
            yield from (enter, HostIf(number, first, launches([leave, *pieces(branch.otherwise)])))
        else:
            yield from (enter, *pieces(branch.then), otherwise, *pieces(branch.otherwise), leave)

    def launches(found: Sequence[_Piece]) -> tuple[Step, ...]:
        steps: list[Step] = []
        prologue: list[Scalar] = []

        def launch(kernel: pg.Kernel | None = None) -> None:
            if kernel or prologue:
                name = program.passes[kernel] if kernel else f"scalars{next(scalar_launches)}"
                steps.append(Launch(f"launch_{name}", tuple(prologue), kernel))
                prologue.clear()

        for piece in found:
            if isinstance(piece, pg.Kernel):
                launch(piece)
            elif not isinstance(piece, Scalar):
                launch()
                steps.append(piece)
            elif not isinstance(piece.statement, pg.Barrier):
                prologue.append(piece)
            elif any(b.shape for x in prologue for each in pg.accesses(x.statement) for b in each):
                launch()  # the end of a launch is the only barrier that there is
        launch()
        return tuple(steps)

    return launches(list(pieces(program.body)))
