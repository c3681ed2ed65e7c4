"""Evenly spaced points, and grids of them."""

from typing import Any

import numpy as np

from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_operand, as_shape, as_tensor
from lazytensor._language.tensor import Tensor, check_device
from lazytensor._ops.creation import arange, asarray
from lazytensor._ops.elementwise import astype, log10, power, sign, where
from lazytensor._ops.shapes import broadcast_arrays, moveaxis, reshape


@public
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values, whose ends may be run-time values. `retstep` adds their gap."""
    check_device(device)
    (num,) = as_shape(num)
    working = promotion.common_dtype(as_operand(start), as_operand(stop), 1.0)
    first, last = asarray(start, working), asarray(stop, working)
    gaps = num - bool(endpoint)
    step = (last - first) / max(gaps, 1)
    counter = arange(num).reshape(num, *[1] * step.ndim)
    values = astype(counter, working) * step + first
    if endpoint and num > 1:
        values = where(counter == num - 1, last, values)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        values = values // 1
    values = astype(moveaxis(values, 0, axis), working if dtype is None else dtype)
    return (values, step if gaps > 0 else np.nan) if retstep else values


@public
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base` to evenly spaced powers."""
    if as_tensor(base).ndim:
        start, stop, base = broadcast_arrays(start, stop, base)
    values = moveaxis(power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return astype(values, values.dtype if dtype is None else dtype)


@public
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`num` values in geometric progression."""
    working = np.result_type(as_tensor(start).dtype, as_tensor(stop).dtype, np.dtype(dtype))
    first, last = asarray(start, working), asarray(stop, working)
    has_no_zero = ((first != 0) & (last != 0))._node
    message = "A geometric sequence cannot include zero."
    first = Tensor(promotion.checked(first._node, has_no_zero, ValueError, message))
    direction = sign(first)
    values = direction * logspace(log10(first / direction), log10(last / direction), num, endpoint)
    counter = arange(num).reshape(num, *[1] * (values.ndim - 1))
    values = where(counter == 0, first, where((counter == num - 1) & endpoint, last, values))
    return astype(moveaxis(values, 0, axis), working if dtype is None else dtype)


@public
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """Coordinate arrays from coordinate vectors. `sparse` ones are left to broadcast."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is {indexing!r}, but must be 'xy' or 'ij'.")
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    shapes = [[-1 if k == axis else 1 for k in range(len(xi))] for axis in axes]
    lines = tuple(map(reshape, xi, shapes))
    return tuple(x.copy() if copy else x for x in (lines if sparse else broadcast_arrays(*lines)))


@public
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's position along each axis, stacked unless `sparse`."""
    lines = [arange(n, dtype=dtype) for n in as_shape(dimensions)]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids, dtype)


@public
def ix_(*args: Any) -> tuple[Tensor, ...]:
    """Index arrays that select every combination of the given positions."""
    cure = "Give the positions as integers."
    lines = [as_tensor(arg) for arg in args]
    if any(x.ndim != 1 for x in lines):
        raise ValueError("ix_ takes vectors.")
    chosen = [promotion.known(x, "ix_", cure).nonzero()[0] if x.dtype == bool else x for x in lines]
    return meshgrid(*chosen, copy=False, sparse=True, indexing="ij")
