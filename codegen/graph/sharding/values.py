"""A whole array as one rank sees it: something of which any rows can be had, at a price.

A view asks its source for just the rows that it shows. So a stencil, a pad or a roll becomes a
request for a neighbour's rows without being recognised as any of those.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, Type
from codegen.graph.sharding.layout import Layout, Spans, overlap, resized
from codegen.graph.sharding.messages import Mailbox, Request, union


class Local(NamedTuple):
    node: Node
    needs: int = 0  # the requests that it waits for, on any rank


class Value:
    """`layout` is where its rows can be had most cheaply; None if every rank has them all."""

    def __init__(
        self,
        type: Type,
        layout: Layout | None,
        fetch: Callable[[int, Spans], Local],
        whole: Callable[[], Local] | None = None,
        weight: int | None = None,
    ) -> None:
        self.type, self.layout = type, layout
        self.part = functools.cache(fetch)  # this rank's span of an axis, given every rank's
        self.weight = type.size if weight is None else weight  # the elements behind it
        self._whole = whole

    def whole(self) -> Local:
        if self._whole:
            return self._whole()
        assert self.layout
        axis, bounds = self.layout
        return self.part(axis, (range(bounds[-1]),) * (len(bounds) - 1))

    def at(self, layout: Layout | None) -> Local:
        return self.part(layout.axis, layout.spans) if layout else self.whole()


Values = Sequence[Value]


def cut(x: Node, axis: int, span: range) -> Node:
    return prim.slice_axis(x, axis, slice(span.start, span.stop))


def replicated(own: Local, rank: int) -> Value:
    def fetch(axis: int, spans: Spans) -> Local:
        return Local(cut(own.node, axis, spans[rank]), own.needs)

    return Value(own.node.type, None, fetch, lambda: own)


def held(type: Type, layout: Layout | None, own: Local, mailbox: Mailbox) -> Value:
    """An array of which this rank has computed its block."""
    me = mailbox.transport.rank
    if layout is None:
        return replicated(own, me)
    homes = layout.spans

    def fetch(axis: int, spans: Spans) -> Local:
        def rows(source: int, target: int) -> range:
            """Of the source's block."""
            home, span = homes[source], spans[target]
            return overlap(span, home, home.start) if axis == layout.axis else span

        def piece(source: int, target: int) -> Type:
            return resized(layout.block(type, source), axis, len(rows(source, target)))

        ranks = range(len(homes))
        sent = [sum(piece(source, k).nbytes for k in ranks if k != source) for source in ranks]
        pieces, needs = {me: cut(own.node, axis, rows(me, me))}, own.needs
        if any(sent):
            targets = [k for k in ranks if k != me and piece(me, k).size]
            sources = [k for k in ranks if k != me and piece(k, me).size]
            is_gather = all(len(span) == type.shape[axis] > 1 for span in spans)
            is_halo = axis == layout.axis and sum(sent) <= type.nbytes
            label = "gather" if is_gather else "halo exchange" if is_halo else "redistribution"
            operands = [cut(own.node, axis, rows(me, k)) for k in targets]
            results = [prim.placeholder(piece(k, me)) for k in sources]
            request = Request(
                "exchange", needs, operands, results, own.node.origin, targets, sources, label, sent
            )
            pieces, needs = pieces | dict(zip(sources, results, strict=True)), mailbox.post(request)
        wanted = resized(type, axis, len(spans[me]))
        if not wanted.size:
            return Local(prim.full(wanted.shape, 0, wanted.dtype), needs)
        return Local(prim.concat([pieces[rank] for rank in sorted(pieces)], layout.axis), needs)

    return Value(type, layout, fetch)


def parameters(
    models: Sequence[Node], layouts: Sequence[Layout | None], mailbox: Mailbox
) -> tuple[list[Node], list[Value]]:
    """A placeholder for this rank's block of each, and the whole arrays that those stand for."""
    rank, pairs = mailbox.transport.rank, list(zip(models, layouts, strict=True))
    own = [prim.placeholder(at.block(x.type, rank) if at else x.type) for x, at in pairs]
    return own, [held(x.type, at, Local(p), mailbox) for (x, at), p in zip(pairs, own, strict=True)]


def viewed(node: Node, sources: Values, rank: int) -> Value:
    """For a static view or a concatenation, some source of which is split."""
    split = max((x for x in sources if x.layout), key=lambda x: x.weight).layout
    assert split
    layout, fetch = _VIEWS[node.op](node, sources, split, rank)
    weight = sources[0].weight if node.op in ("broadcast", "reshape", "transpose") else None
    if layout is None:  # the split axis is gone, so it is at most one row
        whole = sources[0].whole()
        return replicated(Local(node.with_inputs([whole.node]), whole.needs), rank)
    return Value(node.type, layout, fetch, weight=weight)


View = tuple[Layout | None, Callable[[int, Spans], Local]]


