"""Reading and writing through `t[key]`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from codegen.graph.origin import user_line
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, as_tensor, convert
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View
from lazytensor._ops import subsets
from lazytensor._ops.keys import Masked, Run, Selection, Window, parse
from lazytensor._ops.subsets import Subset


def get(x: Tensor, key: Any) -> Any:
    place = parse(x.shape, key)
    if isinstance(place, Masked):
        values = Tensor(place.read(x._node), is_array=True)
        return Subset(values, Tensor(place.mask, is_array=True), place.after, user_line())
    if not isinstance(place, Window) or place.is_element:
        return Tensor(place.read(x._node))
    if any(map(_is_integer_array, key if isinstance(key, tuple) else [key])):  # NumPy copies
        return Tensor(place.read(x._node), is_array=True)
    starts = tuple(span.start for span in place.spans if isinstance(span, Run))
    return x._viewed(
        View(place.read, place.write, place.keeps_contiguity(x.shape), operands=starts)
    )


def _is_integer_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Tensor) and not item._scalar)


def _fitted(value: Any, x: Tensor, place: Window | Selection | Masked) -> Node:
    if isinstance(place, Masked):
        value = _for_every_element(value, place)
    node = convert(as_operand(value), x.dtype)
    spare = max(len(node.shape) - len(place.shape), 0)
    if all(n == 1 for n in node.shape[:spare]):
        node = prim.reshape(node, node.shape[spare:])
    return promotion.broadcast_into(node, place.shape)


def _for_every_element(value: Any, place: Masked) -> Any:
    if isinstance(value, Subset):
        if value._matches(place.mask, place.after):
            return value._aligned(value)
    elif (spread := subsets.spread(value, len(place.mask.shape), place.after)) is not None:
        return spread
    raise ValueError(
        "A masked assignment takes one value for all the selected elements, whose number is known "
        "only at run time, or values read through the same mask.\nUse lt.where(mask, new, old)."
    )


def assign(x: Tensor, key: Any, value: Any) -> None:
    if x._scalar:
        raise TypeError("A scalar does not support item assignment.")
    place = parse(x.shape, key)
    new = _fitted(value, x, place)
    # `t[i] += v` has written through its view already.
    is_done = isinstance(place, Window) and new is place.read(x._node)
    x._write(x._node if is_done else place.write(x._node, new))


class At:
    """`t.at[key]`, whose methods give a new tensor. Where an index repeats, every value counts."""

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def _written(self, values: Any, fold: str | None) -> Tensor:
        x, place = self._x, parse(self._x.shape, self._key)
        elements = values._values if isinstance(values, Subset) else values
        dtype = promotion.common_dtype(Tensor(x._node), as_operand(elements))
        if fold and not np.can_cast(dtype, x.dtype, "same_kind"):
            raise TypeError(f"Cannot cast the {dtype} result of {fold} to the tensor's {x.dtype}.")
        if fold in ("minimum", "maximum") and x.dtype.kind == "c":
            raise TypeError(f"Complex values have no {fold}.")
        return Tensor(place.write(x._node, _fitted(values, x, place), fold), is_array=True)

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
        x: Any = values if isinstance(values, Subset) else as_tensor(values)
        elements = x._values if isinstance(x, Subset) else as_operand(x)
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
