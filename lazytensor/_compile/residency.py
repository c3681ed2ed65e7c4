"""Data that stays on a device between calls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends import registry
from codegen.graph.node import Node, Type
from codegen.options import named_backend
from lazytensor._compile.evaluate import evaluate
from lazytensor._language import arrays, nests, scope
from lazytensor._language.arrays import Place
from lazytensor._language.errors import public
from lazytensor._language.sources import State
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor


def _dense(data: Any) -> Any:
    if isinstance(data, Tensor):
        return evaluate(data)
    if isinstance(data, Split) or arrays.place_of(data):
        return arrays.dense(data)[0]
    return arrays.row_major(arrays.host_array(data))


def check_shareable(array: Any) -> None:
    if isinstance(array, Split):
        raise TypeError(
            "A shared value cannot hold a distributed array.\n"
            "Pass the array to the function, and return its next value."
        )


def _private_copy(array: Any, place: Place | None) -> Any:
    check_shareable(array)
    return array.copy() if arrays.place_of(array) == place else arrays.moved(array, place)


def conformed(data: Any, type: Type, what: str) -> Any:
    """`data` as an array of `type`. Only Python's own numbers may lose precision on the way."""
    is_python = not arrays.is_array(data)
    if is_python and not isinstance(data, int | float | complex | list | tuple | range):
        raise TypeError(f"{what} must be an array of {type}, not a {data.__class__.__name__}.")
    is_elsewhere = isinstance(data, Split) or arrays.place_of(data) is not None
    array = _dense(data) if is_elsewhere or isinstance(data, Tensor) else arrays.host_array(data)
    if array.shape != type.shape:
        raise ValueError(f"{what} must have shape {type.shape}, not {array.shape}.")
    if array.dtype == type.dtype:
        return array
    if is_python and np.result_type(array.dtype.type(0).item(), type.dtype) == type.dtype:
        return np.asarray(data, type.dtype)
    if is_elsewhere or not np.can_cast(array.dtype, type.dtype):
        raise TypeError(
            f"{what} must have dtype {type.dtype}, not {array.dtype}.\n"
            f"Convert it with .astype('{type.dtype}')."
        )
    return array.astype(type.dtype)


class Shared(Tensor):
    """A tensor whose value lasts between calls, and which `lt.function` can update."""

    __slots__ = ("_place", "_state")

    def __init__(self, array: Any, place: Place | None) -> None:
        self._place, self._state = place, State(_private_copy(array, place))
        super().__init__(self._state.node, is_array=True)

    @public
    def get(self) -> NDArray[Any]:
        """A copy of the value on the host."""
        value: NDArray[Any] = _private_copy(self._state.at(self._place), None)
        return value

    @public
    def set(self, data: Any) -> None:
        """Replaces the value with a copy of `data`, of the same shape and dtype."""
        array = _dense(conformed(data, self._value.type, "A shared value's new data"))
        self._state.array = _private_copy(array, self._place)

    def free(self) -> None:
        """Releases the memory. Until `set` is called, using the value is an error."""
        self._state.array = None

    def _rebind(self, value: Node) -> None:
        raise ValueError(
            "A shared value cannot be assigned to.\n"
            "Use lt.function(..., updates={x: new}) or x.set(data), or write to x.copy()."
        )


@public
def shared(data: Any, backend: str | None = None) -> Shared:
    """State for `lt.function`: a copy of `data`, kept where it is or on the named back end."""
    if backend is not None:
        registry.check_name(backend)
    array = _dense(data)
    place = arrays.place_of(array)
    if backend is not None and (place is None or place[0] != backend):
        place = arrays.current_place(backend) if backend in registry.DEVICE_BACKENDS else None
    return Shared(array, place)


@public
def to_device(nest: Any, backend: str | None = None) -> Any:
    """`nest` with its arrays on the GPU. Python numbers stay as they are.

    `backend` may name the simulator instead, as may `LAZYTENSOR_BACKEND`.
    """
    if backend is None:
        backend = "cuda-sim" if named_backend() == "cuda-sim" else "cuda"
    if backend not in registry.DEVICE_BACKENDS:
        raise ValueError(f"backend is {backend!r}, but only 'cuda' and 'cuda-sim' have a device.")
    target = arrays.current_place(backend)

    def upload(leaf: Any) -> Any:
        if not arrays.is_array(leaf):
            return leaf
        array = _dense(leaf)
        place = arrays.place_of(array)
        return array if place and place[0] == backend else arrays.moved(array, target)

    return nests.map_leaves(upload, nest)


@public
def to_host(nest: Any) -> Any:
    """`nest` with its device arrays and tensors as NumPy arrays. Blocks stay on their ranks."""

    def download(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and not scope.current():
            leaf = evaluate(leaf)
        if isinstance(leaf, Split):
            return arrays.moved(leaf, None)
        is_elsewhere = isinstance(leaf, Tensor) or arrays.place_of(leaf)
        return arrays.host_array(leaf) if is_elsewhere else leaf

    return nests.map_leaves(download, nest)
