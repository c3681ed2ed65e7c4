"""Shapes a sweep for the vectoriser: long contiguous axes, tiny ones unrolled, guarded edges."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.backends.cpu import machine
from codegen.emit.scalar import flat_index
from codegen.graph.node import toposort
from codegen.schedule import expr as ex
from codegen.schedule import index as ix
from codegen.schedule.expr import Expr
from codegen.schedule.index import Index
from codegen.schedule.program import Kernel, Sweep
from codegen.schedule.stage import MAX_SEGMENTS

TINY = 4  # such an axis is unrolled if memory runs along it
SHORT_FOLD = 16
MAX_PIECES = 32
MAX_UNROLLED_COST = 1024


class Loops(NamedTuple):
    sweep: Sweep
    outer: list[int]  # axes, outermost first
    vector: int
    row_length: int  # axis 0 runs from `lo` to `hi` times this, as inner axes were merged into it


def _addresses(sweep: Sweep, kernel: Kernel) -> list[Index]:
    places = [(x.payload, x.index) for x in sweep.loads] + [write[:2] for write in sweep.writes]
    return [flat_index(buffer, index, kernel) for buffer, index in places if index]


def _divisions(sweep: Sweep, kernel: Kernel) -> int:
    exprs = toposort(sweep.values)
    tests = (guard for x in exprs for guard in ex.guards(x))
    indices = (*_addresses(sweep, kernel), *tests, *(x.index[0] for x in exprs if x.op == "index"))
    return sum(isinstance(atom, ix.Division) for each in indices for atom in each.atoms())


def _resized(sweep: Sweep, lengths: dict[int, int]) -> Sweep:
    return replace(sweep, box=tuple(lengths.get(k, n) for k, n in enumerate(sweep.box)))


def _merged(sweep: Sweep, kernel: Kernel) -> Sweep:
    """Joins neighbouring axes wherever that takes no division."""
    for inner in range(len(sweep.box) - 1, 0, -1):
        outer, length = inner - 1, sweep.box[inner]
        is_limited = sweep.limit(inner) or (outer and sweep.limit(outer))
        if (outer in sweep.folded) == (inner in sweep.folded) and not is_limited:
            both = ix.axis(outer, sweep.box[outer] * length)
            parts = ix.quotient(both, length), ix.remainder(both, length)
            joined = sweep.substitute(dict(enumerate(parts, outer)))
            if _divisions(joined, kernel) <= _divisions(sweep, kernel):
                sweep = _resized(joined, {outer: sweep.box[outer] * length, inner: 1})
    return sweep


def _unrolled(sweep: Sweep, axis: int) -> Sweep:
    copies = [sweep.substitute({axis: ix.fixed(k)}).writes for k in range(sweep.box[axis])]
    writes = []
    for same in zip(*copies, strict=True):
        if same[0].fold and axis in sweep.folded:
            fold = functools.partial(ex.apply, same[0].fold, same[0].buffer.dtype)
            writes.append(same[0]._replace(value=functools.reduce(fold, (w.value for w in same))))
        else:
            writes.extend(same)
    return _resized(replace(sweep, writes=tuple(writes)), {axis: 1})


def _penalty(stride: int | None) -> int:
    return 12 if stride is None or abs(stride) > TINY else {0: 0, 1: 1, -1: 1}.get(stride, 3)


def arrange(sweep: Sweep, kernel: Kernel) -> Loops:
    sweep = _merged(sweep, kernel)
    row_length = sweep.box[0] // kernel.rows
    lengths = [kernel.partition.block_rows * row_length, *sweep.box[1:]]
    for k in sweep.folded.intersection(dict(sweep.limits)):  # as likely as not, a small window
        lengths[k] = min(lengths[k], SHORT_FOLD)
    addresses, operations = _addresses(sweep, kernel), ex.cost(sweep.values)

    def time(axis: int) -> float:
        """For one element, if this axis is in the lanes."""
        per_vector = operations + sum(_penalty(address.stride(axis)) for address in addresses)
        return (per_vector + 1) * max(1, lanes(sweep) / lengths[axis]) + 64 / lengths[axis]

    axes = [k for k, n in enumerate(sweep.box) if n > 1 or k == 0]
    vector = min(reversed(axes), key=time)
    # One vector of sums waits for each addition, where several would overlap.
    is_chain = bool(sweep.folded) and vector not in sweep.folded and lengths[vector] <= lanes(sweep)
    for axis in reversed(axes[1:]):
        is_inner = any(0 < abs(a.stride(axis) or 0) < abs(a.stride(vector) or 0) for a in addresses)
        is_jammed = is_chain and axis not in sweep.folded and len(sweep.writes) == 1
        is_affordable = ex.cost(sweep.values) * sweep.box[axis] <= MAX_UNROLLED_COST
        if (
            axis != vector
            and sweep.box[axis] <= TINY
            and not sweep.limit(axis)
            and (is_inner or is_jammed)
            and is_affordable
        ):
            sweep = _unrolled(sweep, axis)
    outer = [k for k in axes if k != vector and (sweep.box[k] > 1 or k == 0)]
    return Loops(sweep, sorted(outer, key=sweep.folded.__contains__), vector, row_length)


def lanes(sweep: Sweep) -> int:
    return machine.VECTOR_BYTES // max(sweep.width, 4)


def is_transposing(sweep: Sweep, kernel: Kernel, vector: int) -> bool:
    """Whether some array takes a cache line for each lane, which the next rows will use too."""
    pairs = ((a.stride(0), a.stride(vector)) for a in _addresses(sweep, kernel))
    return any(row in (1, -1) and abs(lane or 0) >= lanes(sweep) for row, lane in pairs)


def streams(sweep: Sweep, kernel: Kernel, vector: int) -> list[Expr]:
    """One load of each array that the sweep reads contiguously from main memory."""
    large = (x for x in sweep.loads if x.payload.nbytes > machine.shared_cache_bytes() // 2)
    regular = (x for x in large if 0 in x.axes and not (x.is_irregular or sweep.limits))
    loads = (x for x in regular if x.payload not in kernel.scratch)
    dense = (x for x in loads if flat_index(x.payload, x.index, kernel).stride(vector) == 1)
    return list({x.payload: x for x in dense}.values())


def outer_pieces(sweep: Sweep, axis: int) -> list[range]:
    """Runs within which the guards on an axis are settled, if that takes little more code."""
    whole = range(sweep.box[axis])
    found = ex.segments(sweep.values, axis, whole)
    if len(found) <= MAX_SEGMENTS:
        return found
    if len(found) <= MAX_PIECES:  # as in a stack, where each has its own operands
        apart = sum(ex.cost(sweep.within(axis, piece).values) for piece in found)
        if apart <= 2 * ex.cost(sweep.values):
            return found
    inner = max(found, key=len)  # as in a wide stencil, whose edges then keep their guards
    if 2 * len(inner) < len(whole):
        return [whole]
    return list(filter(None, (range(inner.start), inner, range(inner.stop, whole.stop))))


def vector_pieces(sweep: Sweep, kernel: Kernel, axis: int) -> Iterator[range]:
    """Guard-free interiors, and between them edges that keep their guards.

    An edge is widened to whole vectors if its loads can be masked, which takes contiguous ones.
    """
    guarded = (x for x in sweep.loads if any(axis in guard.axes() for guard in ex.guards(x)))
    can_mask = all(flat_index(x.payload, x.index, kernel).stride(axis) == 1 for x in guarded)
    length, width, position = sweep.box[axis], lanes(sweep) if can_mask else 1, 0
    for segment in outer_pieces(sweep, axis):
        start = math.ceil(segment.start / width) * width
        stop = length - math.ceil((length - segment.stop) / width) * width
        if stop - start >= 2 * width:
            yield from filter(None, (range(position, start), range(start, stop)))
            position = stop
    if position < length:
        yield range(position, length)
