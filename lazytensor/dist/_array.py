"""`DistributedArray`, and the ways to make one."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

import numpy as np

from codegen.graph.sharding.layout import Layout
from lazytensor._language import arrays
from lazytensor._language.split import Distribution, Split
from lazytensor.dist._group import Group


class DistributedArray(Split):
    def __init__(self, local: Any, group: Group, layout: Layout) -> None:
        self.local, self._group, self._distribution = local, group, Distribution(group, layout)
        axis, self.dtype = layout.axis, local.dtype
        self.shape = (*local.shape[:axis], layout.length, *local.shape[axis + 1 :])

    def _with(self, local: Any) -> DistributedArray:
        return DistributedArray(local, self._group, self._distribution.layout)

    def gather(self) -> Any:
        blocks = self._group.comm.allgather(arrays.host_array(self.local))
        return np.concatenate(blocks, self._distribution.layout.axis)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("A DistributedArray is on no one rank.\nUse .gather() or .local.")


def from_local(block: Any, axis: int = 0, comm: Any = None) -> DistributedArray:
    group, block = Group.of(comm), np.ascontiguousarray(block)
    bounds = itertools.accumulate(group.comm.allgather(block.shape[axis]), initial=0)
    return DistributedArray(block, group, Layout(axis, tuple(bounds)))


def scatter(array: Any, axis: int = 0, comm: Any = None) -> DistributedArray:
    group = Group.of(comm)
    blocks = None if group.rank else np.array_split(array, group.size, axis)
    return from_local(group.comm.scatter(blocks), axis, comm)
