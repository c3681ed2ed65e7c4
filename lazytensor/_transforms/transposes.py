"""The transposes of the linear primitives, without conjugation.

A rule takes the node, its cotangent and the number of an operand, and gives that operand's share.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node
from codegen.graph.primitives import elementwise as op
from lazytensor._transforms.activity import or_zeros

Read = ops.Slice | ops.DynamicSlice | ops.Gather

THIN = 16  # a slice of at most this fraction is added in place


def _zeros(model: Node, axis: int, length: int) -> Node:
    return prim.full((*model.shape[:axis], length, *model.shape[axis + 1 :]), 0, model.dtype)


def _slice(node: ops.Slice, ct: Node, _: int) -> Node:
    """Padding, which is a gather and so fuses."""
    for axis, (start, step) in enumerate(zip(node.starts, node.steps, strict=True)):
        count, length = node.shape[axis], node.inputs[0].shape[axis]
        if step < 0:
            ct, start, step = prim.flip(ct, axis), start + (count - 1) * step, -step
        if step > 1:
            before, after = ct.shape[:axis], ct.shape[axis + 1 :]
            ct = prim.reshape(ct, (*before, count, 1, *after))
            ct = prim.concat([ct, _zeros(ct, axis + 1, step - 1)], axis + 1)
            ct = prim.reshape(ct, (*before, count * step, *after))
            ct = prim.slice_axis(ct, axis, slice(length - start))
        margins = _zeros(ct, axis, start), _zeros(ct, axis, length - start - ct.shape[axis])
        ct = prim.concat([margins[0], ct, margins[1]], axis)
    return ct


def _broadcast(node: Node, ct: Node, _: int) -> Node:
    shape = node.inputs[0].shape
    spread = [k for k, n in enumerate(node.shape) if n != shape[k]]
    return prim.reshape(prim.reduce("add", ct, spread), shape)


def _reduce(node: ops.Reduce, ct: Node, _: int) -> Node:
    shape = node.inputs[0].shape
    kept = tuple(1 if k in node.axes else n for k, n in enumerate(shape))
    return prim.broadcast(prim.reshape(ct, kept), shape)


def _update(node: ops.Update, ct: Node, operand: int) -> Node:
    value, starts, steps = node.window, node.starts, node.steps
    if operand == 0:
        return prim.update(ct, or_zeros(None, value), starts, steps)
    if all(start.op == "const" for start in starts):
        spans = zip(starts, ops.last_starts(node), strict=True)
        firsts = [min(max(int(prim.constant_value(start)), 0), last) for start, last in spans]
        return prim.strided_slice(ct, firsts, steps, value.shape)
    return prim.window(ct, starts, steps, value.shape)


def _is_inside(node: ops.Scatter) -> Node:
    indices = node.indices
    tests = (
        op("equal", index, prim.clamp(index, 0, node.shape[k] - 1))
        for index, k in zip((prim.cast(each, INDEX) for each in indices), node.axes, strict=True)
    )
    return functools.reduce(functools.partial(op, "bitwise_and"), tests)


def _scatter(node: ops.Scatter, ct: Node, operand: int) -> Node:
    values, indices, axes = node.values, node.indices, node.axes
    fold, is_unique = node.fold, node.is_unique
    if operand == 0:
        return (
            ct if fold else prim.scatter(ct, axes, indices, or_zeros(None, values), None, is_unique)
        )
    counts = _is_inside(node)
    if not fold and not is_unique:  # only the last write to an element
        numbers = prim.reshape(prim.iota(counts.size), counts.shape)
        unwritten = prim.full(tuple(node.shape[k] for k in axes), -1, INDEX)
        last = prim.scatter(unwritten, range(len(axes)), indices, numbers)
        counts = op("equal", prim.gather(last, range(len(axes)), indices), numbers)
    counts = prim.reshape(counts, (*counts.shape, *[1] * (len(node.shape) - len(axes))))
    gathered = prim.gather(ct, axes, indices)
    return op("where", prim.broadcast(counts, values.shape), gathered, or_zeros(None, values))


def _segments(node: Node, ct: Node, _: int) -> Node:
    """Each entry takes its segment's row. Those before the first or after the last take zeros."""
    values, offsets = node.inputs
    ones = prim.full(offsets.shape, 1, INDEX)
    marks = prim.scatter(prim.full(values.shape[:1], 0, INDEX), [0], [offsets], ones, "add")
    padded = prim.concat([_zeros(ct, 0, 1), ct, _zeros(ct, 0, 1)], 0)
    return prim.gather(padded, [0], [prim.cumulate("add", marks, 0)])


def _dot(node: Node, ct: Node, operand: int) -> Node:
    other = node.inputs[1 - operand]
    other = prim.move_axis(other, len(other.shape) - 1, len(other.shape) - 2)
    return prim.dot(other, ct) if operand else prim.dot(ct, other)


def _cast(node: Node, ct: Node, _: int) -> Node:
    dtype = node.inputs[0].dtype
    return prim.cast(op("real", ct) if ct.dtype.kind == "c" != dtype.kind else ct, dtype)


def _cumulate(node: ops.Cumulate, ct: Node, _: int) -> Node:
    axis = node.axis
    return prim.flip(prim.cumulate("add", prim.flip(ct, axis), axis), axis)


def _inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


TRANSPOSES: dict[str, Callable[[Any, Node, int], Node]] = {
    "slice": _slice,
    "broadcast": _broadcast,
    "reshape": lambda node, ct, _: prim.reshape(ct, node.inputs[0].shape),
    "transpose": lambda node, ct, _: prim.transpose(ct, _inverse(node.order)),
    "update": _update,
    "scatter": _scatter,
    "reduce": _reduce,
    "cumulate": _cumulate,
    "segments": _segments,
    "dot": _dot,
    "cast": _cast,
    "conjugate": lambda _, ct, __: op("conjugate", ct),
    "real": lambda _, ct, __: op("complex", ct, or_zeros(None, ct)),
    "imag": lambda _, ct, __: op("complex", or_zeros(None, ct), op("negative", ct)),
    "complex": lambda _, ct, k: op("negative", op("imag", ct)) if k else op("real", ct),
    "check": lambda node, ct, _: node.with_inputs([ct, node.inputs[1]]),
}


def pieces(concat: ops.Concat, ct: Node) -> list[Node]:
    axis = concat.axis
    ends = itertools.accumulate((piece.shape[axis] for piece in concat.inputs), initial=0)
    return [prim.slice_axis(ct, axis, slice(*bounds)) for bounds in itertools.pairwise(ends)]


def add_into(total: Node | None, read: Read, ct: Node) -> Node:
    """`total` plus the transpose of a read of a few elements, at the cost of those alone."""
    source, *places = read.inputs
    if isinstance(read, ops.Gather):
        axes = read.axes
        pairs = zip(places, axes, strict=True)
        indices = [prim.clamp(prim.cast(i, INDEX), 0, source.shape[k] - 1) for i, k in pairs]
        return prim.scatter(or_zeros(total, source), axes, indices, ct, "add")
    fixed = read.starts if isinstance(read, ops.Slice) else ()
    starts = places or [prim.constant(start, INDEX) for start in fixed]
    if total:
        ct = op("add", read.with_inputs([total, *places]), ct)
    return prim.update(or_zeros(total, source), ct, starts, [1] * len(starts))


def is_thin(read: Read) -> bool:
    if not isinstance(read, ops.Slice):
        return True
    return set(read.steps) == {1} and (read.size == 1 or THIN * read.size <= read.source.size)
