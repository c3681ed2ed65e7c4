"""Prints the steps of `steps.py` as kernels.

One that comes before a conditional node of a graph, or ends its body, is also given that node's
`condition` and the call's `stop` word, which the host sets on Ctrl-C. Elsewhere `stop` is null.
"""

import itertools
from collections.abc import Collection, Sequence

from codegen.backends.cuda import kernels, members, unit
from codegen.backends.cuda.forms import is_crowded
from codegen.backends.cuda.steps import Launch, Region, Resident, Scalar, Step, all_steps
from codegen.emit import control
from codegen.emit.scalar import memory_type
from codegen.emit.text import Source
from codegen.options import Options
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Check, If, Loop, Program, Swap, accesses, kernels_in

# After the slots: the construct that is being skipped, and the iterations that a loop has left.
SKIP, REMAINING = range(2)
_WORDS = "status", "skip", "remaining"
_DECIDING = "const i64 *stop, i64 condition"


def emit(
    program: Program, steps: Sequence[Step], options: Options, has_conditions: bool
) -> tuple[unit.Code, int]:
    """The source, and the cells of a state."""
    out, every = Source(options.largest_fixed), list(all_steps(steps))
    kept = _kept_scalars([step for step in every if isinstance(step, Launch | Resident)])
    fields = [*map(control.declaration, program.slots), "i64 skip", "i64 remaining", "u32 arrivals"]
    cells = control.declare_state(out, [*fields, *map(control.declaration, kept)])
    members.print_kernels(out, program, options)
    printer = _LaunchPrinter(out, program, kernels.math_name)
    ends = {x for step in every if isinstance(step, Region) for x in (step.opening, step.closing)}
    for step in every:
        if isinstance(step, Launch):
            printer.launch(step, kept, has_conditions and step in ends)
        elif isinstance(step, Resident):
            _ResidentPrinter(out, program, step, kept, has_conditions).print()
    return unit.finished(out), cells


def _uses(launch: Launch) -> list[tuple[Buffer, bool]]:
    """The slots and scalars that it touches, in order, each with whether it is reassigned."""
    found: list[tuple[Buffer, bool]] = []
    for piece in launch.prologue:
        statement = piece.statement
        reads, writes = accesses(statement)
        counters = [statement.counter] if isinstance(statement, Loop) else []
        found += [(buffer.slot, False) for buffer in (*counters, *reads)]
        # A statement that is skipped leaves the old value, so a write needs that too.
        found += [(buffer.slot, not buffer.shape) for buffer in writes]
        if isinstance(statement, Swap):
            found += [(buffer.slot, True) for buffer in statement]
    if launch.kernel:
        found += [(buffer, False) for buffer, _ in control.parameters(launch.kernel)]
    return found


def _kept_scalars(steps: Sequence[Launch | Resident]) -> list[Buffer]:
    """Those that pass from one launch to another, or to the same one when it is repeated."""
    first: dict[Buffer, Launch | Resident] = {}
    kept = set()
    for step in steps:
        if isinstance(step, Launch):
            uses = _uses(step)
        else:
            kept.update(control.lasting_scalars(step.block))
            uses = [(buffer, True) for buffer in control.all_scalars(step.block)]
        for buffer, is_written in uses:
            if first.get(buffer, step) is not step or (buffer not in first and not is_written):
                kept.add(buffer)
            first.setdefault(buffer, step)
    return sorted(buffer for buffer in kept if not buffer.shape)


