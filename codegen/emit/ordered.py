"""Prints a sweep whose steps depend on each other, as the plain loops of one row."""

import contextlib

from codegen.emit.scalar import Printer, literal, value_type
from codegen.graph import primitives as prim
from codegen.schedule.program import Ordered


def print_row(printer: Printer, sweep: Ordered) -> None:
    """Within a loop over `i0`."""
    out, (write,) = printer.out, sweep.writes
    dtype = write.buffer.dtype
    if sweep.is_running:
        assert sweep.fold
        is_sum = sweep.fold == "add" and dtype.kind == "f"  # whose first term keeps its sign
        start = -0.0 if is_sum else prim.identity(sweep.fold, dtype)
        out.line(f"{value_type(dtype)} total = {literal(start, dtype)};")
    with contextlib.ExitStack() as loops:
        for axis, length in enumerate(sweep.box[1:], 1):
            printer.hoist(sweep.values, range(axis))
            header = f"for (i64 i{axis} = 0; i{axis} < {length}; i{axis}++)"
            loops.enter_context(printer.block(header))
        value, inside, *printer.operands = printer.values(sweep.values)
        element = printer.element(write.buffer, write.index)
        if sweep.fold:
            value = printer.operation(
                sweep.fold, dtype, "total" if sweep.is_running else element, value
            )
        guard = f"if ({inside}) " * (inside != "1")
        out.line(f"{guard}{element} = {'total = ' * sweep.is_running}{value};")
