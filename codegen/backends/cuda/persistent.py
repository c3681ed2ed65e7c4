"""Prints a whole Program as one kernel, whose blocks meet at barriers of our own."""

from codegen.backends.cuda import kernels, members, unit
from codegen.emit import control
from codegen.emit.text import Source
from codegen.options import Options
from codegen.schedule.program import Program

NAME = "lt_run"


def emit(program: Program, options: Options) -> tuple[str, int]:
    """The source of `lt_run(State *, i64 fuel)`, and the cells of its state."""
    out = Source()
    main = unit.WholeProgram(out, program, kernels.math_name)
    fields = [*map(control.declaration, (*program.slots, *main.kept)), "u32 arrivals"]
    cells = control.declare_state(out, fields)
    members.print_kernels(out, program, options)
    with out.block(f"{unit.ENTRY} {NAME}(State *state, i64 given_fuel)"):
        unit.declare_scratch(out, program.passes)
        main.body()
    return unit.finished(out), cells