def _transpose(node: ops.Transpose, sources: Values, layout: Layout, rank: int) -> View:
    def fetch(axis: int, spans: Spans) -> Local:
        part, needs = sources[0].part(node.order[axis], spans)
        return Local(prim.transpose(part, node.order), needs)

    return layout._replace(axis=node.order.index(layout.axis)), fetch


def _broadcast(node: Node, sources: Values, layout: Layout, rank: int) -> View:
    (source,) = sources

    def fetch(axis: int, spans: Spans) -> Local:
        shape = resized(node.type, axis, len(spans[rank])).shape
        if source.type.shape[axis] == node.shape[axis]:
            part, needs = source.part(axis, spans)
        elif axis == layout.axis:
            part, needs = source.part(axis, tuple(range(min(len(span), 1)) for span in spans))
        else:
            part, needs = source.whole()
        return Local(prim.broadcast(part, shape), needs)

    return layout.stretched(node.shape[layout.axis]), fetch


def _slice(node: ops.Slice, sources: Values, layout: Layout, rank: int) -> View:
    starts, steps = node.starts, node.steps

    def fetch(axis: int, spans: Spans) -> Local:
        start, step = starts[axis], steps[axis]
        taken = [range(start + step * x.start, start + step * x.stop, step) for x in spans]
        ascending = taken if step > 0 else [x[::-1] for x in taken]
        covers = tuple(range(x[0], x[-1] + 1) if x else range(0) for x in ascending)
        part, needs = sources[0].part(axis, covers)
        firsts = [*starts[:axis], taken[rank].start - covers[rank].start, *starts[axis + 1 :]]
        shape = resized(node.type, axis, len(spans[rank])).shape
        return Local(prim.strided_slice(part, firsts, steps, shape), needs)

    start, step = starts[layout.axis], steps[layout.axis]
    return layout.moved(node.shape[layout.axis], lambda bound: -((start - bound) // step)), fetch


def _concat(node: ops.Concat, sources: Values, layout: Layout, rank: int) -> View:
    joined, lengths = node.axis, [x.type.shape[node.axis] for x in sources]
    homes = [range(sum(lengths[:k]), sum(lengths[: k + 1])) for k in range(len(lengths))]

    def fetch(axis: int, spans: Spans) -> Local:
        parts = []
        for source, home in zip(sources, homes, strict=True):
            within = tuple(overlap(x, home, home.start) for x in spans)
            parts.append(source.part(axis, within if axis == joined else spans))
        return Local(prim.concat([x.node for x in parts], joined), union(x.needs for x in parts))

    largest = max((k for k, x in enumerate(sources) if x.layout), key=lambda k: sources[k].weight)
    shift = homes[largest].start * (layout.axis == joined)
    return layout.moved(node.shape[layout.axis], lambda bound: bound + shift), fetch


def _leading_axis(shape: Sequence[int], before: int, may_be_one: bool) -> int | None:
    """The axis that comes after so many elements' worth of axes."""
    found = [k for k in range(len(shape)) if math.prod(shape[:k]) == before]
    return next((k for k in found if shape[k] > 1), found[0] if found and may_be_one else None)


def _reshape(node: Node, sources: Values, layout: Layout, rank: int) -> View:
    (source,), old, new = sources, node.inputs[0].shape, node.shape

    def fetch(axis: int, spans: Spans) -> Local:
        before = math.prod(new[:axis])
        partner = _leading_axis(old, before, may_be_one=True)
        if partner is None or not node.size:
            whole, needs = source.whole()
            return Local(cut(prim.reshape(whole, new), axis, spans[rank]), needs)
        row, source_row = math.prod(new[axis + 1 :]), math.prod(old[partner + 1 :])
        covers = tuple(
            range(x.start * row // source_row, -(-x.stop * row // source_row)) if x else range(0)
            for x in spans
        )
        part, needs = source.part(partner, covers)
        skipped = spans[rank].start * row - covers[rank].start * source_row if spans[rank] else 0
        flat = prim.reshape(part, (before, part.size // before))
        flat = cut(flat, 1, range(skipped, skipped + len(spans[rank]) * row))
        return Local(prim.reshape(flat, resized(node.type, axis, len(spans[rank])).shape), needs)

    if layout.length <= 1 or not node.size:
        return None, fetch
    axis = _leading_axis(new, math.prod(old[: layout.axis]), may_be_one=False)
    if axis is None:  # it is merged into a slower axis, along which the blocks are then dealt anew
        axis = next(k for k, n in enumerate(new) if n > 1)
        return layout.stretched(new[axis], axis), fetch
    row, source_row = math.prod(new[axis + 1 :]), math.prod(old[layout.axis + 1 :])
    return layout.moved(new[axis], lambda bound: -(-bound * source_row // row), axis), fetch


# Each takes the layout of its largest split source.
_VIEWS: dict[str, Callable[[Any, Values, Layout, int], View]] = {
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "concat": _concat,
    "reshape": _reshape,
}
