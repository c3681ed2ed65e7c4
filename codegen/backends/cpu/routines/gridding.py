"""Plans gridding as a call of `gridding.c`, which is compiled for each shape of window."""

import math

import numpy as np

from codegen.backends.cpu import machine, native
from codegen.backends.cpu.routines.native import Bound, Native, library, members_for
from codegen.backends.toolchain import Compiler
from codegen.emit.interface import value_type
from codegen.graph.node import DType
from codegen.graph.routine import Gridding, Invocation


def _lanes(real: DType, width: int) -> int:
    """No more than a window's row needs, as a wide vector straddles more cache lines."""
    row_bytes = 1 << (2 * width * real.itemsize - 1).bit_length()
    return min(machine.registers().nbytes, row_bytes) // real.itemsize


def settings_for(real: DType, rank: int, width: int) -> str:
    sizes = f"LANES = {_lanes(real, width)}, RANK = {rank}, WIDTH = {width}"
    return f"typedef {value_type(real)} real;\nenum {{ {sizes} }};\n"


def planned(what: Gridding, invocation: Invocation, team: int) -> Native | None:
    values, _, _, weights, *_ = invocation.operands
    (*stack, count, width), lengths = weights.shape, what.lengths
    cells = _lanes(weights.dtype, width) // 2  # in a vector
    if len(lengths) > 3 or width < 2 or lengths[-1] < -(-width // cells) * cells:
        return None
    grids = values.size // (count if what.is_spreading else math.prod(lengths))
    members = members_for(invocation.routine.work(invocation.operands), team)
    sizes = math.prod(stack), grids // math.prod(stack), count, *(1, 1, *lengths)[-3:]

    def bind(compiler: Compiler) -> Bound:
        code = library(
            compiler, "vectors.h gridding.c", settings_for(weights.dtype, len(lengths), width)
        )
        plan = np.array([what.is_spreading, members, *sizes], np.int64)
        return Bound(native.symbol(code, "lt_grid"), plan)

    return Native(bind, 0, members)
