"""Prints a kernel whose steps depend on each other: a row to each thread, or to each warp.

A warp takes 32 steps at once, so its accesses are coalesced. Its scatter still folds in order.
"""

from codegen.backends.cuda.target import THREADS, WARP, threads_per_row
from codegen.emit import ordered
from codegen.emit.interface import value_type
from codegen.emit.scalar import Printer, literal
from codegen.graph import primitives as prim
from codegen.schedule.program import Ordered

AHEAD_BYTES = 32  # that each thread loads before it uses the first


def print_rows(printer: Printer, sweep: Ordered, rank: str, team: str) -> None:
    lanes = threads_per_row(sweep)
    # Threads take neighbouring rows, but a few rows for warps are spread over the blocks.
    first = (
        f"{rank} * {THREADS} + thread" if lanes == 1 else f"{team} * (thread / {lanes}) + {rank}"
    )
    span = f"i0 = (i64){first}; i0 < {printer.out.size(sweep.box[0])}"
    with printer.block(f"for (i64 {span}; i0 += (i64){team} * {THREADS // lanes})"):
        (ordered.print_row if lanes == 1 else _print_warp)(printer, sweep)


def _print_warp(printer: Printer, sweep: Ordered) -> None:
    out, (write,) = printer.out, sweep.writes
    dtype, length, array = write.buffer.dtype, out.size(sweep.box[1]), write.buffer.slot.name
    kind, ahead = value_type(dtype), AHEAD_BYTES // max(sweep.width, 4 if sweep.is_running else 8)
    start = literal(prim.neutral(sweep.fold, dtype) if sweep.fold else 0, dtype)
    folded = printer.operation(sweep.fold, dtype, "a", "b") if sweep.fold else "b"
    out.line(f"const auto fold = []({kind} a, {kind} b) -> {kind} {{ return {folded}; }};")
    if sweep.is_running:
        out.line(f"{kind} total = {start};")
    with out.block(f"for (i64 first = 0; first < {length}; first += {ahead * WARP})"):
        out.line(f"i64 places[{ahead}];")
        out.line(f"{kind} values[{ahead}];")
        out.line("#pragma unroll")
        with out.block(f"for (i32 k = 0; k < {ahead}; k++)"):
            out.line(f"const i64 i1 = first + k * {WARP} + thread % {WARP};")
            out.line(f"places[k] = -1, values[k] = {start};")
            with printer.block(f"if (i1 < {length})"):
                value, inside, *printer.operands = printer.values(sweep.values)
                place = printer.index(printer.flat(write.buffer, write.index))
                out.line(f"if ({inside}) places[k] = {place}, values[k] = {value};")
        out.line("#pragma unroll")
        with out.block(f"for (i32 k = 0; k < {ahead}; k++)"):
            if sweep.is_running:
                out.line(f"const {kind} own = fold(total, lt_scan(values[k], fold));")
                out.line(f"if (places[k] >= 0) {array}[places[k]] = own;")
                out.line(f"total = lt_from(own, {WARP - 1});")
            else:
                out.line(f"lt_scatter({array}, places[k], values[k], fold);")
