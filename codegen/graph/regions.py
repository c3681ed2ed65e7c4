"""Regular reads and writes in one form: for each axis of an array, an affine function of a box.

Slices, windows and lattices all have it, so they can be composed, compared and widened alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from codegen.graph.primitives import elementwise as op

ZERO = prim.constant(0, INDEX)


class Line(NamedTuple):
    """A position along one axis of an array."""

    start: Node
    steps: tuple[int, ...]  # for each axis of the box


class Region(NamedTuple):
    """Within its lengths, every position lies in the array."""

    array: Node
    lines: tuple[Line, ...]
    box: Shape
    lengths: Mapping[int, Node]

    @property
    def is_unique(self) -> bool:
        """Whether each axis of the box has a line to itself, so that no two positions meet."""
        alone = {moved[0] for line in self.lines if len(moved := self._moved(line)) == 1}
        return all(n == 1 or k in alone for k, n in enumerate(self.box))

    def strides(self, own: Sequence[int]) -> tuple[int, ...]:
        """Its step along each axis of the box, in an array that has strides of its `own`."""
        pairs = list(zip(self.lines, own, strict=True))
        return tuple(abs(sum(x.steps[k] * n for x, n in pairs)) for k in range(len(self.box)))

    def _moved(self, line: Line) -> list[int]:
        return [k for k, step in enumerate(line.steps) if step and self.box[k] > 1]

    def _as_window(self) -> tuple[list[int], Shape, list[int], list[Node]] | None:
        """The box's axes in the array's order; then a window's shape, steps and lowest corner."""
        moved = list(map(self._moved, self.lines))
        order = [k for each in moved for k in each]
        if self.lengths or any(each[1:] for each in moved) or len({*order}) < len(order):
            return None
        shape = tuple(self.box[each[0]] if each else 1 for each in moved)
        steps = [x.steps[k[0]] if k else 1 for x, k in zip(self.lines, moved, strict=True)]
        triples = zip(self.lines, shape, steps, strict=True)
        return order, shape, steps, [plus(x.start, (n - 1) * min(s, 0)) for x, n, s in triples]

    def _indices(self, box: Shape) -> list[Node]:
        return [prim.lattice(box, self.lengths, *line) for line in self.lines]

    def read(self) -> Node:
        if (window := self._as_window()) is None:
            return prim.gather(self.array, range(len(self.lines)), self._indices(self.box))
        order, shape, steps, corner = window
        spans = [(n - 1) * abs(step) + 1 for n, step in zip(shape, steps, strict=True)]
        x, firsts = self.array, [(n - 1) * (step < 0) for n, step in zip(spans, steps, strict=True)]
        offsets = [int(prim.constant_value(at)) if at.op == "const" else None for at in corner]
        if None in offsets:
            x = ops.DynamicSlice((x, *corner), (x.type._replace(shape=tuple(spans)),), True)
        else:  # one that is outside belongs to code that never runs
            ends = zip(offsets, firsts, x.shape, spans, strict=True)
            firsts = [min(max(at or 0, 0), size - n) + first for at, first, size, n in ends]
        x = prim.strided_slice(x, firsts, steps, shape)
        x = prim.reshape(x, tuple(self.box[k] for k in order))
        x = prim.transpose(x, sorted(range(len(order)), key=order.__getitem__))
        kept = tuple(n if k in order else 1 for k, n in enumerate(self.box))
        return prim.broadcast(prim.reshape(x, kept), self.box)

    def write(self, values: Node, fold: str | None = None) -> Node:
        if fold and self.is_unique:
            values, fold = op(fold, self.read(), values), None
        if (window := self._as_window()) is None or not self.is_unique:
            axes, indices = range(len(self.lines)), self._indices(self.box)
            return prim.scatter(self.array, axes, indices, values, fold, self.is_unique)
        order, shape, steps, corner = window
        rest = [k for k in range(len(self.box)) if k not in order]
        values = prim.reshape(prim.transpose(values, [*order, *rest]), shape)
        for axis in (k for k, step in enumerate(steps) if step < 0):
            values = prim.flip(values, axis)
        written = prim.update(self.array, values, corner, list(map(abs, steps)))
        is_window = isinstance(written, ops.Update) and written is not values
        return ops.narrowed(written, ops.Update).inside(corner) if is_window else written

    def fits(self) -> bool:
        """Whether a box without lengths could lie in the array at all."""
        return bool(self.lengths) or all(
            sum(abs(step) * (n - 1) for step, n in zip(line.steps, self.box, strict=True)) < size
            for line, size in zip(self.lines, self.array.shape, strict=True)
        )

    def within(self, outer: Region) -> Region:
        """The same elements in `outer`'s array, given that this one's is what `outer` reads."""
        lines = []
        for start, factors in outer.lines:
            parts = [(c, line) for c, line in zip(factors, self.lines, strict=True) if c]
            for c, line in parts:
                start = added(start, times(line.start, c))
            steps = (sum(c * line.steps[k] for c, line in parts) for k in range(len(self.box)))
            lines.append(Line(start, tuple(steps)))
        return Region(outer.array, tuple(lines), self.box, self.lengths)

    def composed(self) -> Region:
        """As a region of the first array that is no regular view of another.

        What has lengths of its own is taken to stay within those of what it reads.
        """
        region = self
        while True:
            array = unlimited(region.array)
            outer = None if array.is_write else region_of(array)
            if outer is None or (outer.lengths and (array is region.array or not region.lengths)):
                return region
            region = region.within(outer)


