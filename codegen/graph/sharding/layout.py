"""How an array is split among ranks, and how a computed one had best be."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from codegen.graph.node import Type

Spans = tuple[range, ...]  # of one axis, for each rank


class Layout(NamedTuple):
    """Rank r has the rows from `bounds[r]` to `bounds[r + 1]` of one axis."""

    axis: int
    bounds: tuple[int, ...]

    @property
    def length(self) -> int:
        return self.bounds[-1]

    @property
    def spans(self) -> Spans:
        return tuple(itertools.starmap(range, itertools.pairwise(self.bounds)))

    def block(self, whole: Type, rank: int) -> Type:
        return resized(whole, self.axis, len(self.spans[rank]))

    def moved(self, length: int, bound: Callable[[int], int], axis: int | None = None) -> Layout:
        """For an axis of another length, with each border where `bound` puts it."""
        inner = sorted(min(max(bound(each), 0), length) for each in self.bounds[1:-1])
        return Layout(self.axis if axis is None else axis, (0, *inner, length))

    def stretched(self, length: int, axis: int | None = None) -> Layout:
        """Each rank keeps its share."""
        return self.moved(length, lambda bound: bound * length // max(self.length, 1), axis)


def resized(type: Type, axis: int, length: int) -> Type:
    return Type((*type.shape[:axis], length, *type.shape[axis + 1 :]), type.dtype)


def overlap(a: range, b: range, origin: int = 0) -> range:
    """Counted from `origin`. Every empty one is the same."""
    return range(max(a.start, b.start) - origin, min(a.stop, b.stop) - origin) or range(0)


class Layouts:
    """Those of the arguments, which what is computed from them follows where it can."""

    def __init__(self, given: Iterable[Layout]) -> None:
        self._known: dict[int, Layout] = {}
        self._borders: set[tuple[int, ...]] = set()
        for layout in given:
            self._borders.add(layout.bounds)
            self._known.setdefault(layout.length, layout)

    def unshifted(self, layout: Layout) -> Layout:
        """A roll's rows are fetched before they are computed on, or the result would move too."""
        return self.usual(layout) if layout.length in self._known else layout

    def usual(self, layout: Layout) -> Layout:
        """An argument's borders if it is as long, or nearly, as a stencil's interior is."""
        if layout.bounds in self._borders:
            return layout
        length = layout.length
        nearest = self._known[min(self._known, key=lambda n: abs(n - length))]
        if abs(nearest.length - length) > nearest.length // 2:
            return layout
        margin = (nearest.length - length) // 2
        return nearest.moved(length, lambda bound: bound - margin, layout.axis)
