"""Functions that cut an array into views, or give views more axes."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_tensor
from lazytensor._language.tensor import Tensor


@public
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut at the given positions, or into so many nearly equal parts."""
    x = as_tensor(ary)
    axis = as_axis(axis, x.ndim)
    if promotion.is_sequence(indices_or_sections):
        cuts = list(promotion.as_integers(indices_or_sections))
    else:
        count = operator.index(indices_or_sections)
        if count < 1:
            raise ValueError(f"An array cannot be split into {count} parts.")
        each, longer = divmod(x.shape[axis], count)
        cuts = [k * each + min(k, longer) for k in range(1, count)]
    bounds = itertools.pairwise([None, *cuts, None])
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]


@public
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut at the given positions, or into so many equal parts."""
    parts = array_split(ary, indices_or_sections, axis)
    if not promotion.is_sequence(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"Axis {axis} does not divide into {len(parts)} equal parts.\nUse lt.array_split."
        )
    return parts


def _of_rank(ary: Any, rank: int, name: str) -> Tensor:
    x = as_tensor(ary)
    if x.ndim < rank:
        raise ValueError(f"{name} needs {rank} or more axes, not the shape {x.shape}.")
    return x


@public
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`lt.split` between columns, or along a vector."""
    x = _of_rank(ary, 1, "hsplit")
    return split(x, indices_or_sections, int(x.ndim > 1))


@public
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`lt.split` between rows."""
    return split(_of_rank(ary, 2, "vsplit"), indices_or_sections, 0)


@public
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`lt.split` along the third axis."""
    return split(_of_rank(ary, 3, "dsplit"), indices_or_sections, 2)


def _widened(arys: Sequence[Any], rank: int, shape: Callable[[Tensor], Any]) -> Any:
    views = tuple(x if x.ndim >= rank else x.reshape(shape(x)) for x in map(as_tensor, arys))
    return views[0] if len(views) == 1 else views


@public
def atleast_1d(*arys: Any) -> Any:
    """Each argument with one or more axes."""
    return _widened(arys, 1, lambda _: 1)


@public
def atleast_2d(*arys: Any) -> Any:
    """Each argument with two or more axes. A vector becomes a row."""
    return _widened(arys, 2, lambda x: (1, x.size))


@public
def atleast_3d(*arys: Any) -> Any:
    """Each argument with three or more axes: (n,) becomes (1, n, 1), and (m, n) (m, n, 1)."""
    return _widened(arys, 3, lambda x: (1, 1, *x.shape, 1)[-3:])
