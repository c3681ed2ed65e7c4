"""Batching rules: each primitive on a stack of members, whose axis comes first.

A rule takes the member's node, the new operands, which of those are stacks, and their length.
It gives None to leave the node to its expansion.
`masking.py` has the control flow, and applies the rules to a graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import INDEX, Node, Nodes, Type

Flags = Sequence[bool]


def stacked(x: Node, is_mapped: bool, count: int) -> Node:
    return x if is_mapped else prim.broadcast(x, (count, *x.shape))


def all_stacked(xs: Nodes, mapped: Flags, count: int) -> list[Node]:
    return [stacked(x, flag, count) for x, flag in zip(xs, mapped, strict=True)]


def per_member(x: Node, shape: tuple[int, ...]) -> Node:
    """One value for each member, spread over a stack of this shape."""
    return prim.broadcast(prim.reshape(x, (*x.shape, *[1] * (len(shape) - 1))), shape)


def _same(node: Node, xs: Nodes, mapped: Flags, count: int) -> Node:
    return node.like(all_stacked(xs, mapped, count), Type((count, *node.shape), node.dtype))


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(k + 1 for k in axes)


def _slice(node: ops.Slice, xs: Nodes, _: Flags, count: int) -> Node:
    return prim.strided_slice(xs[0], (0, *node.starts), (1, *node.steps), (count, *node.shape))


def _dot(node: Node, xs: Nodes, mapped: Flags, count: int) -> Node:
    """Against a shared matrix, the members are further rows or columns of one product."""
    (a, b), (*batch, m, n), k = xs, node.shape, node.inputs[0].shape[-1]
    at = len(batch)
    if all(mapped):
        return prim.dot(a, b)
    if mapped[0]:
        rows = prim.reshape(prim.move_axis(a, 0, at), (*batch, count * m, k))
        return prim.move_axis(prim.reshape(prim.dot(rows, b), (*batch, count, m, n)), at, 0)
    columns = prim.reshape(prim.move_axis(b, at + 1, at + 2), (count, *batch, n, k))
    rows = prim.reshape(prim.move_axis(columns, 0, at), (*batch, count * n, k))
    product = prim.reshape(prim.dot(rows, prim.move_axis(a, at, at + 1)), (*batch, count, n, m))
    return prim.move_axis(prim.move_axis(product, at, 0), at + 1, at + 2)


def window(whole: Node, part: Node, starts: Nodes, steps: Sequence[int], axes: list[int]) -> Nodes:
    """For each of `axes`, the indices of a window in each member, whose starts are stacks."""
    shape = (starts[0].size, *(part.shape[k] for k in axes))
    indices = []
    for position, k in enumerate(axes, 1):
        last = whole.shape[k] - 1 - (part.shape[k] - 1) * steps[k]
        start = prim.clamp(starts[k], 0, last)
        step = prim.full(shape, steps[k], INDEX)
        offsets = prim.elementwise("multiply", prim.positions(shape, position), step)
        indices.append(prim.elementwise("add", per_member(start, shape), offsets))
    return indices


def _windowed_first(rank: int, axes: Sequence[int]) -> list[int]:
    return [0, *_shifted(axes), *(k + 1 for k in range(rank) if k not in axes)]


def _dynamic_slice(node: Node, xs: Nodes, mapped: Flags, count: int) -> Node:
    (x, *starts), source, rank = xs, node.inputs[0], len(node.shape)
    if not any(mapped[1:]):
        return prim.dynamic_slice(x, [prim.constant(0, INDEX), *starts], (count, *node.shape))
    axes = [k for k in range(rank) if node.shape[k] != source.shape[k]]
    if not axes:
        return stacked(x, mapped[0], count)
    indices = window(source, node, all_stacked(starts, mapped[1:], count), [1] * rank, axes)
    order = _windowed_first(rank, axes)
    picked = _gathered(x, mapped[0], axes, indices)
    return prim.transpose(picked, sorted(range(rank + 1), key=order.__getitem__))


def update(
    node: ops.Update, xs: Nodes, mapped: Flags, count: int, mask: Node | None = None
) -> Node:
    """Members outside `mask` keep what they have."""
    (x, value), starts, steps = all_stacked(xs[:2], mapped[:2], count), xs[2:], node.steps
    if not any(mapped[2:]):
        starts, steps = [prim.constant(0, INDEX), *starts], (1, *steps)
        if mask is not None:
            old = prim.window(x, starts, steps, value.shape)
            value = prim.elementwise("where", per_member(mask, value.shape), value, old)
        return prim.update(x, value, starts, steps)
    part, rank = node.window, len(node.shape)
    axes = [k for k in range(rank) if part.shape[k] != node.shape[k]]
    indices = window(node, part, all_stacked(starts, mapped[2:], count), steps, axes)
    value = prim.transpose(value, _windowed_first(rank, axes))
    members = _members(indices[0], mask)
    return prim.scatter(x, (0, *_shifted(axes)), [members, *indices], value, is_unique=True)


def _members(index: Node, mask: Node | None = None) -> Node:
    """Each index's member, or one out of range where it is outside `mask`."""
    members = prim.iota(index.shape[0])
    if mask is not None:
        members = prim.elementwise("where", mask, members, prim.full(mask.shape, -1, INDEX))
    return per_member(members, index.shape)


def _gathered(x: Node, is_mapped: bool, axes: Sequence[int], indices: Nodes) -> Node:
    if not is_mapped:
        return prim.gather(x, axes, indices)
    return prim.gather(x, (0, *_shifted(axes)), [_members(indices[0]), *indices])


def _gather(node: ops.Gather, xs: Nodes, mapped: Flags, count: int) -> Node:
    return _gathered(xs[0], mapped[0], node.axes, all_stacked(xs[1:], mapped[1:], count))


def scatter(
    node: ops.Scatter, xs: Nodes, mapped: Flags, count: int, mask: Node | None = None
) -> Node:
    """Members outside `mask` keep what they have."""
    x, values, *indices = all_stacked(xs, mapped, count)
    axes, fold, is_unique = node.axes, node.fold, node.is_unique
    if mask is None and not any(mapped[2:]):
        values = prim.move_axis(values, 0, len(xs[2].shape))
        return prim.scatter(x, _shifted(axes), xs[2:], values, fold, is_unique)
    indices.insert(0, _members(indices[0], mask))
    return prim.scatter(x, (0, *_shifted(axes)), indices, values, fold, is_unique)


def _segments(node: ops.Segments, xs: Nodes, mapped: Flags, count: int) -> Node | None:
    if mapped[1]:
        return None
    return prim.move_axis(prim.fold_segments(node.fold, prim.move_axis(xs[0], 0, 1), xs[1]), 1, 0)


RULES: dict[str, Callable[[Any, Nodes, Flags, int], Node | None]] = {
    **dict.fromkeys([*ELEMENTWISE, "stop_gradient"], _same),
    "broadcast": lambda node, xs, _, count: prim.broadcast(xs[0], (count, *node.shape)),
    "reshape": lambda node, xs, _, count: prim.reshape(xs[0], (count, *node.shape)),
    "transpose": lambda node, xs, *_: prim.transpose(xs[0], (0, *_shifted(node.order))),
    "slice": _slice,
    "concat": lambda node, *rest: prim.concat(all_stacked(*rest), node.axis + 1),
    "reduce": lambda node, xs, *_: prim.reduce(node.fold, xs[0], _shifted(node.axes)),
    "cumulate": lambda node, xs, *_: prim.cumulate(node.fold, xs[0], node.axis + 1, node.span),
    "dot": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "segments": _segments,
}
