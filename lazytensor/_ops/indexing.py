"""Reading and writing through `t[key]`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, as_tensor, convert
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View, layout_of_item
from lazytensor._ops import ragged
from lazytensor._ops.keys import expanded, parse
from lazytensor._ops.ragged import Extents, Ragged
from lazytensor._ops.windows import Masked, Selection, Window

_NO_VIEW = (
    "A selection by a mask cannot be sliced or written to by position in a later loop or branch.\n"
    "Take `[0:]` of it before that."
)

Place = Window | Selection | Masked


def _extents(place: Place) -> Extents:
    if isinstance(place, Window):
        return ragged.extents_of(place.lengths, len(place.shape))
    return place.extents


def _located(x: Tensor | Ragged, key: Any) -> tuple[Tensor, Place, Extents, bool]:
    """The tensor that is indexed, where, the result's extents, and whether `x` sees a write."""
    if isinstance(x, Tensor):
        return x, (place := parse(x.shape, key)), _extents(place), True
    masks = {k: each for k, each in enumerate(x._extents) if each is not None and each.shape}
    items = [item for item in expanded(key, x.ndim)[0] if item is not None]
    is_basic = all(type(item) in (int, slice) for item in items)
    if not (is_basic and all(_is_whole(items[k]) for k in masks)):
        compact, masks = x._compact(), {}
    else:
        compact = x
    sizes = [
        (n, compact._lengths[k]) if k in compact._lengths else n
        for k, n in enumerate(compact._values.shape)
    ]
    place = parse(sizes, key)
    extents = _extents(place)
    if isinstance(place, Window):
        extents = tuple(
            masks.get(k, own) if k is not None else own
            for k, own in zip(place.sources, extents, strict=True)
        )
    return compact._values, place, extents, compact is x


def _is_whole(item: Any) -> bool:
    return type(item) is slice and item.start is item.stop is item.step is None


def get(x: Tensor | Ragged, key: Any) -> Any:
    values, place, extents, is_own = _located(x, key)
    is_ragged = any(each is not None for each in extents)
    if not isinstance(place, Window) or place.is_element:
        return ragged.made(place.read(values._node), extents)
    if any(map(_is_integer_array, key if isinstance(key, tuple) else [key])):  # NumPy copies
        result = Tensor(place.read(values._node), is_array=True)
    elif is_own:
        is_contiguous = place.keeps_contiguity(values.shape)
        result = values._viewed(
            View(place.read, place.write, is_contiguous, operands=place.operands)
        )
        if type(key) is int and values._layout and values.ndim > 2:  # as Python's iterators ask
            result._layout = layout_of_item(values._layout)
    else:
        raise TypeError(_NO_VIEW)
    if isinstance(x, Ragged) and x._has_masks:
        x._is_viewed = True
    return Ragged(result, extents) if is_ragged else result


def _is_integer_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Tensor) and not item._scalar)


def _fitted(value: Any, x: Tensor, place: Place, extents: Extents) -> Node:
    if isinstance(value, Ragged) or any(each is not None for each in extents):
        return ragged.fitted_to(value, place.shape, extents, x.dtype)
    node = convert(as_operand(promotion.in_range(value, x.dtype)), x.dtype)
    spare = max(len(node.shape) - len(place.shape), 0)
    if all(n == 1 for n in node.shape[:spare]):
        node = prim.reshape(node, node.shape[spare:])
    return promotion.broadcast_into(node, place.shape)


def assign(target: Tensor | Ragged, key: Any, value: Any) -> None:
    if target._scalar:
        raise TypeError("A scalar does not support item assignment.")
    x, place, extents, is_own = _located(target, key)
    if not is_own:
        raise TypeError(_NO_VIEW)
    new = _fitted(value, x, place, extents)
    # `t[i] += v` has written through its view already.
    given = value._values._node if isinstance(value, Ragged) else new
    if isinstance(place, Window) and given is place.read(x._node):
        x._write(x._node)
    elif isinstance(target, Ragged) and key is ...:
        x._write(prim.limited(new, target._lengths))
    else:
        x._write(place.write(x._node, new))


class At:
    """`t.at[key]`, whose methods give a new tensor. Where an index repeats, every value counts."""

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def _written(self, values: Any, fold: str | None) -> Tensor:
        x, place = self._x, parse(self._x.shape, self._key)
        elements = values._values if isinstance(values, Ragged) else values
        dtype = promotion.common_dtype(Tensor(x._node), as_operand(elements))
        if fold and not np.can_cast(dtype, x.dtype, "same_kind"):
            raise TypeError(f"Cannot cast the {dtype} result of {fold} to the tensor's {x.dtype}.")
        if fold in ("minimum", "maximum") and x.dtype.kind == "c":
            raise TypeError(f"Complex values have no {fold}.")
        return Tensor(
            place.write(x._node, _fitted(values, x, place, _extents(place)), fold), is_array=True
        )

    @public
    def get(self) -> Tensor:
        """A copy of `t[key]`."""
        result: Tensor = get(self._x, self._key)._detached()
        return result

    @public
    def set(self, values: Any) -> Tensor:
        """With `values` written at `key`. The last write to an element wins."""
        return self._written(values, None)

    @public
    def add(self, values: Any) -> Tensor:
        """With `values` added at `key`."""
        return self._written(values, "add")

    @public
    def subtract(self, values: Any) -> Tensor:
        """With `values` subtracted at `key`."""
        x: Any = values if isinstance(values, Ragged) else as_tensor(values)
        elements = x._values if isinstance(x, Ragged) else as_operand(x)
        return self.add(-x.astype(promotion.common_dtype(Tensor(self._x._node), elements)))

    @public
    def multiply(self, values: Any) -> Tensor:
        """With the elements at `key` multiplied by `values`."""
        return self._written(values, "multiply")

    @public
    def min(self, values: Any) -> Tensor:
        """With the elements at `key` lowered to `values`."""
        return self._written(values, "minimum")

    @public
    def max(self, values: Any) -> Tensor:
        """With the elements at `key` raised to `values`."""
        return self._written(values, "maximum")


def _checked_starts(x: Node, starts: Sequence[Any], sizes: Shape) -> list[Node]:
    if not len(starts) == len(sizes) == len(x.shape) or any(map(operator.gt, sizes, x.shape)):
        raise ValueError(
            f"A window of shape {sizes} at {len(starts)} offsets does not fit {x.shape}."
        )
    nodes = []
    for axis, (start, size, length) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        node = as_node(start)
        if node.shape or node.dtype.kind not in "iu":
            raise IndexError(f"A window's offsets must be integers, not {node.type}.")
        node = prim.cast(node, INDEX)
        message = f"A window of {size} is out of bounds for axis {axis} with size {length}."
        nodes.append(
            promotion.checked(node, promotion.within(node, 0, length - size), IndexError, message)
        )
    return nodes


@public
def dynamic_slice(operand: Any, start_indices: Sequence[Any], slice_sizes: Sequence[int]) -> Tensor:
    """A window of fixed size at run-time offsets. One that does not fit raises IndexError."""
    x, sizes = as_node(operand), promotion.as_shape(slice_sizes)
    return Tensor(prim.dynamic_slice(x, _checked_starts(x, start_indices, sizes), sizes))


@public
def dynamic_update_slice(operand: Any, update: Any, start_indices: Sequence[Any]) -> Tensor:
    """A copy of `operand` with `update` written at run-time offsets."""
    x = as_node(operand)
    value = convert(as_tensor(update), x.dtype)
    starts = _checked_starts(x, start_indices, value.shape)
    return Tensor(prim.update(x, value, starts, [1] * len(starts)))
