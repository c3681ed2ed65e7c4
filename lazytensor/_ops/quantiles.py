"""Medians and quantiles, read from the sorted array."""

import math
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Shape
from lazytensor._language import promotion
from lazytensor._language.promotion import as_axes, as_node, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.elementwise import ceil, floor, isnan, rint, where
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.sorting import sort
from lazytensor._ops.taking import gather_along

_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": rint}
_METHODS = "linear", "midpoint", *_ROUNDINGS


def _sorted_lines(a: Any, axis: Any, keepdims: bool) -> tuple[Tensor, Shape]:
    """A row for each result, and the results' shape. An empty row gets a NaN."""
    x = Tensor(as_node(a))
    axes = as_axes(axis, x.ndim)
    others = [k for k in range(x.ndim) if k not in axes]
    shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k in others)
    lines = x.transpose([*others, *axes])
    lines = lines.reshape(math.prod(shape), math.prod(x.shape[k] for k in axes))
    if not lines.shape[1]:
        return Tensor(prim.full((len(lines), 1), np.nan, np.result_type(x.dtype, 1.0))), shape
    return sort(lines), shape


def _last(lines: Tensor, skips_nan: bool) -> Tensor:
    """The position of the last value that counts in each row."""
    if skips_nan:
        return reductions.sum(~isnan(lines[:, 1:]), 1, keepdims=True)
    return Tensor(prim.full((1, 1), lines.shape[1] - 1, INDEX))


def _read(lines: Tensor, position: Tensor | int, skips_nan: bool) -> Tensor:
    if isinstance(position, int):  # so that the rest of a short row need not be put in order
        found = lines[:, position : position + 1]
    else:
        found = Tensor(gather_along(lines._node, position.astype(INDEX)._node, 1))
    return found if skips_nan else where(isnan(lines[:, -1:]), lines[:, -1:], found)


def _median(a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> Tensor:
    lines, shape = _sorted_lines(a, axis, keepdims)
    last = _last(lines, skips_nan)
    dtype = np.result_type(lines.dtype, 1.0)
    middle = (last, last + 1) if skips_nan else (lines.shape[1] - 1, lines.shape[1])
    low, high = (_read(lines, k // 2, skips_nan).astype(dtype) for k in middle)
    return Tensor(prim.reshape(where(last % 2, (low + high) / 2, low)._node, shape))


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Tensor:
    if method not in _METHODS:
        raise ValueError(f"The method {method!r} is not supported.\nUse {', '.join(_METHODS)}.")
    lines, shape = _sorted_lines(a, axis, keepdims)
    if lines.dtype.kind in "bc":
        raise TypeError(f"Quantiles need real numbers, not {lines.dtype}.")
    given = as_tensor(q)
    shares = given.astype(np.result_type(given.dtype, 1.0))._node
    dtype = np.result_type(lines.dtype, 1.0 if given._weak else shares.dtype)
    message = "Quantiles must be from 0 to 1, and percentiles from 0 to 100."
    shares = promotion.checked(shares, promotion.within(shares, 0, 1), ValueError, message)
    last = _last(lines, skips_nan)
    position = last.astype(shares.dtype) * Tensor(shares).reshape(1, -1)
    if shares.dtype != np.float64:  # in which `last` may have been rounded up
        position = where(position > last, last, position)
    if method in _ROUNDINGS or (method == "linear" and given.dtype.kind in "biu"):
        result = _read(lines, _ROUNDINGS.get(method, floor)(position), skips_nan)
    else:
        below = floor(position)
        # The next value even at a whole position, as the derivative in `q` needs it.
        above = (below + 1).clip(max=last)
        weight = position - below if method == "linear" else 0.5 * (position > below)
        weight = weight.astype(shares.dtype)
        low, high = (_read(lines, k, skips_nan).astype(dtype) for k in (below, above))
        rise, rest = ((high - low) * w.astype(dtype) for w in (weight, 1 - weight))
        result = where(weight < 0.5, low + rise, high - rest)
    return Tensor(prim.reshape(result.T._node, (*shares.shape, *shape)))


@public_with_out
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The median over `axis`; NaN if there is one."""
    return _median(a, axis, keepdims, skips_nan=False)


@public_with_out
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The median of what is not NaN."""
    return _median(a, axis, keepdims, skips_nan=True)


@public_with_out
def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The values below which the shares `q` lie. The axes of `q` come first."""
    return _quantile(a, q, axis, method, keepdims, skips_nan=False)


@public_with_out
def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`lt.quantile` of what is not NaN."""
    return _quantile(a, q, axis, method, keepdims, skips_nan=True)


@public_with_out
def percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`lt.quantile`, with `q` in percent."""
    return _quantile(a, as_tensor(q) / 100, axis, method, keepdims, skips_nan=False)


@public_with_out
def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`lt.percentile` of what is not NaN."""
    return _quantile(a, as_tensor(q) / 100, axis, method, keepdims, skips_nan=True)
