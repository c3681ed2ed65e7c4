"""Prints a Program's control flow as one function that can pause, at a back edge or for a
call that the host makes, and resume.

Its `State` holds everything that must survive a pause. The host fills in the header and the
pointers, calls the function, and calls it again for as long as it asks to resume.
"""

import abc
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from codegen.emit.interface import HEADER, WORDS, value_type
from codegen.emit.scalar import Math, Printer, identity, memory_type
from codegen.emit.sizes import hole
from codegen.emit.text import Source
from codegen.graph.node import INDEX, DType
from codegen.schedule import program as pg
from codegen.schedule.buffer import Buffer
from codegen.schedule.liveness import SHORT_LOOP

_SCALAR = pg.Assign, pg.Put, pg.Check, pg.Rename, pg.Barrier, pg.If
BRIEF = 64  # iterations of scalar work, which the C compiler may unroll if they cannot pause
STATEMENT_WORK = 4  # in the units of `Kernel.work`


def lasting_scalars(block: pg.Block) -> list[Buffer]:
    """Those whose value is needed beyond the straight run of statements that sets it."""
    home: dict[Buffer, int] = {}
    lasting: dict[Buffer, None] = {}
    runs = itertools.count()

    def visit(statements: pg.Block) -> None:
        run = next(runs)
        for statement in statements:
            is_border = bool(pg.blocks(statement)) or pg.runs_on_host(statement)
            run = next(runs) if is_border else run
            for scalar in (b for each in pg.accesses(statement) for b in each if not b.shape):
                if home.setdefault(scalar, run) != run or is_border:
                    lasting[scalar] = None
            for inner in pg.blocks(statement):
                visit(inner)
            run = next(runs) if is_border else run

    visit(block)
    return list(lasting)


def _is_brief(loop: pg.Loop) -> bool:
    is_short = loop.count.op == "const" and loop.count.value <= BRIEF and not loop.is_alone
    return is_short and all(isinstance(x, _SCALAR) for x in pg.walk(loop.body))


def pauses(block: pg.Block) -> list[pg.Loop | pg.Call]:
    """Where it may return to the host unfinished, in the order of their numbers from one."""
    return [
        x
        for x in pg.walk(block)
        if pg.runs_on_host(x) or (isinstance(x, pg.Loop) and not _is_brief(x))
    ]


def all_scalars(block: Sequence[pg.Statement]) -> list[Buffer]:
    used = (b for statement in pg.walk(block) for each in pg.accesses(statement) for b in each)
    return sorted({buffer for buffer in used if not buffer.shape})


def declaration(buffer: Buffer) -> str:
    kind = f"{memory_type(buffer.dtype)} *" if buffer.shape else f"{value_type(buffer.dtype)} "
    return kind + buffer.name


def declare_state(out: Source, fields: Sequence[str], prefix: str = "") -> int:
    """Declares the header and `fields`, and gives an upper bound on their number of cells."""
    with out.block("typedef struct", close=f"}} {prefix}State;"):
        for field in (*HEADER, *(f"{field};" for field in fields)):
            out.line(field)
    out.line()
    return len(HEADER) + len(fields)


def parameters(kernel: pg.Kernel) -> Iterator[tuple[Buffer, bool]]:
    """The slots and scalars that a kernel uses, each with whether it is written."""
    reads, writes = ({buffer.slot for buffer in each} for each in pg.accesses(kernel))
    arrays_first = sorted(reads | writes, key=lambda buffer: (not buffer.shape, buffer))
    return ((buffer, buffer in writes) for buffer in arrays_first)