def added(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return prim.constant(int(prim.constant_value(a)) + int(prim.constant_value(b)), INDEX)
    return a if b is ZERO else b if a is ZERO else op("add", a, b)


def plus(a: Node, b: int) -> Node:
    return added(a, prim.constant(b, INDEX))


def times(a: Node, b: int) -> Node:
    if a.op == "const":
        return prim.constant(int(prim.constant_value(a)) * b, INDEX)
    return a if b == 1 else op("multiply", a, prim.constant(b, INDEX))


def lengths_of(node: ops.Inside) -> dict[int, Node]:
    return dict(zip(node.axes, node.lengths, strict=True))


def unlimited(node: Node) -> Node:
    """What `prim.limited` was given, if it has no fill."""
    while node.op == "where" and node.inputs[2].op == "empty":
        node = node.inputs[1]
    return node


def _along(rank: int, axis: int | None, step: int = 1) -> tuple[int, ...]:
    return tuple(step * (k == axis) for k in range(rank))


def _diagonal(array: Node, box: Shape, starts: Sequence[Node], steps: Sequence[int]) -> Region:
    pairs = enumerate(zip(starts, steps, strict=True))
    lines = (Line(start, _along(len(box), k, step * (box[k] > 1))) for k, (start, step) in pairs)
    return Region(array, tuple(lines), box, {})


def _moving(array: Node, box: Shape, axes: Sequence[int | None]) -> Region:
    return Region(array, tuple(Line(ZERO, _along(len(box), k)) for k in axes), box, {})


def region_of(node: Node) -> Region | None:
    """What a node reads of its first operand, or writes into it, if that is regular."""
    box = node.shape if node.types else ()
    match node:
        case ops.Slice(source=x):
            return _diagonal(x, box, [prim.constant(at, INDEX) for at in node.starts], node.steps)
        case ops.DynamicSlice() | ops.Update():
            pairs = zip(node.starts, ops.last_starts(node), strict=True)
            starts = [at if node.is_inside else _clamped(at, last) for at, last in pairs]
            return _diagonal(node.source, node.window.shape, starts, node.steps)
        case ops.Transpose(source=x, order=order):
            return _moving(x, box, [order.index(k) for k in range(len(box))])
        case ops.Broadcast(source=x):
            return _moving(x, box, [k if n > 1 else None for k, n in enumerate(x.shape)])
        case ops.Reshape(source=x) if _long(x.shape) == _long(box):
            axes = iter(k for k, n in enumerate(box) if n != 1)
            return _moving(x, box, [next(axes) if n != 1 else None for n in x.shape])
        case ops.Gather() | ops.Scatter():
            return _of_lattices(node)
    return None


def _clamped(start: Node, last: int) -> Node:
    if start.op == "const":
        return prim.constant(min(max(int(prim.constant_value(start)), 0), last), INDEX)
    return prim.clamp(start, 0, last)


def _long(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def _of_lattices(node: ops.Gather | ops.Scatter) -> Region | None:
    given = {k: x for k, x in zip(node.axes, node.indices, strict=True) if type(x) is ops.Lattice}
    if len(given) < len(node.axes) or len({(x.axes, x.lengths) for x in given.values()}) > 1:
        return None
    first, rank = given[node.axes[0]], len(node.source.shape)
    box = (*first.shape, *ops.other_axes(node.source.shape, node.axes))
    others, padding = iter(range(len(first.shape), len(box))), (0,) * (rank - len(given))
    lines = (
        Line(given[k].start, given[k].steps + padding)
        if k in given
        else Line(ZERO, _along(len(box), next(others)))
        for k in range(rank)
    )
    return Region(node.source, tuple(lines), box, lengths_of(first))
