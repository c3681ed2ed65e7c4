"""Cuts a Program into launches that can be queued without looking at any result.

Scalar statements become the prologue of the next kernel. Control flow becomes a word of the state,
`skip`, which names the loop that has ended or the branch that is not taken; while it is set, each
launch does nothing. So iterations may be queued that turn out not to be needed.

There are two copies of the state. A kernel whose prologue changes it reads one and writes the
other, as its later blocks may start after its first has finished. A launch of scalars alone has one
block, and always leaves the state in copy 0.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from codegen.schedule import program as pg


@dataclass(frozen=True)
class Scalar:
    """One piece of a prologue: a statement, or an edge of the loop or branch `number`."""

    statement: pg.Statement
    edge: str = ""  # enter, test, else or leave
    number: int = 0


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    prologue: tuple[Scalar, ...]
    kernel: pg.Kernel | None
    source: int  # the copies of the state
    target: int


@dataclass(frozen=True, eq=False)
class Resident:
    """Statements that run as one persistent kernel, in slices, on one copy of the state."""

    name: str
    block: pg.Block
    most_blocks: int
    target: int


@dataclass(frozen=True, eq=False)
class Region:
    """A loop, or a side of a branch that is too costly to queue in vain.

    Its body is to run if nothing is being skipped after `opening` and, in a loop, after `closing`.
    """

    statement: pg.Loop | pg.If
    opening: Launch
    inner: tuple[Step, ...]
    closing: Launch

    @property
    def body(self) -> tuple[Step, ...]:
        return *self.inner, self.closing

    @property
    def count(self) -> int | None:
        """Of its iterations, if that is known before it runs."""
        loop = self.statement
        if isinstance(loop, pg.Loop) and loop.count.op == loop.going.op == "const":
            return max(int(loop.count.value), 0) * bool(loop.going.value)
        return None


Step = Launch | Resident | Region | pg.Call


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Region):
            yield from all_steps((step.opening, *step.body))


def cut(program: pg.Program, team: Callable[[pg.Block], int | None]) -> tuple[Step, ...]:
    """`team` gives the most blocks for statements that are to be one persistent kernel."""
    if blocks := team(program.body):
        return (Resident("lt_run", program.body, blocks, 0),)
    cutter = _Cutter(program, team)
    cutter.add(program.body)
    cutter.flush()
    return tuple(cutter.steps)


class _Cutter:
    def __init__(self, program: pg.Program, team: Callable[[pg.Block], int | None]) -> None:
        self._program, self._team, self._numbers = program, team, itertools.count(1)
        self._prologue: list[Scalar] = []
        self._copy = 0
        self.steps: list[Step] = []

    def add(self, block: pg.Block) -> None:
        for statement in block:
            if isinstance(statement, pg.Kernel):
                self.steps.append(self._launch(statement))
            elif isinstance(statement, pg.Call):
                self.flush()
                self.steps.append(statement)
            elif isinstance(statement, pg.Loop):
                self._loop(statement)
            elif isinstance(statement, pg.If):
                self._branch(statement)
            elif isinstance(statement, pg.Barrier):
                used = (each for x in self._prologue for each in pg.accesses(x.statement))
                if any(buffer.shape for each in used for buffer in each):
                    self.flush()  # the end of a launch is the only barrier that there is
            elif not isinstance(statement, pg.Rename | pg.Reserve):
                self._prologue.append(Scalar(statement))

    def flush(self) -> None:
        if self._prologue:
            self.steps.append(self._launch(None))

    def _launch(self, kernel: pg.Kernel | None) -> Launch:
        name = self._program.passes[kernel] if kernel else f"scalars{next(self._numbers)}"
        prologue, self._prologue, source = tuple(self._prologue), [], self._copy
        self._copy = source ^ bool(prologue) if kernel else 0
        return Launch(f"launch_{name}", prologue, kernel, source, self._copy)

    def _region(self, statement: pg.Loop | pg.If, block: pg.Block, *last: Scalar) -> None:
        opening, outer, self.steps = self._launch(None), self.steps, []
        self.add(block)
        self._prologue += last
        self.steps = [*outer, Region(statement, opening, tuple(self.steps), self._launch(None))]

    def _loop(self, loop: pg.Loop) -> None:
        number = next(self._numbers)
        if blocks := self._team((loop,)):
            self.flush()
            self.steps.append(Resident(f"lt_run{number}", (loop,), blocks, self._copy))
            return
        test = Scalar(loop, "test", number)
        self._prologue += Scalar(loop, "enter", number), test
        self._region(loop, loop.body, test)
        self._prologue.append(Scalar(loop, "leave", number))

    def _branch(self, branch: pg.If) -> None:
        number = next(self._numbers)
        for edge, side in ("enter", branch.then), ("else", branch.otherwise):
            self._prologue.append(Scalar(branch, edge, number))
            if any(isinstance(each, pg.Loop | pg.Call) for each in pg.walk(side)):
                self._region(branch, side)
            else:
                self.add(side)
        self._prologue.append(Scalar(branch, "leave", number))