class Statements(abc.ABC):
    """Prints the statements that read alike everywhere, and leaves the rest to a back end."""

    leader: str  # the condition that holds for one member of the team

    def __init__(self, out: Source, program: pg.Program, math_name: Math) -> None:
        self.out, self.program, self.math_name = out, program, math_name

    def printer(self) -> Printer:
        return Printer(self.out, self.math_name)

    @abc.abstractmethod
    def combine(self, statement: pg.Combine) -> None: ...

    @abc.abstractmethod
    def fail(self, number: int) -> str:
        """The statement that ends the program for the check with this number."""

    def fold_partials(
        self, statement: pg.Combine, dtype: DType, first: str, step: str, result: str
    ) -> None:
        """A loop folds some of them into `total`, from which the scalar gets `result`."""
        out, (scalar, fold, partials) = self.out, statement
        (count,), partial = partials.shape, f"{partials.slot.name}[k]"
        folded = self.printer().operation(fold, dtype, "total", partial)
        with out.block():
            out.line(f"{value_type(dtype)} total = {identity(fold, dtype)};")
            out.line(
                f"for (i32 k = {first}; k < {out.size(count, math.inf)}; {step}) total = {folded};"
            )
            out.line(f"{scalar.name} = {result};")

    def scalar_statement(self, statement: pg.Statement) -> None:
        is_lone = isinstance(statement, pg.Combine) and statement.partials.shape == (1,)
        if isinstance(statement, pg.Combine) and is_lone and not self.out.size.are_general:
            self.out.line(f"{statement.scalar.name} = {statement.partials.slot.name}[0];")
        elif isinstance(statement, pg.Combine):
            self.combine(statement)
        elif isinstance(statement, pg.Swap):
            a, b = statement.first.slot.name, statement.second.slot.name
            kind = memory_type(statement.first.dtype)
            self.out.line(f"{{ {kind} *old = {a}; {a} = {b}; {b} = old; }}")
        elif isinstance(statement, pg.Elementary):
            printer = self.printer()
            value = statement.ok if isinstance(statement, pg.Check) else statement.value
            with contextlib.nullcontext() if value.is_named else printer.block():
                self.out.line(self._finish(statement, printer, printer.value(value)))

    def _finish(self, statement: pg.Elementary, printer: Printer, value: str) -> str:
        if isinstance(statement, pg.Assign):
            return f"{statement.scalar.name} = {value};"
        if isinstance(statement, pg.Check):
            return f"if (!{value}) {self.fail(1 + self.program.failures.index(statement.failure))}"
        return f"if ({self.leader}) {printer.element(statement.buffer, statement.index)} = {value};"

    def continues(self, loop: pg.Loop) -> str:
        count, going = self.printer().values([loop.count, loop.going])
        return f"{loop.counter.name} < {count}" + (f" && {going}" if going != "1" else "")


