"""The parts of an array that a key can name, and how each is read and written."""

import math
from dataclasses import dataclass

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from codegen.graph.primitives import elementwise as op
from codegen.graph.regions import Line, Region
from lazytensor._language.tensor import Tensor
from lazytensor._ops import ragged
from lazytensor._ops.ragged import Extents, Ragged


@dataclass(frozen=True)
class Run:
    """Neighbouring positions from a run-time start."""

    start: Node
    length: int = 1


@dataclass(frozen=True)
class Stretch:
    """Evenly spaced positions, of which there are a run-time number."""

    start: Node
    step: int
    count: Node
    length: int  # at most


Span = range | Run | Stretch


@dataclass(frozen=True)
class Window:
    """A basic index: a span for each axis."""

    spans: tuple[Span, ...]
    shape: Shape  # of the result, without the indexed axes and with the new ones
    is_element: bool = False  # NumPy gives a scalar, not a view
    sources: tuple[int | None, ...] = ()  # the span of each of the result's axes

    @property
    def lengths(self) -> dict[int, Node]:
        """By the result's axis."""
        spans = (
            (k, self.spans[source]) for k, source in enumerate(self.sources) if source is not None
        )
        return {k: span.count for k, span in spans if isinstance(span, Stretch)}

    @property
    def operands(self) -> tuple[Node, ...]:
        starts = (span.start for span in self.spans if not isinstance(span, range))
        return *starts, *self.lengths.values()

    def _region(self, x: Node) -> Region:
        lines = []
        for k, span in enumerate(self.spans):
            start = prim.constant(span.start, INDEX) if isinstance(span, range) else span.start
            if isinstance(span, Run):  # as its check may come later
                start = prim.clamp(start, 0, x.shape[k] - span.length)
            step = 1 if isinstance(span, Run) else span.step
            lines.append(Line(start, tuple(step * (source == k) for source in self.sources)))
        return Region(x, tuple(lines), self.shape, self.lengths)

    @property
    def ranges(self) -> list[range]:
        return [span if isinstance(span, range) else range(span.length) for span in self.spans]

    def read(self, x: Node) -> Node:
        if self.lengths:
            is_empty = not (x.size and math.prod(self.shape))
            values = prim.full(self.shape, 0, x.dtype) if is_empty else self._region(x).read()
            return prim.limited(values, self.lengths)
        if any(isinstance(span, Run) for span in self.spans):
            zero = prim.constant(0, INDEX)
            pairs = zip(self.spans, x.shape, strict=True)
            runs = [span if isinstance(span, Run) else Run(zero, n) for span, n in pairs]
            x = prim.dynamic_slice(x, [run.start for run in runs], tuple(r.length for r in runs))
        starts, steps = [r.start for r in self.ranges], [r.step for r in self.ranges]
        window = prim.strided_slice(x, starts, steps, tuple(map(len, self.ranges)))
        return prim.reshape(window, self.shape)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        if fold:
            value = op(fold, self.read(x), value)
        if self.lengths:
            return self._region(x).write(value) if value.size else x
        value = prim.reshape(value, tuple(map(len, self.ranges)))
        starts = []
        for axis, span in enumerate(self.spans):
            if isinstance(span, range) and span.step < 0:
                span, value = span[::-1], prim.flip(value, axis)
            starts.append(
                prim.constant(span.start, INDEX) if isinstance(span, range) else span.start
            )
        return prim.update(x, value, starts, [abs(span.step) for span in self.ranges])

    def keeps_contiguity(self, shape: Shape) -> bool:
        pairs = list(zip(self.ranges, shape, strict=True))
        first = next((k for k, span in enumerate(self.ranges) if len(span) != 1), len(pairs))
        is_run = all(span.step == 1 for span, _ in pairs[first : first + 1])
        return (
            is_run and not self.lengths and all(span == range(n) for span, n in pairs[first + 1 :])
        )


