"""`mgrid`, `ogrid`, `r_` and `c_`, which make arrays from what they are subscripted with."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, array, asarray, result_type
from lazytensor._ops.grids import linspace, meshgrid
from lazytensor._ops.joining import concat
from lazytensor._ops.shapes import moveaxis


def _fixed(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    cure = "Give the number of points as an imaginary step, or use lt.jit(..., static=...)."
    known = promotion.known(value, "a range", cure)
    return known.item() if value._weak else known[()]


def _parts(span: Any) -> tuple[Any, Any, Any, int | None]:
    """The start, stop and step, and the number of points if an imaginary step gives it.

    The ends may then be run-time values. Otherwise they decide the length.
    """
    if not isinstance(span, slice):
        raise TypeError(f"A grid is subscripted with slices, not with a {type(span).__name__}.")
    start = 0 if span.start is None else span.start
    step = 1 if span.step is None else _fixed(span.step)
    if np.iscomplexobj(step):
        return start, span.stop, abs(step), int(abs(step))
    return _fixed(start), _fixed(span.stop), step, None


def _line(start: Any, stop: Any, step: Any, count: int | None, dtype: Any) -> Tensor:
    if count is None:
        count = math.ceil((stop - start) / step)
    elif count > 1:
        step = (stop - start) / float(count - 1)
    line: Tensor = arange(count, dtype=dtype) * step + start
    return line


@dataclass(frozen=True)
class Grid:
    """Coordinates along a slice for each axis. An imaginary step is a number of points."""

    is_sparse: bool

    @public
    def __getitem__(self, key: Any) -> Any:
        spans = [_parts(each) for each in (key if isinstance(key, tuple) else [key])]
        if isinstance(key, slice) and spans[0][3] is None:
            return arange(*spans[0][:3])
        if not self.is_sparse and any(n is None and (b - a) / h <= -1 for a, b, h, n in spans):
            raise ValueError("A slice of mgrid has a negative length.")
        dtype = result_type(0, *(x for span in spans for x in span[:3]))
        lines = [_line(*span, dtype) for span in spans]
        if isinstance(key, slice):
            return lines[0]
        grids = meshgrid(*lines, sparse=self.is_sparse, indexing="ij")
        return grids if self.is_sparse else asarray(grids, dtype)


@dataclass(frozen=True)
class Joiner:
    """Joins arrays, numbers and ranges. A first item such as "0,2,1" gives the three fields."""

    axis: int
    rank: int  # the least that each piece has
    position: int  # where a piece's own axes go, if it gets more

    def _directed(self, text: str) -> "Joiner":
        if text in ("r", "c"):
            raise NotImplementedError("np.matrix is not supported.\nLeave out the 'r' or the 'c'.")
        fields = zip(("axis", "rank", "position"), map(int, text.split(",")), strict=False)
        return replace(self, **dict(fields))

    def _raised(self, piece: Tensor, is_range: bool) -> Tensor:
        x, added = array(piece, ndmin=self.rank), self.rank - piece.ndim
        if added <= 0 or not piece.ndim:
            return x
        if is_range:
            return x.swapaxes(-1, self.position)
        first = self.position + (added + 1) * (self.position < 0)
        return moveaxis(x, range(added, self.rank), range(first, first + piece.ndim))

    @public
    def __getitem__(self, key: Any) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        if items and isinstance(items[0], str):
            self, items = self._directed(items[0]), items[1:]
        if not items or any(isinstance(each, str) for each in items):
            raise ValueError("r_ and c_ take one or more arrays, after at most one directive.")
        operands = [_range(x) if isinstance(x, slice) else promotion.as_operand(x) for x in items]
        dtype = promotion.common_dtype(*operands)
        pieces = (Tensor(promotion.convert(each, dtype)) for each in operands)
        are_ranges = (isinstance(each, slice) for each in items)
        return concat(list(map(self._raised, pieces, are_ranges)), self.axis)


def _range(span: slice) -> Tensor:
    start, stop, step, count = _parts(span)
    return arange(start, stop, step) if count is None else linspace(start, stop, count)


mgrid, ogrid = Grid(is_sparse=False), Grid(is_sparse=True)
r_, c_ = Joiner(axis=0, rank=1, position=-1), Joiner(axis=-1, rank=2, position=0)

# By the class of NumPy's object of the same name.
COUNTERPARTS: dict[type, Grid | Joiner] = {
    type(np.mgrid): mgrid,
    type(np.ogrid): ogrid,
    type(np.r_): r_,
    type(np.c_): c_,
}
