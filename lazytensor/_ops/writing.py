"""Functions that write into a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, convert
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise
from lazytensor._ops.joining import resize
from lazytensor._ops.outputs import as_mask, destination
from lazytensor._ops.scans import along
from lazytensor._ops.taking import coordinates, positions_along, positions_by_mode


class Flat:
    """`t.flat`: the elements in row-major order, to read or to write."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return (self[k] for k in range(len(self)))

    @public
    def __getitem__(self, key: Any) -> Tensor:
        return self._x.flatten()[key]

    @public
    def __setitem__(self, key: Any, value: Any) -> None:
        x, flat = destination(self._x), self._x.flatten()
        values = _values(value, x)
        flat[key] = resize(values, flat[key].shape) if values.size > 1 else values
        x._write(prim.reshape(flat._node, x.shape))


def _values(values: Any, x: Tensor) -> Tensor:
    return Tensor(convert(as_operand(values), x.dtype))


@public
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Writes `src` into `dst`, at the places where `where` holds."""
    x, source = destination(dst), as_operand(src)
    given = promotion.common_dtype(source, *[x] * promotion.is_weak(source))
    if not np.can_cast(given, x.dtype, casting):
        raise TypeError(f"Cannot cast {given} to {x.dtype} by the rule {casting!r}.")
    new = x.at[...].set(source)
    x[...] = new if where is True else elementwise.where(Tensor(as_mask(where, x.shape)), new, x)


@public
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """Writes `v`, repeated as needed, at positions in the flattened `a`."""
    x = destination(a)
    index, values = positions_by_mode(ind, 0, x.size, mode), _values(v, x)
    if values.size:
        flat = prim.scatter(x.ravel()._node, [0], [index], resize(values, index.shape)._node)
        x._write(prim.reshape(flat, x.shape))


@public
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    """Writes `values` where `lt.take_along_axis` would read."""
    x = destination(arr)
    lines, axis = along(x, axis)
    places = coordinates(lines.shape, positions_along(lines.shape, indices, axis), axis)
    new = promotion.broadcast_into(_values(values, x)._node, places[0].shape)
    x._write(prim.reshape(prim.scatter(lines, range(len(places)), places, new), x.shape))


@public
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """Where `mask` holds, writes that element of `values`, which repeat to fill the shape."""
    x, chosen = destination(a), Tensor(convert(as_operand(mask), BOOL))
    if chosen.size != x.size:
        raise ValueError(f"A mask of shape {chosen.shape} does not match the shape {x.shape}.")
    if (new := _values(values, x)).size:
        x[...] = elementwise.where(chosen.reshape(x.shape), resize(new, x.shape), x)


@public
def place(arr: Any, mask: Any, vals: Any) -> None:
    """Writes `vals` in order, repeated as needed, to the places where `mask` holds."""
    x, chosen = destination(arr), Tensor(convert(as_operand(mask), BOOL)).ravel()
    if chosen.size != x.size:
        raise ValueError(f"A mask of {chosen.size} elements does not match the shape {x.shape}.")
    if getattr(vals, "ndim", 0) and not np.can_cast(vals.dtype, x.dtype):
        raise TypeError(f"Cannot cast {vals.dtype} to {x.dtype} by the rule 'safe'.")
    if (values := _values(vals, x).ravel()).size:
        turns = (chosen.cumsum() - 1) % values.size
        putmask(x, chosen, Tensor(prim.gather(values._node, [0], [turns._node])))
    else:
        message = "place has no values to write."
        x._write(promotion.checked(x._node, (~chosen)._node, ValueError, message))


@public
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    """Writes `val` along the main diagonal. With `wrap`, it starts again down a tall matrix."""
    x = destination(a)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"A diagonal needs a matrix, or axes of one length, not {x.shape}.")
    step = sum(x.shape[-1] ** k for k in range(x.ndim))
    stop = x.size if wrap else min(x.size, x.shape[-1] ** x.ndim)
    if as_node(val).size and stop:
        put(x, np.arange(0, stop, step), val)