class _ResidentPrinter(unit.WholeProgram):
    def __init__(
        self, out: Source, program: Program, step: Resident, kept: Collection[Buffer], decides: bool
    ) -> None:
        super().__init__(out, program, kernels.math_name, step.block)
        self.kept = [each for each in control.all_scalars(step.block) if each in kept]
        self._step, self._decides, self._is_crowded = step, decides, is_crowded(step.block)

    def variable(self, buffer: Buffer) -> str:
        """A reference is read where it is used, and so holds no register in between."""
        if self._is_crowded and buffer.shape and buffer not in self.program.memory.rotation:
            return f"{memory_type(buffer.dtype)} *const &{buffer.name} = state->{buffer.name};"
        return super().variable(buffer)

    def print(self) -> None:
        out, step = self.out, self._step
        with out.block(f"{unit.ENTRY} {step.name}(State *state, i64 given_fuel, {_DECIDING})"):
            unit.declare_scratch(out, kernels_in(step.block))
            with out.block("if (state->skip)"):
                if self._decides:
                    out.line(f"if ({self.leader}) lt_decide(stop, condition, &state->skip, false);")
                out.line("return;")
            self.body()
        out.line()

    def save(self) -> None:
        super().save()
        self.out.line("if (status) state->skip = -1;")
        if self._decides:
            self.out.line("lt_decide(stop, condition, &state->skip, resume != 0);")


class _LaunchPrinter(unit.CudaStatements):
    def fail(self, number: int) -> str:
        return f"{{ status = {number}; skip = -1; }}"

    def launch(self, launch: Launch, kept: Sequence[Buffer], decides: bool) -> None:
        out, uses = self.out, _uses(launch)
        parameters = "const State *state, State *next" + f", {_DECIDING}" * (not launch.kernel)
        with out.block(f"{unit.ENTRY} {launch.name}({parameters})"):
            unit.declare_scratch(out, [launch.kernel])
            for buffer in dict.fromkeys(buffer for buffer, _ in uses):
                start = f"state->{buffer.name}" if buffer.shape or buffer in kept else 0
                out.line(f"{control.declaration(buffer)} = {start};")
            out.line(f"i64 {', '.join(f'{word} = state->{word}' for word in _WORDS)};")
            if launch.prologue or not launch.kernel:
                self._prologue(launch.prologue)
                changed = dict.fromkeys(buffer for buffer, is_written in uses if is_written)
                names = [*_WORDS, *(b.name for b in changed if b.shape or b in kept)]
                self._save(launch, names, decides)
            if kernel := launch.kernel:
                out.line(f"if (!skip) {kernels.call(kernel, self.program.passes[kernel])}")
        out.line()

    def _prologue(self, pieces: Sequence[Scalar]) -> None:
        def run(piece: Scalar) -> object:
            """Equal for neighbours that can share one test of `skip`."""
            return piece if piece.edge or isinstance(piece.statement, Check) else None

        for _, group in itertools.groupby(pieces, run):
            first, *rest = group
            with self.out.block("if (!skip)" * (first.edge not in ("else", "leave"))):
                for piece in first, *rest:
                    if piece.edge:
                        self._edge(piece)
                    else:
                        self.scalar_statement(piece.statement)

    def _edge(self, piece: Scalar) -> None:
        out, statement, number = self.out, piece.statement, piece.number
        value = self.printer().value
        if piece.edge == "leave":
            out.line(f"if (skip == {number}) skip = 0;")
        elif piece.edge == "else":
            out.line(f"skip = skip == {number} ? 0 : skip ? skip : {number};")
        elif isinstance(statement, If):
            out.line(f"if (!{value(statement.condition)}) skip = {number};")
        elif isinstance(statement, Loop) and piece.edge == "enter":
            out.line(f"{statement.counter.name} = -1;")
        elif isinstance(statement, Loop):
            counter = statement.counter.name
            out.line(f"{counter}++;")
            goes_on, count = self.continues(statement), value(statement.count)
            out.line(f"if ({goes_on}) remaining = {count} - {counter};")
            out.line(f"else skip = {number};")

    def _save(self, launch: Launch, names: Sequence[str], decides: bool) -> None:
        out = self.out
        with out.block("if (blockIdx.x == 0)"):
            if launch.source != launch.target:
                out.line("#pragma unroll 1")
                with out.block("for (u32 k = threadIdx.x; k < sizeof(State) / 8; k += LT_THREADS)"):
                    out.line("((u64 *)next)[k] = ((const u64 *)state)[k];")
            out.line("__syncthreads();")
            with out.block("if (threadIdx.x == 0)"):
                for name in names:
                    out.line(f"next->{name} = {name};")
                if decides:
                    out.line("lt_decide(stop, condition, &next->skip, !skip);")
