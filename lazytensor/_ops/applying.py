"""Functions that call the user's function on parts of an array."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import lazytensor as lt  # `vmap` is looked up on use, as it is written with these operations
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_integers, as_node, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import asarray, zeros
from lazytensor._ops.grids import indices
from lazytensor._ops.shapes import expand_dims, moveaxis


@public
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Tensor:
    """`func1d` of each line along `axis`, whose place its result takes. It is traced once."""
    x = Tensor(as_node(arr))
    axis = as_axis(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    others, count = lines.shape[:-1], math.prod(lines.shape[:-1])
    if not count:
        raise ValueError(f"An array of shape {x.shape} has no lines along axis {axis}.")

    def one(line: Tensor) -> Tensor:
        result = as_node(lt._capture.pure.call(func1d, line, *args, **kwargs))
        if line._writes:
            raise ValueError(
                "The function of apply_along_axis cannot write to its line.\nWrite to a .copy()."
            )
        return Tensor(result)

    stack = lt.vmap(one)(lines.reshape(count, x.shape[axis]))
    own = range(stack.ndim - 1)
    stack = stack.reshape((*others, *stack.shape[1:]))
    placed = moveaxis(stack, [len(others) + k for k in own], [axis + k for k in own])
    return Tensor(placed._node, is_array=True)


@public
def apply_over_axes(func: Callable[[Tensor, int], Any], a: Any, axes: Any) -> Tensor:
    """`func(a, axis)` for each of `axes` in turn. An axis that it removes is put back."""
    x = asarray(a)
    for axis in as_integers(axes):
        axis += x.ndim * (axis < 0)
        result = as_tensor(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"The function gives the shape {result.shape} for {x.shape}.")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x


@public
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    """`function` of the arrays that hold each element's position along each axis."""
    return function(*indices(shape, dtype), **kwargs)


@public
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Each function, or number, where its condition holds; a later one wins. One more is for the
    rest. A function gets `x[condition]`, so it may do what a read through a mask allows."""
    points = Tensor(as_node(x))
    is_single = not promotion.is_sequence(condlist) or (
        points.ndim and not promotion.is_sequence(condlist[0])
    )
    masks = [as_tensor(each).astype(bool) for each in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~lt.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"{len(masks)} conditions need as many functions, or one more, not {len(funclist)}."
        )
    shape = points.shape
    if not shape:
        points, masks = points.reshape(1), [mask.reshape(1) for mask in masks]
    result = zeros(points.shape, points.dtype)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(points[mask], *args, **kw) if callable(piece) else piece
    return Tensor(result.reshape(shape)._node, is_array=True)
