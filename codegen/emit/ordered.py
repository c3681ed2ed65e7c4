"""Prints a sweep whose steps depend on each other, as the plain loops of one row."""

import contextlib

from codegen.emit.interface import value_type
from codegen.emit.scalar import Printer, literal
from codegen.graph import primitives as prim
from codegen.schedule import expr as ex
from codegen.schedule.program import Ordered

UNROLLED = 4  # steps of a loop around the innermost, whose counting would rival their work


def _steps_apart(sweep: Ordered, axis: int) -> bool:
    is_plain = axis not in sweep.inside.axes and not sweep.is_running
    return is_plain and any(each.is_axis(axis) for each in sweep.writes[0].index)


def _conjuncts(test: ex.Expr) -> list[ex.Expr]:
    if test.op == "bitwise_and":
        return [each for part in test.inputs for each in _conjuncts(part)]
    return [] if test is ex.TRUE else [test]


def print_row(printer: Printer, sweep: Ordered, independent: str = "") -> None:
    """Within a loop over `i0`. `independent` is a pragma for a loop whose steps are."""
    out, (write,) = printer.out, sweep.writes
    dtype = write.buffer.dtype
    if sweep.is_running:
        assert sweep.fold
        out.line(f"{value_type(dtype)} total = {literal(prim.neutral(sweep.fold, dtype), dtype)};")
    with contextlib.ExitStack() as loops:
        conditions = _conjuncts(sweep.inside)
        for axis in range(len(sweep.box)):
            if axis:
                if independent and axis == len(sweep.box) - 1 and _steps_apart(sweep, axis):
                    out.line(independent)
                elif independent and sweep.box[axis] <= UNROLLED and axis + 2 == len(sweep.box):
                    out.line(f"#pragma GCC unroll {UNROLLED}")
                limit, size = sweep.limit(axis), out.size(sweep.box[axis])
                stop = f"lt_smaller({limit.name}, {size})" if limit else size
                header = f"for (i64 i{axis} = 0; i{axis} < {stop}; i{axis}++)"
                loops.enter_context(printer.block(header))
            if tests := [each for each in conditions if max(each.axes, default=0) == axis]:
                loops.enter_context(printer.block(f"if ({' & '.join(printer.values(tests))})"))
            printer.hoist([write.value, *conditions, *sweep.positions], range(axis + 1))
        value, *printer.operands = printer.values([write.value, *sweep.positions])
        element = printer.element(write.buffer, write.index)
        if sweep.fold:
            old = "total" if sweep.is_running else element
            value = printer.operation(sweep.fold, dtype, old, value)
        out.line(f"{element} = {'total = ' * sweep.is_running}{value};")
