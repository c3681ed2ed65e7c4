"""Plans for `stacks.c`, which shares out the matrices or lines of a stack, and parts of each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codegen.alignment import round_up
from codegen.backends.cpu import native
from codegen.backends.cpu.routines.native import Bound, Native, library
from codegen.backends.toolchain import Compiler
from codegen.graph.node import DType, Type

MAX_ARRAYS, MAX_REGIONS = 5, 7
CALLS = "stacks.h stacks.c", ""


class Grid(NamedTuple):
    """Into how many pieces the stack is cut, and the rows and the columns of each result."""

    stacks: int
    rows: int = 1
    columns: int = 1
    is_triangle: bool = False


def planned(
    name: str,
    types: Sequence[Type],
    *,
    dtype: DType,
    batch: int,
    sizes: tuple[int, int, int],
    grid: Grid,
    functions: Callable[[], Sequence[int]],
    flags: Sequence[int] = (),
    regions: Sequence[int] = (),
    code: tuple[str, str] = CALLS,
    uses_blas: bool = False,
) -> Native:
    """The fields of a `Stack`. `regions` are the bytes of each part of one piece's workspace."""
    starts = np.cumsum([0, *map(round_up, regions)]).tolist()
    count = grid.stacks * grid.rows * grid.columns

    def padded(values: Sequence[int], length: int) -> list[int]:
        return [*values, *[0] * (length - len(values))]

    def bind(compiler: Compiler) -> Bound:
        plan = [
            *(native.symbol(library(compiler, *code), name), *padded(functions(), 3)),
            *(dtype.itemsize, ord(dtype.kind), batch, *sizes, *padded(flags, 3), *grid),
            *(len(types), *padded([each.nbytes // batch for each in types], MAX_ARRAYS)),
            *(starts[-1], *padded(starts[:-1], MAX_REGIONS)),
        ]
        return Bound(native.symbol(library(compiler, *CALLS), "lt_each"), np.array(plan, np.int64))

    return Native(bind, count * starts[-1], count, uses_blas)
