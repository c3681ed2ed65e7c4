"""The Program: a tree of kernels and control flow that every member of a team runs whole.

Members share arrays and divide each kernel's rows. Each repeats all scalar arithmetic privately,
so step sizes and stopping tests need no kernel, and all members take the same branches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, TypeGuard

from codegen import threads
from codegen.graph.attributes import Failure, Iterations
from codegen.graph.node import Shape
from codegen.graph.origin import Origin
from codegen.graph.routine import Invocation
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.buffer import Buffer
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index, Indices

Limits = tuple[tuple[int, Buffer], ...]  # the axes that stop at a run-time length, and its scalar


class Write(NamedTuple):
    buffer: Buffer
    index: Indices  # type: ignore[assignment]  # hides tuple.index
    value: Expr
    fold: str | None = None  # the reduction that combines values with equal indices

    @property
    def row_dimension(self) -> int | None:
        """The dimension of the buffer that follows the kernel's rows, if one does."""
        return next((k for k, each in enumerate(self.index) if each.is_axis(0)), None)


@dataclass(frozen=True)
class Sweep:
    """One loop nest. Axis 0 counts the kernel's rows; all loads of a point precede its writes."""

    box: Shape
    writes: tuple[Write, ...]
    folded: frozenset[int] = frozenset()  # the axes that every reduction here removes
    limits: Limits = ()
    chunk_axis: int | None = None  # which counts an earlier kernel's partial results

    @property
    def values(self) -> list[Expr]:
        return [write.value for write in self.writes]

    def limit(self, axis: int) -> Buffer | None:
        return dict(self.limits).get(axis)

    @property
    def points(self) -> float:
        """If each run-time length is half its capacity."""
        return math.prod(self.box) / (1 << len(self.limits))

    @threads.lazy
    def loads(self) -> list[Expr]:
        positions = (x for write in self.writes for x in ex.variables(write.index))
        return ex.loads([*self.values, *positions, *(ex.load(n) for _, n in self.limits)])

    @threads.lazy
    def width(self) -> int:
        """The bytes of its widest element in memory."""
        return max(x.dtype.itemsize for x in (*self.values, *(x for x in self.loads if x.axes)))

    @threads.lazy
    def work(self) -> float:
        """Roughly the 64-byte vector instructions that it takes."""
        places = [(x.payload, x.index) for x in self.loads] + [w[:2] for w in self.writes]
        addresses = (ix.ravel(index, buffer.shape).terms for buffer, index in places)
        steps = ([abs(c) for atom, c in each if isinstance(atom, ix.Axis)] for each in addresses)
        scattered = sum(
            min(each, default=0) >= 8 for each in steps
        )  # a cache line for each element
        per_element = ex.cost(self.values) + len(self.writes) + 2 * ex.SCALAR_COST * scattered
        return self.points * per_element * max(self.width, 4) / 64

    def substitute(self, axes: Mapping[int, Index]) -> Sweep:
        writes = (
            write._replace(index=tuple(i.substitute(axes) for i in write.index), value=value)
            for write, value in zip(self.writes, ex.substitute(self.values, axes), strict=True)
        )
        return replace(self, writes=tuple(writes))

    def within(self, number: int, span: range) -> Sweep:
        """Simplified for a part of one axis."""
        return self.substitute({number: ix.axis(number, span.stop, span.start)})


class Product(Sweep):
    """Sums A[0, 1] * B[1, 2] over axis 1, or A[0, 1] * B[0, 2] over axis 0, and no more."""

    @threads.lazy
    def work(self) -> float:
        return math.prod(self.box) * self.width / 64


@dataclass(frozen=True, kw_only=True)
class Ordered(Sweep):
    """A sweep whose rows are independent, but within which each point waits for the one before.

    It has one write, and a kernel to itself.
    """

    fold: str | None  # combines the value with what is in memory or, if running, with the last
    is_running: bool = False
    inside: Expr  # whether the write happens
    positions: tuple[Expr, ...] = ()  # the operands of its index

    @property
    def values(self) -> list[Expr]:
        return [self.writes[0].value, self.inside, *self.positions]

    @threads.lazy
    def work(self) -> float:
        return self.points * (ex.cost(self.values) / 2 + 2)