class Resumable(Statements):
    """A Program, or a part of one, as the body of one function, which has a `State *state`."""

    barrier_work: float  # in the units of `Kernel.work`
    team_size: str
    fuel = "state->fuel"
    other_pause = ""  # a reason to pause beside running out of fuel
    exit = "leave"  # the label to which a pause or a failure goes

    def __init__(
        self, out: Source, program: pg.Program, math_name: Math, part: pg.Block | None = None
    ) -> None:
        super().__init__(out, program, math_name)
        self.statements = program.body if part is None else part
        self.kept = lasting_scalars(self.statements)
        self.pauses = {each: number for number, each in enumerate(pauses(self.statements), 1)}

    @abc.abstractmethod
    def team_statement(self, statement: pg.Shared) -> None: ...

    @abc.abstractmethod
    def leave(self) -> None:
        """Finishes work in flight, and waits until no member can still be reading the state."""

    def fail(self, number: int) -> str:
        return f"{{ status = {number}; goto {self.exit}; }}"

    def on_resuming(self, pause: pg.Loop | pg.Call) -> str:
        return ""

    def variable(self, buffer: Buffer) -> str:
        is_kept = buffer.shape or buffer in self.kept
        return f"{declaration(buffer)} = {f'state->{buffer.name}' if is_kept else 0};"

    def body(self) -> None:
        out, program = self.out, self.program
        for buffer in *program.slots, *all_scalars(self.statements):
            out.line(self.variable(buffer))
        out.line(f"i64 status = 0, resume = 0, fuel = {self.fuel};")
        for each, number in self.pauses.items():
            jump = f"{self.on_resuming(each)}goto resume{number};"
            out.line(f"if (state->resume == {number}) {{ {jump} }}")
        out.line()
        self.block(self.statements)
        out.line()
        out.line("leave:")
        self.leave()
        with out.block(f"if ({self.leader})"):
            self.save()

    def save(self) -> None:
        rotating = (slot.name for slot in sorted(self.program.memory.rotation))
        for name in *WORDS, *rotating, *(scalar.name for scalar in self.kept):
            self.out.line(f"state->{name} = {name};")

    def block(self, statements: pg.Block) -> None:
        out = self.out
        for statement in statements:
            if isinstance(statement, pg.Loop):
                self.loop(statement)
            elif isinstance(statement, pg.If):
                with out.block(f"if ({self.printer().value(statement.condition)})"):
                    self.block(statement.then)
                with out.block("else"):
                    self.block(statement.otherwise)
            elif pg.runs_on_host(statement):
                number = self.pauses[statement]
                out.line(f"resume = {number}; goto leave;  // for {statement.what.routine.name}")
                out.line(f"resume{number}:;")
            elif isinstance(statement, pg.Shared):
                self.team_statement(statement)
            else:
                self.scalar_statement(statement)

    def loop(self, loop: pg.Loop) -> None:
        out, (own, shared), counter = self.out, self._work(loop.body), loop.counter.name
        if (number := self.pauses.get(loop)) is None:
            with out.block(f"for ({counter} = 0; {self.continues(loop)}; {counter}++)"):
                self.block(loop.body)
            out.line(f"fuel -= {round(own) + 1} * {counter};")
            return
        work = f"{self.amount(own + 1)} + {self.amount(shared)} / {self.team_size}"
        work = f"{self.amount(own)} + {loop.spent.name}" if loop.spent else work
        out.line(f"{loop.counter.name} = 0;")
        with out.block(f"resume{number}: while ({self.continues(loop)})"):
            if all(isinstance(x, _SCALAR) for x in pg.walk(loop.body)):
                work = f"{round(own) + 1} * {self._strip(loop)}"
            else:
                self.block(loop.body)
                out.line(f"{loop.counter.name}++;")
            pause = f"(fuel -= {work}) < 0{self.other_pause}"
            out.line(f"if ({pause}) {{ resume = {number}; goto {self.exit}; }}")

    def amount(self, work: float) -> str:
        if self.out.size.are_general:
            return hole(min(round(work), 2**62), INDEX)
        return f"{round(work)}LL"

    def _strip(self, loop: pg.Loop) -> str:
        """Prints a run of iterations with no pause between them, and gives their number."""
        counter, printer = loop.counter.name, self.printer()
        count, going = printer.values([loop.count, loop.going])
        self.out.line(f"const i64 first = {counter};")
        last = f"{count} - first > {SHORT_LOOP} ? first + {SHORT_LOOP} : {count}"
        self.out.line(f"const i64 last = {last};")
        test = f"{counter} < last" + (f" && {going}" if going != "1" else "")
        with self.out.block(f"for (; {test}; {counter}++)"):
            self.block(loop.body)
        return f"({counter} - first)"

    def _work(self, statements: pg.Block) -> tuple[float, float]:
        """What each member does, and what they share. Inner loops pay for themselves, as do kernels
        with run-time lengths.
        """
        own = shared = 0.0
        for statement in statements:
            if isinstance(statement, pg.Kernel | pg.Call):
                is_limited = isinstance(statement, pg.Kernel) and any(
                    x.limits for x in statement.sweeps
                )
                shared += STATEMENT_WORK if is_limited else statement.work
            elif not isinstance(statement, pg.Loop):
                sides = map(self._work, pg.blocks(statement))
                inner = max(sides, key=sum, default=(STATEMENT_WORK, 0))
                own, shared = own + inner[0], shared + inner[1]
            own += self.barrier_work * isinstance(statement, pg.Barrier)
        return own, shared
