"""Memory for results and arenas. Large blocks are used again once nothing refers to them, because
first touching a page costs as much as a pass over it.
"""

import ctypes
import functools
import platform
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.alignment import PAGE
from codegen.graph.node import Type

RECYCLED_BYTES = 1 << 17  # the C library already reuses smaller blocks
KEPT_BYTES = 1 << 29  # of unused blocks, in the whole process
KEPT_BLOCKS = 32

# Oldest first. A deque's operations are atomic, and a lock could not be taken in `__del__`.
_unused: deque[NDArray[np.uint8]] = deque(maxlen=KEPT_BLOCKS)


_word_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


def _read_data_field(array: NDArray[Any]) -> int:
    # The pointer follows the object's header; NumPy's own PyArray_DATA is compiled on that promise.
    return _word_at(id(array) + _HEADER_BYTES).value


# `array.ctypes.data` takes a microsecond, which is much of a small call.
address: Callable[[NDArray[Any]], int] = (
    _read_data_field if platform.python_implementation() == "CPython" else lambda a: a.ctypes.data
)


def _interface(start: int, type: Type) -> dict[str, object]:
    return {"shape": type.shape, "typestr": type.dtype.str, "data": (start, False)}


def view(start: int, type: Type) -> NDArray[Any]:
    """An array over memory that someone else keeps alive."""
    owner = SimpleNamespace(__array_interface__=_interface(start, type))
    return np.asarray(owner) if type.size else np.empty(*type)


class _Lease:
    """The base of every array over a block, so its end says that the block is free."""

    def __init__(self, block: NDArray[np.uint8], start: int, type: Type) -> None:
        self._block, self._unused = block, _unused
        self.__array_interface__ = _interface(address(block) + start, type)

    def __del__(self) -> None:
        unused = self._unused  # the module's names may be gone at exit
        unused.append(self._block)
        while sum(block.size for block in unused.copy()) > KEPT_BYTES:
            if _pop_oldest(unused) is None:
                break


def _pop_oldest(unused: deque[NDArray[np.uint8]]) -> NDArray[np.uint8] | None:
    try:
        return unused.popleft()
    except IndexError:  # another thread took it
        return None


def _block(size: int) -> NDArray[np.uint8]:
    for _ in range(len(_unused)):
        if (block := _pop_oldest(_unused)) is not None:
            if block.size == size:
                return block
            _unused.append(block)
    try:
        return np.empty(size, np.uint8)
    except MemoryError:
        _unused.clear()
        return np.empty(size, np.uint8)


def allocator(type: Type, offset: int) -> Callable[[], NDArray[Any]]:
    """Makes arrays that, unless they are tiny, start `offset` bytes into a page."""
    size = type.nbytes + PAGE

    def placed() -> NDArray[Any]:
        block = np.empty(size, np.uint8)
        return np.ndarray(*type, block, (offset - address(block)) % PAGE)

    def recycled() -> NDArray[Any]:
        block = _block(size)
        return np.asarray(_Lease(block, (offset - address(block)) % PAGE, type))

    if type.nbytes < PAGE:
        return functools.partial(np.empty, *type)
    return placed if type.nbytes < RECYCLED_BYTES else recycled