class Partition(NamedTuple):
    """Rows are dealt to members in chunks, and all sweeps of a block run before the next block."""

    chunk_rows: int
    block_rows: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """Sweeps that share their rows, so that one can read what another left in cache."""

    sweeps: tuple[Sweep, ...]
    origins: tuple[Origin, ...] = ()
    why_apart: str = ""  # what kept it from joining an earlier kernel
    copies: tuple[str, ...] = ()  # where it copies a whole array, and why
    # Buffers that live for one block of rows, with the dimension that counts them.
    scratch: Mapping[Buffer, int] = field(default_factory=dict)
    is_patch: bool = False  # it changes part of its buffer, and keeps the rest
    partition: Partition = Partition(1, 1)  # noqa: RUF009

    @property
    def rows(self) -> int:
        return self.sweeps[0].box[0]

    @property
    def ordered(self) -> Ordered | None:
        return next((sweep for sweep in self.sweeps if isinstance(sweep, Ordered)), None)

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.partition.chunk_rows)

    @property
    def work(self) -> float:
        return sum(sweep.work for sweep in self.sweeps)

    @property
    def partials(self) -> list[Write]:
        """Reductions across rows, of which each chunk makes a part."""
        return [w for sweep in self.sweeps if 0 in sweep.folded for w in sweep.writes if w.fold]

    def scratch_shape(self, buffer: Buffer) -> Shape:
        rows, block = self.scratch[buffer], self.partition.block_rows
        return tuple(block if k == rows else n for k, n in enumerate(buffer.shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class Members(Kernel):
    """One round of an ensemble. It has no sweeps: each chunk is a worker, which runs its share of
    the members until they are done or its budget is spent, and reports which.
    """

    STATUS_SHIFT: ClassVar = 40  # in a report; below it is the work done
    UNFINISHED: ClassVar = 1  # a status; failures follow

    # Scalar statements for each lane, or else a Program for a team of one worker.
    code: Block | Program
    count: int
    workers: int
    budget: int  # of work
    operands: tuple[Buffer, ...] = ()
    mapped: tuple[bool, ...] = ()
    results: tuple[Buffer, ...] = ()
    private: tuple[Buffer, ...] = ()  # tables, with room for every lane of every worker
    state: Buffer
    reports: Buffer
    member: Buffer  # the variables that hold a lane's member, and its own number
    slot: Buffer
    round: Buffer
    # For a loop's iterations, dealt to a member for each worker: the operands that they write into,
    # and all their work. The first argument of `code` is then the worker's number.
    shared: tuple[Buffer, ...] = ()
    dealt_work: float = 0
    is_patch: bool = True

    @property
    def statements(self) -> Block:
        return self.code.body if isinstance(self.code, Program) else self.code

    @property
    def rows(self) -> int:
        return self.workers

    @threads.lazy
    def work(self) -> float:
        """For one iteration of each member."""
        own = (x.work + 16 if isinstance(x, Kernel) else 0.25 for x in walk(self.statements))
        return self.dealt_work or self.count * sum(own)


@dataclass(frozen=True, eq=False)
class Call:
    """Of a routine: by the team itself, or by Python while the program pauses."""

    what: Invocation
    operands: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    origins: tuple[Origin, ...]
    is_on_host: bool = True
    workspace: tuple[Buffer, ...] = ()

    @property
    def arrays(self) -> tuple[Buffer, ...]:
        return *self.operands, *self.results

    @property
    def is_harmless(self) -> bool:
        return self.what.routine.is_harmless

    @property
    def may_be_queued(self) -> bool:
        """Ahead of the test that says whether it is needed, and so at addresses that are fixed."""
        return self.is_harmless or self.what.routine.is_bare_message

    @property
    def work(self) -> float:
        return self.what.routine.work(self.what.operands)


class Assign(NamedTuple):
    scalar: Buffer
    value: Expr


class Combine(NamedTuple):
    """Folds a kernel's partial results into a scalar, in an order that never changes."""

    scalar: Buffer
    fold: str
    partials: Buffer


class Put(NamedTuple):
    """One member writes one element."""

    buffer: Buffer
    index: Indices  # type: ignore[assignment]  # hides tuple.index
    value: Expr


class Check(NamedTuple):
    ok: Expr
    failure: Failure


class Swap(NamedTuple):
    """Exchanges the pointers of two slots."""

    first: Buffer
    second: Buffer


class Rename(NamedTuple):
    """Each target now is what its source was. It costs nothing; the hazard checker follows it."""

    targets: tuple[Buffer, ...]
    sources: tuple[Buffer, ...]


class Reserve(NamedTuple):
    """The buffers' lives begin here, though they are written only later, and in parts."""

    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Barrier:
    pass


@dataclass(frozen=True, eq=False)
class Loop:
    """`for (counter = 0; counter < count && going; counter++)`. It may pause between iterations."""

    counter: Buffer
    count: Expr
    going: Expr
    body: Block
    origin: Origin
    iterations: Iterations | None = None
    is_alone: bool = False  # one member runs it, and then hands its variables to the others
    spent: Buffer | None = None  # the work of an iteration, if that is known only once it is done


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    then: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class Wavefront:
    """Runs the kernels of `body` interleaved, `depth` at a time, each one chunk behind the last."""

    body: Block
    depth: int
    periodic: bool  # the first and last chunks are neighbours


Elementary = Assign | Put | Check  # each computes one scalar expression
Shared = Kernel | Call | Barrier | Wavefront  # the team does these together
Statement = Elementary | Shared | Combine | Swap | Rename | Reserve | Loop | If
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Memory:
    """Where each slot points when a call starts, apart from the arguments'."""

    offsets: Mapping[Buffer, int]  # in the arena
    arena_bytes: int
    fresh: tuple[Buffer, ...]  # have an array each, as they may end up holding a result
    rotation: Mapping[Buffer, frozenset[Buffer]]  # for a swapped slot, all that share its memory

    @threads.lazy
    def _overlaps(self) -> dict[Buffer, set[Buffer]]:
        found = {slot: {slot} for slot in self.offsets}
        unfinished: list[Buffer] = []
        for slot, offset in sorted(self.offsets.items(), key=lambda item: item[1]):
            unfinished = [each for each in unfinished if self.offsets[each] + each.nbytes > offset]
            for other in unfinished:
                found[slot].add(other)
                found[other].add(slot)
            unfinished.append(slot)
        return found

    def overlapping(self, slot: Buffer) -> Set[Buffer]:
        """The slots that start out with some of the bytes that `slot` does, itself included."""
        return self._overlaps.get(slot) or {slot}


@dataclass(frozen=True)
class Program:
    body: Block
    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    memory: Memory
    team: int
    prefix: str = ""  # of its names, if it is printed inside another

    @threads.lazy
    def slots(self) -> list[Buffer]:
        return [*self.arguments, *self.memory.fresh, *self.memory.offsets]

    @threads.lazy
    def passes(self) -> dict[Kernel | Call, str]:
        """Every pass over arrays, with its name."""
        found = (each for each in walk(self.body) if isinstance(each, Kernel | Call))
        return {each: f"{self.prefix}k{number}" for number, each in enumerate(found)}

    @property
    def calls(self) -> list[Call]:
        return [each for each in self.passes if isinstance(each, Call)]

    @property
    def native_calls(self) -> list[Call]:
        return [each for each in self.calls if not each.is_on_host]

    @threads.lazy
    def failures(self) -> list[Failure]:
        return failures_in(self.body)


def blocks(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop | Wavefront) else ()


def map_blocks(statement: Statement, transform: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, *map(transform, blocks(statement)))
    if isinstance(statement, Loop | Wavefront):
        return replace(statement, body=transform(statement.body))
    return statement


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from walk(inner)


def kernels_in(block: Iterable[Statement]) -> list[Kernel]:
    return [each for each in walk(block) if isinstance(each, Kernel)]


def loops_in(block: Iterable[Statement]) -> list[Loop]:
    return [each for each in walk(block) if isinstance(each, Loop)]


def failures_in(block: Block) -> list[Failure]:
    return list(dict.fromkeys(each.failure for each in walk(block) if isinstance(each, Check)))


def runs_on_host(statement: Statement) -> TypeGuard[Call]:
    return isinstance(statement, Call) and statement.is_on_host


def _loaded(exprs: Iterable[Expr]) -> list[Buffer]:
    return [each.payload for each in ex.loads(exprs)]


def accesses(statement: Statement) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
    """The arrays and scalars that a statement itself reads, and writes. Scratch is left out."""
    match statement:
        case Members() as k:
            return (*k.operands, k.round), (*k.shared, *k.results, *k.private, k.state, k.reports)
        case Reserve(buffers):
            return (), buffers
        case Kernel(sweeps=sweeps, scratch=scratch):
            reads = dict.fromkeys(x.payload for sweep in sweeps for x in sweep.loads)
            writes = dict.fromkeys(write.buffer for sweep in sweeps for write in sweep.writes)
            return [b for b in reads if b not in scratch], [b for b in writes if b not in scratch]
        case Call() as call:
            return call.operands, (*call.results, *call.workspace)
        case Assign(scalar, value):
            return _loaded([value]), [scalar]
        case Combine(scalar, _, partials):
            return [partials], [scalar]
        case Put(buffer, index, value):
            return _loaded([value, *ex.variables(index)]), [buffer]
        case Check(ok, _):
            return _loaded([ok]), []
        case Loop(counter=counter, count=count, going=going):
            return _loaded([count, going]), [counter]
        case If(condition=condition):
            return _loaded([condition]), []
    return [], []


def slot_accesses(block: Iterable[Statement]) -> tuple[set[Buffer], set[Buffer]]:
    """The slots that are read and written anywhere in `block`. A swap counts as writing both."""
    reads: set[Buffer] = set()
    writes: set[Buffer] = set()
    for statement in walk(block):
        read, written = ((), statement) if isinstance(statement, Swap) else accesses(statement)
        reads.update(buffer.slot for buffer in read)
        writes.update(buffer.slot for buffer in written)
    return reads, writes
