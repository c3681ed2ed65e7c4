"""What the CPU and CUDA share in running members: the dealing, and a member that is a Program."""

import contextlib
import math
from collections.abc import Iterator

from codegen.alignment import round_up
from codegen.emit import control, interface
from codegen.emit.scalar import memory_type
from codegen.emit.text import Source
from codegen.schedule.program import Members, Program

REPORT = f"((i64)(status) << {Members.STATUS_SHIFT} | (budget - fuel))"  # of a worker's round


class Nested:
    """A worker's memory: the number of its member, that one's State, its arena and its results."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.fields = [*program.slots, *control.lasting_scalars(program.body)]
        self.arena = round_up(8 * (len(interface.HEADER) + len(self.fields) + 2))
        self.offsets = {b: self.arena + at for b, at in program.memory.offsets.items()}
        self.nbytes = self.arena + program.memory.arena_bytes
        for buffer in program.memory.fresh:
            self.offsets[buffer] = self.nbytes
            self.nbytes += round_up(buffer.nbytes)

    def start(self, out: Source, kernel: Members) -> None:
        """Points `own` at the data of the member `number`."""
        own = list(self.program.arguments)
        if kernel.dealt_work:
            out.line(f"*(own->{own.pop(0).name} = (i64 *)memory) = number;")
        arguments = zip(own, kernel.operands, kernel.mapped, strict=True)
        for slot, given, is_mapped in arguments:
            row = f" + number * {out.size(slot.size)}" * is_mapped
            out.line(f"own->{slot.name} = ({memory_type(slot.dtype)} *){given.slot.name}{row};")
        out.line("own->resume = 0;")
        for slot, offset in self.offsets.items():
            out.line(
                f"own->{slot.name} = ({memory_type(slot.dtype)} *)(memory + {out.size(offset)});"
            )

    def hand_in(self, out: Source, kernel: Members, first: str, step: str) -> None:
        for own, stack in zip(self.program.results, kernel.results, strict=True):
            size = out.size(own.size)
            out.line(f"for (i64 k = {first}; k < {size}; k += {step})")
            out.line(f"    {stack.slot.name}[number * {size} + k] = own->{own.slot.name}[k];")

    @contextlib.contextmanager
    def each_member(self, out: Source, kernel: Members, name: str) -> Iterator[None]:
        """For the worker `chunk`, which goes on from where its last round stopped."""
        size, count = out.size(kernel.state.nbytes // kernel.workers), out.size(kernel.count)
        out.line(f"char *memory = (char *){kernel.state.name} + (i64)chunk * {size};")
        out.line(f"{name}_State *own = ({name}_State *)(memory + 8);")
        out.line(f"i64 number = {kernel.round.name} ? *(i64 *)memory : chunk;")
        out.line(f"i64 budget = {kernel.budget}, fuel = budget, status = 0;")
        out.line(f"bool is_new = !{kernel.round.name} || !own->resume;")
        step = out.size(kernel.workers, math.inf)
        with out.block(f"for (; number < {count}; number += {step}, is_new = 1)"):
            yield
            out.line("fuel = own->fuel - 64;")
            out.line(f"if (own->status) status = {Members.UNFINISHED} + own->status;")
            out.line(f"else if (own->resume) status = {Members.UNFINISHED};")
            out.line("if (status) break;")
