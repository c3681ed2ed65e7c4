"""Finds the programs that are mostly one step after another, and so are faster on the host.

A GPU's thread waits out the whole latency of each instruction, which a processor's core hides.
"""

from typing import NamedTuple

from codegen.backends.cuda.target import WARP, threads_per_row
from codegen.schedule import expr as ex
from codegen.schedule import program as pg
from codegen.schedule import traffic

WORTHWHILE = 1e-3  # seconds on the device, below which a program stays there
MARGIN = 3
LONG = 10_000  # iterations that an outermost loop is taken to have, if nothing tells

# In seconds, from published latencies and bandwidths.
DEVICE_OPERATION, DEVICE_LOAD, DEVICE_KERNEL, DEVICE_BYTE = 4e-9, 30e-9, 200e-9, 1 / 1.5e12
HOST_OPERATION, HOST_WORK, HOST_BYTE = 0.5e-9, 0.5e-9, 1 / 20e9
TRANSFER, TRANSFERRED_BYTE = 30e-6, 1 / 10e9


class Seconds(NamedTuple):
    serial: float = 0  # on the device, with at most a warp at work
    parallel: float = 0
    host: float = 0


def _kernel(each: pg.Kernel | pg.Call) -> Seconds:
    moved = traffic.pass_bytes(each)
    host = max(each.work * HOST_WORK, moved * HOST_BYTE)
    if isinstance(each, pg.Kernel) and not isinstance(each, pg.Members):
        if sweep := each.ordered:
            lanes = threads_per_row(sweep)
            if each.rows * lanes <= WARP:
                return Seconds(sweep.points / each.rows / lanes * 4 * DEVICE_LOAD, 0, host)
        elif max(x.points for x in each.sweeps) <= WARP:
            chain = sum(ex.cost(x.values) for x in each.sweeps)
            return Seconds(DEVICE_KERNEL + chain * DEVICE_OPERATION, 0, host)
    return Seconds(0, DEVICE_KERNEL + moved * DEVICE_BYTE, host)


def _seconds(block: pg.Block, is_outermost: bool) -> Seconds:
    parts = [Seconds()]
    for each in block:
        if isinstance(each, pg.Kernel | pg.Call):
            parts.append(_kernel(each))
        elif isinstance(each, pg.Assign | pg.Put):
            cost, loads = (
                ex.cost([each.value]) + 1,
                sum(bool(x.index) for x in ex.loads([each.value])),
            )
            parts.append(
                Seconds(cost * DEVICE_OPERATION + loads * DEVICE_LOAD, 0, cost * HOST_OPERATION)
            )
        elif inner := pg.blocks(each):
            repeats = 1 / len(inner)
            if is_loop := isinstance(each, pg.Loop):
                is_known = each.count.op == each.going.op == "const"
                repeats = max(traffic.trips(each), LONG * (is_outermost and not is_known))
            for side in inner:
                parts.append(
                    Seconds(*(repeats * x for x in _seconds(side, is_outermost > is_loop)))
                )
    return Seconds(*map(sum, zip(*parts, strict=True)))


def is_for_host(program: pg.Program) -> bool:
    """A callback or a message expects the device's arrays, so a program with one stays."""
    if not all(x.is_harmless or x.what.routine.as_standard() for x in program.calls):
        return False
    serial, parallel, host = _seconds(program.body, is_outermost=True)
    arrays = *program.arguments, *program.results
    host += sum(TRANSFER + each.nbytes * TRANSFERRED_BYTE for each in arrays)
    return serial > max(WORTHWHILE, parallel) and serial + parallel > MARGIN * host
