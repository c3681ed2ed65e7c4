"""What the free variables of a graph stand for."""

import weakref
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, Type
from lazytensor._language import arrays, views
from lazytensor._language.arrays import Place


@dataclass(eq=False)
class Named(views.Unseen):
    """A placeholder, bound by `lt.function`."""

    name: str


@dataclass(eq=False)
class Data:
    """A dense array that a graph reads each time it runs."""

    array: Any
    is_snapshot: bool = False  # nothing can change it, so its copies elsewhere stay right
    copies: dict[Place | None, Any] = field(default_factory=dict)

    def at(self, place: Place | None) -> Any:
        if not self.is_snapshot:
            return arrays.moved(self.array, place)
        if place not in self.copies:
            self.copies[place] = arrays.moved(self.array, place)
        return self.copies[place]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"copies": {}}

    @property
    def node(self) -> Node:
        return prim.placeholder(Type(self.array.shape, self.array.dtype), self)


_computed: weakref.WeakSet[Node] = weakref.WeakSet()


def is_cut(node: Node) -> bool:
    """Whether a tensor of this value has been computed, and so parted from its graph."""
    return node in _computed or (isinstance(node, ops.Input) and isinstance(node.source, Computed))


class Computed(Data):
    """The value of a tensor, which takes the place of the graph that led to it."""

    def __init__(self, array: Any, replaced: Node) -> None:
        super().__init__(array, is_snapshot=True)
        _computed.add(replaced)


class State(Data):
    """The contents of an `lt.shared`, which are None once freed."""

    def at(self, place: Place | None) -> Any:
        if self.array is None:
            raise ValueError("This shared value has been freed.\nGive it new data with `.set`.")
        return super().at(place)


# One snapshot serves `A` and `A.T`, so that the compiler sees one matrix. They are found by
# content, not by address, since all ranks of a job must trace the same graph.
_snapshots: weakref.WeakValueDictionary[Any, Data] = weakref.WeakValueDictionary()


def data_node(value: Any, *, borrow: bool = False) -> Node:
    """A node for the array `value` as it is now or, if borrowed, as it is when the graph runs."""
    array, transposed = arrays.dense(value)
    if borrow:
        return arrays.oriented(Data(array).node, transposed)
    if not isinstance(array, np.ndarray):
        return Data(array.copy(), is_snapshot=True).node
    if array.size == 1:
        return prim.reshape(prim.constant(array.reshape(()), array.dtype), array.shape)
    key = zlib.crc32(array.data), array.shape, array.dtype
    data = _snapshots.get(key)
    if data is None or not np.array_equal(_bits(data.array), _bits(array)):
        data = _snapshots[key] = Data(array.copy(), is_snapshot=True)
    node = data.node
    if not transposed and views.is_permuted(value):
        views.permuted.add(node)
    return arrays.oriented(node, transposed)


def _bits(array: Any) -> Any:
    return array.reshape(-1).view(f"u{min(array.itemsize, 8)}")
