"""Reading and writing through `t[key]`."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Node, Shape
from codegen.graph.primitives import elementwise as op
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_operand, as_tensor, convert
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View


@dataclass(frozen=True)
class _Window:
    """A basic index: for each axis, a range or a run-time position."""

    spans: tuple[range | Node, ...]
    shape: Shape  # of the result, without the indexed axes and with the new ones
    is_element: bool  # NumPy gives a scalar, not a view

    @property
    def ranges(self) -> list[range]:
        return [span if isinstance(span, range) else range(1) for span in self.spans]

    def read(self, x: Node) -> Node:
        if any(isinstance(span, Node) for span in self.spans):
            zero = prim.constant(0, INDEX)
            starts = [span if isinstance(span, Node) else zero for span in self.spans]
            kept = [n if start is zero else 1 for start, n in zip(starts, x.shape, strict=True)]
            x = prim.dynamic_slice(x, starts, tuple(kept))
        starts_, steps = [r.start for r in self.ranges], [r.step for r in self.ranges]
        window = prim.strided_slice(x, starts_, steps, tuple(map(len, self.ranges)))
        return prim.reshape(window, self.shape)

    def write(self, x: Node, value: Node) -> Node:
        value = prim.reshape(value, tuple(map(len, self.ranges)))
        starts = []
        for axis, span in enumerate(self.spans):
            if isinstance(span, range) and span.step < 0:
                span, value = span[::-1], prim.slice_axis(value, axis, slice(None, None, -1))
            starts.append(span if isinstance(span, Node) else prim.constant(span.start, INDEX))
        return prim.update(x, value, starts, [abs(span.step) for span in self.ranges])

    def keeps_contiguity(self, shape: Shape) -> bool:
        pairs = list(zip(self.ranges, shape, strict=True))
        first = next((k for k, span in enumerate(self.ranges) if len(span) != 1), len(pairs))
        is_run = all(span.step == 1 for span, _ in pairs[first : first + 1])
        return is_run and all(span == range(n) for span, n in pairs[first + 1 :])


def _require_integer(item: Any) -> None:
    kind = as_tensor(item).dtype.kind if promotion.is_array_like(item) else "O"
    if kind not in "biu":
        raise IndexError("Only integers, slices, `...` and None are valid indices.")
    if kind == "b" or as_tensor(item).shape:
        raise NotImplementedError(
            "Indexing with an array or a mask is not supported, except for `t[mask] = scalar`.\n"
            "Use slices, or lt.where for a mask."
        )


def _position(item: Any, axis: int, length: int) -> range | Node:
    item = as_operand(item) if isinstance(item, Tensor) else item
    if isinstance(item, Tensor) and not item.shape and item.dtype.kind in "iu":
        message = f"An index is out of bounds for axis {axis} with size {length}."
        if not length:
            raise IndexError(message)
        low = -length if item.dtype.kind == "i" else 0
        index = prim.cast(item._node, INDEX)
        index = promotion.checked(
            index, promotion.within(index, low, length - 1), IndexError, message
        )
        is_negative = op("less", index, prim.constant(0, INDEX))
        return op("where", is_negative, op("add", index, prim.constant(length, INDEX)), index)
    if type(item) is not int:
        _require_integer(item)
    position = operator.index(item)
    if not -length <= position < length:
        raise IndexError(f"Index {position} is out of bounds for axis {axis} with size {length}.")
    return range(position % length, position % length + 1)


def _window(shape: Shape, key: Any) -> _Window:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [k for k, item in enumerate(items) if item is ...]
    indexed = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis.")
    if indexed > len(shape):
        raise IndexError(f"Too many indices: {indexed} for an array of shape {shape}.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - indexed)
    spans: list[range | Node] = []
    sizes = []
    for item in items:
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            spans.append(span := range(shape[len(spans)])[item] or range(0))
            sizes.append(len(span))
        else:
            spans.append(_position(item, len(spans), shape[len(spans)]))
    return _Window(tuple(spans), tuple(sizes), is_element=not sizes and not ellipses)


def get(x: Tensor, key: Any) -> Tensor:
    window = _window(x.shape, key)
    if window.is_element:
        return Tensor(window.read(x._node))
    return x._viewed(View(window.read, window.write, window.keeps_contiguity(x.shape)))


def _fitted(value: Any, x: Tensor, shape: Shape) -> Node:
    node = convert(as_operand(value), x.dtype)
    spare = max(len(node.shape) - len(shape), 0)
    if all(n == 1 for n in node.shape[:spare]):
        node = prim.reshape(node, node.shape[spare:])
    return promotion.broadcast_into(node, shape)


def assign(x: Tensor, key: Any, value: Any) -> None:
    if x._scalar:
        raise TypeError("A scalar does not support item assignment.")
    if isinstance(key, Tensor | np.ndarray) and key.dtype.kind == "b":
        _assign_masked(x, as_node(key), value)
        return
    window = _window(x.shape, key)
    new = _fitted(value, x, window.shape)
    # `t[i] += v` has written through its view already.
    x._write(x._node if new is window.read(x._node) else window.write(x._node, new))


def _assign_masked(x: Tensor, mask: Node, value: Any) -> None:
    rank = len(mask.shape)
    if mask.shape != x.shape[:rank]:
        raise IndexError(
            f"A mask of shape {mask.shape} does not match an array of shape {x.shape}."
        )
    try:
        new = _fitted(value, x, (1,) * rank + x.shape[rank:])
    except ValueError:
        raise ValueError(
            "A masked assignment takes one value for all the selected elements, whose number is "
            "known only at run time.\nUse lt.where(mask, new, old)."
        ) from None
    mask = prim.reshape(mask, mask.shape + (1,) * (x.ndim - rank))
    x._write(op("where", *promotion.broadcast_together([mask, new, x._node])))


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
