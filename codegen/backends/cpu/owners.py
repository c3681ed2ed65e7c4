"""Shares out a scatter whose writes may meet, if each of its indices moves many elements.

Every member reads all the indices, and makes only the writes to the rows that it owns. So each
element gets its terms in the serial order, with no atomics and no copies of the target.
"""

import math
from dataclasses import replace

from codegen.graph.node import BOOL, INDEX
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.program import Kernel

BYTES_PER_OWNER = 48  # written under one index, which pay for another member's test of it


def dealt(kernel: Kernel, team: int) -> Kernel:
    """With a row for each owner, where that pays. Rows are owned in turn, as writes may cluster."""
    sweep = kernel.ordered
    if not sweep or kernel.rows > 1:
        return kernel
    varying = [each for each in sweep.positions if each.axes]
    if not varying:
        return kernel
    position = min(varying, key=lambda each: max(each.axes))
    written = math.prod(sweep.box[max(position.axes) + 1 :]) * sweep.writes[0].buffer.dtype.itemsize
    if (owners := min(team, written // BYTES_PER_OWNER)) < 2:
        return kernel
    owners = 1 << owners.bit_length() - 1  # so that a mask finds the owner
    wide = position if position.dtype == INDEX else ex.apply("cast", INDEX, position)
    owner = ex.apply("bitwise_and", INDEX, wide, ex.constant(owners - 1, INDEX))
    is_own = ex.apply("equal", BOOL, owner, ex.index_value(ix.axis(0, owners)))
    inside = ex.apply("bitwise_and", BOOL, is_own, sweep.inside)
    return replace(kernel, sweeps=(replace(sweep, box=(owners, *sweep.box[1:]), inside=inside),))
