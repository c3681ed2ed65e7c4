"""Functions that read elements by position or by condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, Node, Shape
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, as_tensor, convert, known
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import clip, where
from lazytensor._ops.keys import checked_positions
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.scans import along
from lazytensor._ops.selections import flatnonzero


def as_indices(indices: Any) -> Any:
    """An integer tensor, or an array if they are known now and so can be checked now."""
    if isinstance(indices, list | tuple | range) and not promotion.holds_tensor(indices):
        indices = np.asarray(indices)
        indices = indices if indices.size else indices.astype(INDEX)
    index = indices if type(indices) is np.ndarray else as_tensor(indices)
    if index.dtype.kind not in "biu":
        raise TypeError(f"Indices must be integers, not {index.dtype}.")
    return index.astype(INDEX) if index.dtype == BOOL else index


def positions_by_mode(indices: Any, axis: int, length: int, mode: str) -> Node:
    index = as_indices(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is {mode!r}, but must be 'raise', 'wrap' or 'clip'.")
    if mode == "raise" or not length:
        return checked_positions(index, axis, length)
    wide = as_tensor(index).astype(INDEX)
    return (wide % length if mode == "wrap" else clip(wide, 0, length - 1))._node


@public_with_out
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices at `indices` along `axis`. One out of range may "raise", "wrap" or "clip"."""
    x, axis = along(a, axis)
    index = positions_by_mode(indices, axis, x.shape[axis], mode)
    gathered, rank = prim.gather(x, [axis], [index]), len(index.shape)
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, len(gathered.shape))]
    return Tensor(prim.transpose(gathered, order))


def coordinates(shape: Shape, index: Node, axis: int) -> list[Node]:
    """An index array for each axis: `index` for `axis`, and each element's own for the others."""
    lanes = (*shape[:axis], 1, *shape[axis + 1 :])
    parts = [index if k == axis else prim.positions(lanes, k) for k in range(len(shape))]
    try:
        return promotion.broadcast_together(parts)
    except ValueError:
        raise IndexError(
            f"Indices of shape {index.shape} do not match an array of shape {shape}."
        ) from None


def gather_along(x: Node, index: Node, axis: int) -> Node:
    """For positions that are known to be in range."""
    return prim.gather(x, range(len(x.shape)), coordinates(x.shape, index, axis))


def positions_along(shape: Shape, indices: Any, axis: int) -> Node:
    index = indices if type(indices) is np.ndarray else as_tensor(indices)
    if index.dtype.kind not in "iu":
        raise IndexError(f"Indices must be integers, not {index.dtype}.")
    if index.ndim != len(shape):
        raise ValueError(f"Indices of shape {index.shape} need as many axes as the shape {shape}.")
    return checked_positions(index, axis, shape[axis])


@public
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """From each line along `axis`, the elements that the same line of `indices` names."""
    x, axis = along(arr, axis)
    return Tensor(gather_along(x, positions_along(x.shape, indices, axis), axis))


@public_with_out
def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    """The slices along `axis` for which `condition` holds."""
    if np.ndim(condition) != 1:
        raise ValueError(f"compress needs a vector of conditions, not {np.ndim(condition)} axes.")
    return take(a, flatnonzero(condition), axis)


@public
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    """`arr` without the slices at `obj`: a slice, or positions that are known when tracing."""
    x, axis = along(arr, axis)
    if not isinstance(obj, slice):
        obj = known(obj, "delete", "Use lt.take with the positions to keep.")
        obj = obj if obj.size else obj.astype(INDEX)
    return take(Tensor(x), np.delete(np.arange(x.shape[axis]), obj), axis)


@public
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` with `values` before the positions `obj`, which are known when tracing."""
    x, axis = along(arr, axis)
    n, new = x.shape[axis], convert(as_operand(values), x.dtype)
    new = prim.reshape(new, (1,) * (len(x.shape) - len(new.shape)) + new.shape)
    if isinstance(obj, slice):
        obj = np.arange(n)[obj]
    places = known(obj, "insert", "Use lt.take with positions into the joined arrays.")
    places = places if places.size else places.astype(INDEX)
    if not places.ndim:
        new = prim.move_axis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    new = promotion.broadcast_into(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(n), places, np.arange(n, n + count))
    return take(Tensor(prim.concat([x, new], axis)), order, axis)


@public
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """The choice that belongs to the first true condition, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one or more conditions, and a choice for each.")
    choices = [as_operand(each) for each in (*choicelist, default)]
    dtype = promotion.common_dtype(*choices)
    *options, result = (Tensor(convert(each, dtype)) for each in choices)
    for condition, option in reversed(list(zip(condlist, options, strict=True))):
        if as_node(condition).dtype != BOOL:
            raise TypeError("The conditions of select must be Boolean.")
        result = where(condition, option, result)
    return result


@public_with_out
def choose(a: Any, choices: Sequence[Any], *, mode: str = "raise") -> Tensor:
    """For each element of `a`, that element of the choice that it names."""
    options, index = list(choices), as_tensor(as_indices(a)).astype(INDEX)
    if not options:
        raise ValueError("choose needs one or more choices.")
    if mode == "raise":
        fits = promotion.within(index._node, 0, len(options) - 1)
        message = f"An entry names none of the {len(options)} choices."
        index = Tensor(promotion.checked(index._node, fits, ValueError, message))
    else:
        index = Tensor(positions_by_mode(index, 0, len(options), mode))
    return select([index == k for k in range(len(options))], options, options[0])


@public
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """The coordinates of positions in the flattened array."""
    sizes, step = promotion.as_shape(shape), _step(order)
    flat = as_tensor(as_indices(indices)).astype(INDEX)._node
    fits = promotion.within(flat, 0, int(np.prod(sizes)) - 1)
    message = f"An index is out of bounds for an array of shape {sizes}."
    rest, parts = Tensor(promotion.checked(flat, fits, ValueError, message)), []
    for n in sizes[::-step]:
        rest, part = divmod(rest, n)
        parts.append(part)
    return tuple(parts[::-step])


@public
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    """The positions of coordinates in the flattened array."""
    sizes, parts = promotion.as_shape(dims), list(multi_index)
    modes = [mode] * len(sizes) if isinstance(mode, str) else list(mode)
    if not len(parts) == len(modes) == len(sizes):
        raise ValueError(f"The shape {sizes} needs a coordinate and a mode for each axis.")
    flat = Tensor(prim.constant(0, INDEX))
    for axis in range(len(sizes))[:: _step(order)]:
        n, part = sizes[axis], as_tensor(as_indices(parts[axis])).astype(INDEX)._node
        if modes[axis] == "raise":
            message = f"A coordinate is out of bounds for axis {axis} with size {n}."
            part = promotion.checked(part, promotion.within(part, 0, n - 1), ValueError, message)
        else:
            part = positions_by_mode(Tensor(part), axis, n, modes[axis])
        flat = flat * n + Tensor(part)
    return flat


def _step(order: str) -> int:
    if order not in ("C", "F"):
        raise ValueError(f"order is {order!r}, but must be 'C' or 'F'.")
    return 1 if order == "C" else -1