@dataclass(frozen=True)
class Selection:
    """Index arrays of one shape, for some axes of a window that takes those whole."""

    window: Window
    axes: tuple[int, ...]
    indices: tuple[Node, ...]
    before: Shape  # the result's axes on either side of the indices' own
    after: Shape
    is_unique: bool
    own: Extents = ()  # of the indices' axes
    others: Extents = ()  # of the rest

    @property
    def extents(self) -> Extents:
        own = self.own or (None,) * len(self.indices[0].shape)
        return *self.others[: len(self.before)], *own, *self.others[len(self.before) :]

    @property
    def shape(self) -> Shape:
        return *self.before, *self.indices[0].shape, *self.after

    def read(self, x: Node) -> Node:
        gathered = prim.gather(self._cut(x), self.axes, self.indices)
        rank, lead = len(self.indices[0].shape), len(self.before)
        gathered = prim.reshape(gathered, (*self.indices[0].shape, *self.before, *self.after))
        order = [*range(rank, rank + lead), *range(rank), *range(rank + lead, len(self.shape))]
        return prim.transpose(gathered, order)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        """Slices become indices too, so that it costs only the elements that change."""
        if fold == "multiply" and (self.is_unique or x.dtype.kind == "c"):
            if not self.is_unique:
                raise NotImplementedError(
                    "Complex values cannot be multiplied in at traced indices."
                )
            value, fold = op(fold, self.read(x), value), None
        if self.window.lengths:
            raise TypeError(
                "A slice of run-time length cannot be assigned to beside an index array."
            )
        rank, lead, ranges = len(self.indices[0].shape), len(self.before), self.window.ranges
        order = [*range(lead, lead + rank), *range(lead), *range(lead + rank, len(self.shape))]
        others = [k for k in range(len(x.shape)) if k not in self.axes]
        value = prim.transpose(value, order)
        value = prim.reshape(value, (*value.shape[:rank], *(len(ranges[k]) for k in others)))
        cut = [k for k in others if self.window.spans[k] != range(x.shape[k])]
        cut_first = sorted(range(len(others)), key=lambda k: others[k] not in cut)
        value = prim.transpose(value, [*range(rank), *(rank + k for k in cut_first)])
        shape = value.shape[: rank + len(cut)]
        first, *rest = self.indices
        if any(each is not None for each in self.own):  # what lies beyond them is dropped
            first = Ragged(Tensor(first, is_array=True), self.own)._filled(-1)._node
        indices = [prim.reshape(i, (*i.shape, *[1] * len(cut))) for i in (first, *rest)]
        indices = [prim.broadcast(index, shape) for index in indices]
        for position, k in enumerate(cut, rank):
            span = self.window.spans[k]
            first = prim.constant(span.start, INDEX) if isinstance(span, range) else span.start
            step = prim.full(shape, ranges[k].step, INDEX)
            offsets = op("multiply", prim.positions(shape, position), step)
            indices.append(op("add", prim.broadcast(first, shape), offsets))
        return prim.scatter(x, [*self.axes, *cut], indices, value, fold, self.is_unique)

    def _cut(self, x: Node) -> Node:
        spans = self.window.spans
        return Window(
            spans, tuple(map(len, self.window.ranges)), sources=(*range(len(spans)),)
        ).read(x)


@dataclass(frozen=True)
class Masked:
    """A run-time mask on a window. Every element keeps its place."""

    window: Window
    mask: Node
    start: int  # the first of the window's axes that the mask covers
    lead: int  # how many of the selection's axes come before the one that the mask gives

    @property
    def _order(self) -> list[int]:
        covered = range(self.start, self.start + len(self.mask.shape))
        rest = [k for k in range(len(self.window.shape)) if k not in covered]
        return [*rest[: self.lead], *covered, *rest[self.lead :]]

    @property
    def _end(self) -> int:
        return self.lead + len(self.mask.shape)

    @property
    def shape(self) -> Shape:
        sizes = [self.window.shape[k] for k in self._order]
        return *sizes[: self.lead], self.mask.size, *sizes[self._end :]

    @property
    def extents(self) -> Extents:
        own = ragged.extents_of(self.window.lengths, len(self._order))
        order, mask = [own[k] for k in self._order], prim.reshape(self.mask, (self.mask.size,))
        return *order[: self.lead], Tensor(mask), *order[self._end :]

    def read(self, x: Node) -> Node:
        """Every element, whether it is selected or not."""
        return prim.reshape(prim.transpose(self.window.read(x), self._order), self.shape)

    def write(self, x: Node, value: Node, fold: str | None = None) -> Node:
        old = prim.transpose(self.window.read(x), self._order)
        value, after = prim.reshape(value, old.shape), (1,) * (len(old.shape) - self._end)
        mask = prim.broadcast(prim.reshape(self.mask, self.mask.shape + after), old.shape)
        new = op("where", mask, op(fold, old, value) if fold else value, old)
        return self.window.write(x, prim.transpose(new, np.argsort(self._order).tolist()))
