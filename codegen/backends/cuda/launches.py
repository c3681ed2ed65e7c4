"""Prints the launches of `steps.py` as kernels.

Each reads one copy of the state and, if its prologue changes anything, writes the other: its later
blocks may start after its first has finished.
"""

import itertools
from collections.abc import Sequence

from codegen.backends.cuda import kernels, members, unit
from codegen.backends.cuda.steps import Launch, Scalar, Step, all_steps
from codegen.emit import control
from codegen.emit.scalar import Printer
from codegen.emit.text import Source
from codegen.options import Options
from codegen.schedule.buffer import Buffer
from codegen.schedule.program import Check, If, Loop, Program, Swap, accesses

# After the slots: the construct that is being skipped, and the iterations that a loop has left.
SKIP, REMAINING = range(2)
_WORDS = "status", "skip", "remaining"


def emit(program: Program, steps: Sequence[Step], options: Options) -> tuple[unit.Code, int]:
    """The source, in which each kernel takes (const State *, State *), and the cells of a state."""
    out = Source(options.largest_fixed)
    launches = [step for step in all_steps(steps) if isinstance(step, Launch)]
    kept = _kept_scalars(launches)
    fields = [*map(control.declaration, program.slots), "i64 skip", "i64 remaining"]
    cells = control.declare_state(out, [*fields, *map(control.declaration, kept)])
    members.print_kernels(out, program, options)
    printer = _LaunchPrinter(out, program, kernels.math_name)
    for launch in launches:
        printer.launch(launch, kept)
    return unit.finished(out), cells


def _uses(launch: Launch) -> list[tuple[Buffer, bool]]:
    """The slots and scalars that it touches, in order, each with whether it is reassigned."""
    found: list[tuple[Buffer, bool]] = []
    for piece in launch.prologue:
        statement = piece.statement
        reads, writes = accesses(statement)
        counters = [loop.counter for loop in (*piece.after, statement) if isinstance(loop, Loop)]
        found += [(buffer.slot, False) for buffer in (*counters, *reads)]
        # A statement that is skipped leaves the old value, so a write needs that too.
        found += [(buffer.slot, not buffer.shape) for buffer in writes]
        if isinstance(statement, Swap):
            found += [(buffer.slot, True) for buffer in statement]
    if launch.kernel:
        found += [(buffer, False) for buffer, _ in control.parameters(launch.kernel)]
    return found


def _kept_scalars(launches: Sequence[Launch]) -> list[Buffer]:
    """Those that pass from one launch to another, or to the same one in the next iteration."""
    first: dict[Buffer, Launch] = {}
    kept = set()
    for launch in launches:
        for buffer, is_written in _uses(launch):
            if first.get(buffer, launch) is not launch or (buffer not in first and not is_written):
                kept.add(buffer)
            first.setdefault(buffer, launch)
    return sorted(buffer for buffer in kept if not buffer.shape)


class _LaunchPrinter(unit.CudaStatements):
    def fail(self, number: int) -> str:
        return f"{{ status = {number}; skip = -1; }}"

    def launch(self, launch: Launch, kept: Sequence[Buffer]) -> None:
        out, uses = self.out, _uses(launch)
        with out.block(f"{unit.ENTRY} {launch.name}(const State *state, State *next)"):
            unit.declare_scratch(out, [launch.kernel])
            for buffer in dict.fromkeys(buffer for buffer, _ in uses):
                start = f"state->{buffer.name}" if buffer.shape or buffer in kept else 0
                out.line(f"{control.declaration(buffer)} = {start};")
            out.line(f"i64 {', '.join(f'{word} = state->{word}' for word in _WORDS)};")
            if launch.prologue:
                self._prologue(launch.prologue)
                changed = dict.fromkeys(buffer for buffer, is_written in uses if is_written)
                self._save([*_WORDS, *(b.name for b in changed if b.shape or b in kept)])
            if kernel := launch.kernel:
                out.line(f"if (!skip) {kernels.call(kernel, self.program.passes[kernel])}")
        out.line()

    def _prologue(self, pieces: Sequence[Scalar]) -> None:
        def run(piece: Scalar) -> object:
            """Equal for neighbours that can share one test of `skip`."""
            is_alone = piece.edge or isinstance(piece.statement, Check)
            return piece.after, piece if is_alone else None

        for _, group in itertools.groupby(pieces, run):
            first, *rest = group
            tests = [f"{loop.counter.name} >= 0" for loop in first.after]
            tests += ["!skip"] * (first.edge not in ("else", "leave"))
            with self.out.block(f"if ({' && '.join(tests)})" * bool(tests)):
                for piece in first, *rest:
                    if piece.edge:
                        self._edge(piece)
                    else:
                        self.scalar_statement(piece.statement)

    def _edge(self, piece: Scalar) -> None:
        out, statement, number = self.out, piece.statement, piece.number
        value = Printer(out, self.math_name).value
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

    def _save(self, names: Sequence[str]) -> None:
        out = self.out
        with out.block("if (blockIdx.x == 0)"):
            out.line("#pragma unroll 1")
            with out.block("for (u32 k = threadIdx.x; k < sizeof(State) / 8; k += LT_THREADS)"):
                out.line("((u64 *)next)[k] = ((const u64 *)state)[k];")
            out.line("__syncthreads();")
            with out.block("if (threadIdx.x == 0)"):
                for name in names:
                    out.line(f"next->{name} = {name};")
