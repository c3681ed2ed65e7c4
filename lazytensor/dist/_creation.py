"""The ways to make a `DistributedArray`. What is wrong on one rank is raised on all."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from codegen.graph.node import Type
from codegen.graph.sharding.layout import resized
from codegen.graph.sharding.links import as_bytes
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.split import Split
from lazytensor.dist import _job
from lazytensor.dist._array import DistributedArray, layout_of
from lazytensor.dist._group import Group, odd_one_out


def _checked(data: Any) -> Any:
    if isinstance(data, Split):
        raise TypeError("This array is distributed already.\nUse its .redistribute or .local.")
    if not promotion.is_array_like(data):
        raise TypeError(f"Expected an array, not a {type(data).__name__}.")
    return arrays.dense(data)[0] if arrays.place_of(data) else arrays.host_array(data)


def _require_equal(descriptions: Sequence[str], what: str, cure: str) -> None:
    if pair := odd_one_out(descriptions):
        odd, usual = (f"rank {k} has {descriptions[k]}" for k in pair)
        raise _job.shared(
            ValueError(f"The ranks' {what} do not agree: {odd}, but {usual}.\n{cure}")
        )


@public
def from_local(block: Any, axis: int = 0, comm: Any = None) -> DistributedArray:
    """The ranks' blocks, joined along `axis` in the order of their ranks.

    A block may be empty or on a GPU. It is not copied if it is C-contiguous and writable.
    """
    group = Group.of(comm)

    def describe() -> tuple[int, str]:
        nonlocal block, axis
        block = _checked(block)
        place = arrays.place_of(block)
        block = block if place else np.require(block, requirements=("C", "A", "W"))
        axis = layout_of(block.shape, axis, None, 1).axis
        shape = ", ".join("*" if k == axis else str(n) for k, n in enumerate(block.shape))
        return block.shape[axis], f"{block.dtype}[{shape}]" + " on a device" * bool(place)

    sizes, kinds = zip(*group.each("calls from_local", describe), strict=True)
    _require_equal(kinds, "blocks", "They may differ only in their length along `axis`.")
    whole = resized(Type(block.shape, block.dtype), axis, sum(sizes))
    joined = DistributedArray(block, group, layout_of(whole.shape, axis, sizes, group.size))
    joined._is_exposed = True
    return joined


@public
def scatter(
    array: Any, axis: int = 0, comm: Any = None, *, sizes: Sequence[int] | None = None
) -> DistributedArray:
    """Splits rank 0's `array` along `axis`, evenly or into blocks of these `sizes`.

    Only rank 0's arguments count, so the others may pass None. The blocks of a device array go to
    each rank's own device.
    """
    group = Group.of(comm)

    def plan() -> Any:
        nonlocal array
        if group.rank:
            return None
        array = _checked(array)
        place, array = arrays.place_of(array), arrays.moved(array, None)
        layout = layout_of(array.shape, axis, sizes, group.size)
        return Type(array.shape, array.dtype), layout, place and place[0]

    whole, layout, backend = group.each("calls scatter", plan)[0]
    with group.committed:
        group.agree("calls scatter")
        result = DistributedArray(np.empty(*layout.block(whole, group.rank)), group, layout)
        link = group.link(None)
        if group.rank:
            link.exchange([], [(0, as_bytes(result._local))])
        else:
            result._local[...] = array[result.local_slice]
            for rank in range(1, group.size):  # in turn, so that at most one block is copied
                link.exchange([(rank, as_bytes(array[result._slice(rank)]))], [])
        on_device: DistributedArray = arrays.moved(
            result, backend and arrays.current_place(backend)
        )
        return on_device


@public
def load(
    path: str | os.PathLike[str],
    axis: int = 0,
    comm: Any = None,
    *,
    sizes: Sequence[int] | None = None,
) -> DistributedArray:
    """The array in a .npy file, split as by `scatter`. Each rank reads only its own block."""
    group = Group.of(comm)
    loaded: list[DistributedArray] = []

    def read() -> str:
        try:
            stored = np.lib.format.open_memmap(os.fspath(path), "r")
        except ValueError as error:
            raise ValueError(
                f"{os.fspath(path)!r} is not a whole .npy file of numbers: {error}\n"
                "Write it with np.save."
            ) from None
        whole = Type(stored.shape, arrays.check_dtype(stored.dtype))
        layout = layout_of(whole.shape, axis, sizes, group.size)
        loaded.append(
            x := DistributedArray(np.empty(*layout.block(whole, group.rank)), group, layout)
        )
        x._local[...] = stored[x.local_slice]
        return x._description

    cure = "All ranks must read the same file, with the same `axis` and `sizes`."
    _require_equal(group.each("calls load", read), "arrays", cure)
    return loaded[0]
