"""Functions that show the same elements in another arrangement, as views."""

import math
import operator
from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import Node, Shape
from codegen.graph.origin import user_line, with_origin
from lazytensor._language import promotion, scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_axis, as_integers, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View, depending_on


def _reshaped(x: Tensor, shape: Shape, *, flattening: bool = False) -> Tensor:
    view = View(
        lambda parent: prim.reshape(parent, shape),
        lambda parent, value: prim.reshape(value, parent.shape),
        keeps_contiguity=True,
        needs_contiguity=flattening
        or [n for n in shape if n != 1] != [n for n in x.shape if n != 1],
    )
    return x._viewed(view)


def repeated(x: Node, axis: int, count: int, *, whole: bool) -> Node:
    """`x` with all of `axis`, or else each element of it, taken `count` times."""
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    pair, grown = ((1, n), (count, n)) if whole else ((n, 1), (n, count))
    spread = prim.broadcast(prim.reshape(x, (*before, *pair, *after)), (*before, *grown, *after))
    return prim.reshape(spread, promotion.as_shape((*before, n * count, *after)))


def _is_fortran(x: Tensor, order: str) -> bool:
    if order not in ("C", "F"):
        message = f"order is {order!r}, but a tensor has no layout: use 'C' or 'F'."
        raise depending_on(x._layout, message)
    return order == "F"


@public
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """`a` in another shape, of which one entry may be -1."""
    x, wanted = as_tensor(a), as_integers(shape)
    known = math.prod(n for n in wanted if n >= 0)
    sizes = tuple(x.size // known if n < 0 and known else n for n in wanted)
    if sum(n < 0 for n in wanted) > 1 or min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise ValueError(f"Cannot reshape an array of shape {x.shape} into shape {wanted}.")
    result = _reshaped(x.T, sizes[::-1]).T if _is_fortran(x, order) else _reshaped(x, sizes)
    return result.copy() if copy else result


@public
def ravel(a: Any, order: str = "C") -> Tensor:
    """`a` in one dimension."""
    x = as_tensor(a)
    return _reshaped(x.T if _is_fortran(x, order) else x, (x.size,), flattening=True)


@public
def expand_dims(a: Any, axis: Any = 0) -> Tensor:
    """`a` with new axes of length one."""
    x = as_tensor(a)
    rank = x.ndim + len(as_integers(axis))
    axes, sizes = as_axes(axis, rank), iter(x.shape)
    return _reshaped(x, tuple(1 if k in axes else next(sizes) for k in range(rank)))


@public
def squeeze(a: Any, axis: Any = None) -> Tensor:
    """`a` without axes of length one: all of them, or those named."""
    x = as_tensor(a)
    axes = as_axes(axis, x.ndim)
    if axis is not None and any(x.shape[k] != 1 for k in axes):
        raise ValueError(
            f"Cannot squeeze axis {axis} of shape {x.shape}, as its length is not one."
        )
    return _reshaped(x, tuple(n for k, n in enumerate(x.shape) if n != 1 or k not in axes))


@public
def transpose(a: Any, axes: Any = None) -> Tensor:
    """`a` with its axes in the given order, or reversed."""
    x = as_tensor(a)
    order = as_axes(axes, x.ndim)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ValueError(f"The axes {axes} do not match an array of shape {x.shape}.")
    inverse = sorted(range(x.ndim), key=order.__getitem__)
    view = View(
        lambda parent: prim.transpose(parent, order),
        lambda _, value: prim.transpose(value, inverse),
        keeps_contiguity=list(order) == sorted(order),
    )
    return x._viewed(view)


permute_dims = transpose


@public
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """`a` with two axes exchanged."""
    x = as_tensor(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(k, k) for k in range(x.ndim)])


@public
def matrix_transpose(x: Any, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return swapaxes(x, -2, -1)


@public
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    """`a` with the `source` axes at `destination`, and the others in their order."""
    x = as_tensor(a)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError("moveaxis needs as many destinations as sources.")
    moved = dict(zip(destinations, sources, strict=True))
    others = (k for k in range(x.ndim) if k not in sources)
    return transpose(x, [moved[k] if k in moved else next(others) for k in range(x.ndim)])


@public
def flip(m: Any, axis: Any = None) -> Tensor:
    """`m` reversed along `axis`."""
    x = as_tensor(m)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@public
def flipud(m: Any) -> Tensor:
    """`m` with its rows in reverse."""
    return flip(m, 0)


@public
def fliplr(m: Any) -> Tensor:
    """`m` with its columns in reverse."""
    return flip(m, 1)


@public
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`m` turned `k` times by a right angle, from the first of `axes` towards the second."""
    x = as_tensor(m)
    first, second = as_axes(axes, x.ndim)
    turns = operator.index(k) % 4
    flipped = flip(x, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@public
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    """A read-only view of every window, whose own axes come last."""
    source, widths = as_tensor(x), promotion.as_shape(window_shape)
    axes = [
        as_axis(k, source.ndim) for k in as_integers(range(source.ndim) if axis is None else axis)
    ]
    if len(axes) != len(widths):
        raise ValueError(f"A window of shape {widths} does not match {len(axes)} axes.")

    def read(whole: Node) -> Node:
        for k, width in zip(axes, widths, strict=True):
            if width > whole.shape[k]:
                raise ValueError(f"A window of shape {widths} does not fit {source.shape}.")
            grid = whole.shape[k] - width + 1, width
            index = prim.elementwise("add", prim.positions(grid, 0), prim.positions(grid, 1))
            whole = prim.move_axis(prim.gather(whole, [k], [index]), 1, len(whole.shape))
            whole = prim.move_axis(whole, 0, k)
        return whole

    return source._viewed(View(read, None))


@public
def broadcast_to(array: Any, shape: Any) -> Tensor:
    """A read-only view of `array` in a larger shape."""
    sizes = promotion.as_shape(shape)
    return as_tensor(array)._viewed(View(lambda x: promotion.broadcast_into(x, sizes), None))


@public
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    """The arguments in their common shape. Those that had another are read-only views."""
    tensors = [as_tensor(arg) for arg in args]
    shape = promotion.common_shape((), *(x.shape for x in tensors))
    return tuple(x if x.shape == shape and shape else broadcast_to(x, shape) for x in tensors)


@public
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`."""
    return tuple(moveaxis(x, axis, 0))


@public
def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    """`a` with `axis` moved to just before the axis `start`."""
    x, start = as_tensor(a), operator.index(start)
    axis = as_axis(axis, x.ndim)
    before = start if start == x.ndim else as_axis(start, x.ndim)
    return moveaxis(x, axis, before - (axis < before))


def _fixed_shape(reason: str) -> AttributeError:
    return AttributeError(with_origin(f"{reason}\nUse .reshape.", user_line()))


def set_shape(x: Tensor, shape: Any) -> None:
    """`x.shape = shape`. Views of `x` keep their shapes, and still share its elements."""
    if x._scalar or type(x) is not Tensor:
        raise _fixed_shape("The shape of a scalar or a shared value is fixed.")
    if x._home is not scope.current():
        raise ValueError(
            "A traced function cannot reshape a tensor from outside it.\nUse .reshape."
        )
    new = reshape(x, shape)
    assert new._chain and new._root is not None
    try:
        new._chain.steps(new._root._first)
    except ValueError:
        raise _fixed_shape(
            "Whether NumPy can change this shape in place depends on the array's memory layout."
        ) from None
    if x._root is None:
        x._rebind(new._node)
    else:
        x._value, x._chain, x._writes = new._node, new._chain, new._writes
