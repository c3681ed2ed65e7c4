"""Each primitive on split operands. What has no better rule gathers them, and `explain` says so."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.elementwise import ELEMENTWISE, SHORT_REDUCTION
from codegen.graph.node import INDEX, Node, Type
from codegen.graph.optimise.reals import Real
from codegen.graph.routine import Routine
from codegen.graph.scans import may_regroup
from codegen.graph.sharding.layout import Layout, Layouts, resized
from codegen.graph.sharding.messages import Mailbox, Request, union
from codegen.graph.sharding.values import Local, Value, Values, cut, held, replicated, viewed


@dataclass(frozen=True)
class _Agreed(Routine):
    """A sum that every rank takes for itself. Ranks compile different kernels, which could round
    differently and then disagree on when a loop ends; a library gives them all the same bits.
    """

    name = "sum on every rank"
    is_harmless = True
    fold: str
    axes: tuple[int, ...] = ()

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        if self.fold == "dot":
            return [xp.matmul(*arrays)]
        return [(xp.sum if self.fold == "add" else xp.prod)(arrays[0], axis=self.axes)]


class Rules:
    def __init__(self, mailbox: Mailbox, layouts: Layouts) -> None:
        self.mailbox, self.layouts = mailbox, layouts
        self.rank, self.size = mailbox.transport.rank, mailbox.transport.size
        self.own_parts: dict[Node, Local] = {}  # of what was then folded over the ranks

    def apply(self, node: Node, xs: Values) -> Value:
        if any(x.layout for x in xs):
            if node.op in ELEMENTWISE:
                layout = self.layouts.unshifted(self.common(xs))
                return self.computed(node, layout, [x.at(layout) for x in xs])
            if node.op == "concat" or (node.is_view and node.op != "dynamic_slice"):
                return viewed(node, xs, self.rank)
            if value := _RULES.get(node.op, lambda *_: None)(self, node, xs):
                return value
        return self._on_every_rank(node, [x.whole() for x in xs])

    def _on_every_rank(self, node: Node, parts: Sequence[Local]) -> Value:
        result = node.with_inputs([x.node for x in parts])
        terms = result.inputs[0].shape[-1] if node.op == "dot" else 0
        agreed = _Agreed("dot")
        if isinstance(node, ops.Reduce) and node.fold in ("add", "multiply"):
            terms = result.inputs[0].size // max(node.size, 1)
            agreed = _Agreed(node.fold, node.axes)
        if terms > SHORT_REDUCTION and node.size and node.dtype.kind in "fc" and self.size > 1:
            (result,) = prim.call(agreed, result.inputs, node.types)
        return replicated(Local(result, union(x.needs for x in parts)), self.rank)

    def common(self, xs: Values) -> Layout:
        """That of the operands if they agree, so that nothing moves."""
        layout = max((x for x in xs if x.layout), key=lambda x: x.weight).layout
        assert layout
        agree = all(x.layout == layout for x in xs if x.layout and x.layout.axis == layout.axis)
        return layout if agree else self.layouts.usual(layout)

    def hold(self, type: Type, layout: Layout | None, own: Node, parts: Sequence[Local]) -> Value:
        return held(type, layout, Local(own, union(x.needs for x in parts)), self.mailbox)

    def computed(self, node: Node, layout: Layout, parts: Sequence[Local]) -> Value:
        """The same operation, on blocks."""
        own = node.like([x.node for x in parts], layout.block(node.type, self.rank))
        return self.hold(node.type, layout, own, parts)

    def summed(self, own: Node, parts: Sequence[Local]) -> Local:
        needs = union(x.needs for x in parts)
        if not own.size:
            return Local(own, needs)
        total = prim.placeholder(own.type)
        return Local(total, self.mailbox.post(Request("sum", needs, [own], [total], own.origin)))

    def of_each_rank(self, own: Node, parts: Sequence[Local]) -> Local:
        """Stacked. It is a sum with zeros elsewhere, so that it travels with the other sums."""
        counts = self.rank, self.size - self.rank - 1
        zero = prim.neutral("add", own.dtype)
        before, after = (prim.full((n, *own.shape), zero, own.dtype) for n in counts)
        stack = prim.concat([before, prim.reshape(own, (1, *own.shape)), after], 0)
        return self.summed(stack, parts)

    def folded(self, op: str, own: Node, parts: Sequence[Local]) -> Value:
        if op == "add":
            return replicated(self.summed(own, parts), self.rank)
        stack, needs = self.of_each_rank(own, parts)
        if op == "multiply":
            rows = (prim.row(stack, prim.constant(k, INDEX)) for k in range(self.size))
            total = functools.reduce(functools.partial(prim.elementwise, op), rows)
        else:
            total = prim.reduce(op, stack, [0])
        return replicated(Local(total, needs), self.rank)

    def reduce(self, node: ops.Reduce, xs: Values) -> Value | None:
        op, axes, layout = node.fold, node.axes, self.common(xs)
        if layout.axis in axes and not may_regroup(op, node.dtype):
            return None
        part = xs[0].at(layout)
        own = prim.reduce(op, part.node, axes)
        if layout.axis in axes:
            self.own_parts[node] = Local(own, part.needs)
            return self.folded(op, own, [part])
        axis = layout.axis - sum(k < layout.axis for k in axes)
        return self.hold(node.type, layout._replace(axis=axis), own, [part])

    def cumulate(self, node: ops.Cumulate, xs: Values) -> Value | None:
        op, axis, layout = node.fold, node.axis, self.common(xs)
        if axis == layout.axis and not may_regroup(op, node.dtype):
            return None
        part = xs[0].at(layout)
        own = prim.cumulate(op, part.node, axis)
        if axis != layout.axis:
            return self.hold(node.type, layout, own, [part])
        totals = self.of_each_rank(prim.reduce(op, part.node, [axis]), [part])
        if self.rank:
            before = prim.reduce(op, cut(totals.node, 0, range(self.rank)), [0])
            before = prim.reshape(before, resized(node.type, axis, 1).shape)
            own = prim.elementwise(op, prim.broadcast(before, own.shape), own)
        return self.hold(node.type, layout, own, [totals])

    def dot(self, node: Node, xs: Values) -> Value:
        """The larger operand stays where it is."""
        side = max((k for k in (0, 1) if xs[k].layout), key=lambda k: xs[k].weight)
        layout, rank = self.common(xs[side : side + 1]), len(node.shape)
        axis = layout.axis
        if axis < rank - 2:
            return self.computed(node, layout, [x.at(layout) for x in xs])
        if axis == rank - 2 + side:  # its rows are the result's rows, or its columns the columns
            parts = [x.at(layout if k == side else None) for k, x in enumerate(xs)]
            return self.computed(node, layout, parts)
        parts = [x.part(rank - 1 - k, layout.spans) for k, x in enumerate(xs)]
        return self.folded("add", prim.dot(parts[0].node, parts[1].node), parts)

    def _within(self, layout: Layout, index: Node) -> tuple[Node, Node]:
        """An index as counted in this rank's block, and whether it lies there."""
        span = layout.spans[self.rank]
        own = Real(prim.cast(index, INDEX)) - span.start
        return own.node, ((own >= 0) & (own < len(span))).node

    def _picked(self, own: Node, is_mine: Node, parts: Sequence[Local]) -> Value:
        """Each element comes from the one rank that has it."""
        shape = (*is_mine.shape, *[1] * (len(own.shape) - len(is_mine.shape)))
        mask = prim.broadcast(prim.reshape(is_mine, shape), own.shape)
        others = prim.full(own.shape, prim.neutral("add", own.dtype), own.dtype)
        return self.folded("add", prim.elementwise("where", mask, own, others), parts)

    def dynamic_slice(self, node: Node, xs: Values) -> Value:
        layout = self.common(xs[:1])
        axis, length = layout.axis, layout.length
        parts = [xs[0].at(layout), *(x.whole() for x in xs[1:])]
        x, *starts = (part.node for part in parts)
        start, starts[axis] = starts[axis], prim.constant(0, INDEX)
        rows = prim.dynamic_slice(x, starts, layout.block(node.type, self.rank).shape)
        if node.shape[axis] == length:
            return self.hold(node.type, layout, rows, parts)
        index, is_mine = self._within(layout, _run(start, node.shape[axis], length))
        own = prim.move_axis(prim.gather(rows, [axis], [index]), 0, axis)
        is_mine = prim.reshape(is_mine, (*[1] * axis, *is_mine.shape))
        return self._picked(own, is_mine, parts)

    def update(self, node: ops.Update, xs: Values) -> Value:
        (base, value), steps = xs[:2], node.steps
        layout = base.layout or self.common([value])
        axis, length, count = layout.axis, node.shape[layout.axis], value.type.shape[layout.axis]
        layout = base.layout or self.layouts.usual(layout.stretched(length))
        parts = [base.at(layout), *(x.whole() for x in xs[2:])]
        (x, *starts), step = (part.node for part in parts), steps[axis]
        given = node.starts[axis]
        if given.op != "const" and count < length:  # every rank is given it, and one may keep it
            parts.append(value.whole())
            index, _ = self._within(layout, _run(starts[axis], count, length, step))
            starts[axis], inner = prim.constant(0, INDEX), [*steps[:axis], 1, *steps[axis + 1 :]]
            shape = resized(value.type, axis, x.shape[axis]).shape
            rows = x
            if x.size:
                rows = prim.window(x, starts, inner, shape)
                new = prim.move_axis(parts[-1].node, axis, 0)
                rows = prim.scatter(rows, [axis], [index], new, is_unique=True)
            return self.hold(node.type, layout, prim.update(x, rows, starts, inner), parts)
        last = length - 1 - (count - 1) * step
        first = min(max(int(prim.constant_value(given)), 0), last) if count < length else 0
        spans = layout.moved(count, lambda bound: -((first - bound) // step)).spans
        parts.append(value.part(axis, spans))
        own_start = first + step * spans[self.rank].start - layout.bounds[self.rank]
        starts[axis] = prim.constant(own_start, INDEX)
        return self.hold(node.type, layout, prim.update(x, parts[-1].node, starts, steps), parts)

    def gather(self, node: ops.Gather, xs: Values) -> Value:
        (table, *indices), axes, rank = xs, node.axes, len(node.indices[0].shape)
        if any(x.layout for x in indices):
            layout = self.common(indices)
            parts = [table.whole(), *(x.at(layout) for x in indices)]
            x, *positions = (part.node for part in parts)
            return self.hold(node.type, layout, prim.gather(x, axes, positions), parts)
        layout = self.common([table])
        parts = [table.at(layout), *(x.whole() for x in indices)]
        x, *positions = (part.node for part in parts)
        if layout.axis not in axes:
            layout = layout._replace(axis=rank + layout.axis - sum(k < layout.axis for k in axes))
            return self.hold(node.type, layout, prim.gather(x, axes, positions), parts)
        k = axes.index(layout.axis)
        clamped = prim.clamp(prim.cast(positions[k], INDEX), 0, layout.length - 1)
        positions[k], is_mine = self._within(layout, clamped)
        return self._picked(prim.gather(x, axes, positions), is_mine, parts)

    def scatter(self, node: ops.Scatter, xs: Values) -> Value | None:
        (base, values, *indices), axes, fold, is_unique = xs, node.axes, node.fold, node.is_unique
        rank = len(node.indices[0].shape)
        others = [k for k in range(len(node.shape)) if k not in axes]
        layout = self.common([base] if base.layout else xs[1:])
        if not base.layout and layout.axis < rank:  # each rank has some of the writes
            if fold is None:
                return None
            parts = [x.at(layout) for x in xs[1:]]
            start = prim.full(node.shape, prim.identity(fold, node.dtype), node.dtype)
            own = prim.scatter(start, axes, [x.node for x in parts[1:]], parts[0].node, fold)
            parts = [base.whole(), self.folded(fold, own, parts).whole()]
            total = prim.elementwise(fold, *(x.node for x in parts))
            return self.hold(node.type, None, total, parts)
        layout = base.layout or layout._replace(axis=others[layout.axis - rank])
        is_indexed = layout.axis in axes
        written = None if is_indexed else layout._replace(axis=rank + others.index(layout.axis))
        parts = [base.at(layout), values.at(written), *(x.whole() for x in indices)]
        x, new, *positions = (part.node for part in parts)
        if is_indexed:  # writes outside the block are dropped
            k = axes.index(layout.axis)
            positions[k], _ = self._within(layout, positions[k])
        own = prim.scatter(x, axes, positions, new, fold, is_unique)
        return self.hold(node.type, layout, own, parts)


def _run(start: Node, count: int, length: int, step: int = 1) -> Node:
    """The positions of a window along one axis."""
    first = prim.broadcast(prim.clamp(start, 0, length - 1 - (count - 1) * step), (count,))
    return (Real(prim.iota(count)) * step + Real(first)).node


_RULES: dict[str, Callable[[Rules, Node, Values], Value | None]] = {
    name: getattr(Rules, name)
    for name in ("reduce", "cumulate", "dot", "dynamic_slice", "update", "gather", "scatter")
}
