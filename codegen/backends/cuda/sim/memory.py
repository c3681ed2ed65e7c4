"""Simulated device memory: poisoned allocations that each touch an inaccessible page."""

import ctypes
import functools
import mmap
import weakref

import numpy as np

from codegen.alignment import round_up
from codegen.backends.device import ALIGNMENT

POISON = 0xFF  # NaN as a float, -1 as an integer
_GUARD = 16 * mmap.PAGESIZE
_library = functools.cache(ctypes.CDLL)


class Allocation:
    """Its end touches a guard page, as nearly as alignment allows, or else its start does."""

    def __init__(self, size: int, *, guard_start: bool) -> None:
        usable = round_up(size, mmap.PAGESIZE)
        mapping = mmap.mmap(-1, usable + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
        whole = np.frombuffer(mapping, np.uint8)
        for offset in 0, _GUARD + usable:
            _protect(whole.ctypes.data + offset)
        pages = whole[_GUARD : _GUARD + usable]
        pages.fill(POISON)
        start = 0 if guard_start else usable - round_up(size, ALIGNMENT)
        self.bytes = pages[start : start + size]
        self.address = whole.ctypes.data + _GUARD + start if size else 0  # null, as in CuPy
        self._slack = pages[start + size :][:ALIGNMENT].data
        self._clean_slack = bytes(self._slack)

    def take_overrun(self) -> bool:
        """Whether the few bytes between the end and the guard were written since the last call."""
        if self._slack == self._clean_slack:
            return False
        self._slack[:] = self._clean_slack
        return True


class Memory:
    """The allocations that are still referenced."""

    def __init__(self) -> None:
        self._live: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()

    @property
    def used(self) -> int:
        return sum(allocation.bytes.size for allocation in self._live.values())

    def allocate(self, size: int, *, guard_start: bool) -> Allocation:
        allocation = Allocation(size, guard_start=guard_start)
        self._live[allocation.address] = allocation
        return allocation

    def find(self, address: int, size: int = 0) -> Allocation | None:
        """The allocation that holds all `size` bytes at `address`."""
        exact = self._live.get(address)
        for allocation in self._live.values() if exact is None else [exact]:
            if 0 <= address - allocation.address <= allocation.bytes.size - size:
                return allocation
        return None


def _protect(address: int) -> None:
    if _library(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(_GUARD), 0):
        raise MemoryError("The simulator has reached the system's limit on memory mappings.")
