"""Weighted means, covariances and histograms."""

import math
import operator
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import INDEX
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.elementwise import clip, from_parts, isfinite, sqrt, where
from lazytensor._ops.grids import linspace
from lazytensor._ops.joining import concat, diff
from lazytensor._ops.matrices import diagonal
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.shapes import broadcast_to, moveaxis, squeeze
from lazytensor._ops.sorting import searchsorted
from lazytensor._ops.splitting import atleast_2d
from lazytensor._ops.taking import as_indices


def _required(
    value: Tensor, ok: Tensor, message: str, kind: type[Exception] = ValueError
) -> Tensor:
    return Tensor(promotion.checked(value._node, ok._node, kind, message))


@public_with_out
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The maximum less the minimum."""
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@public
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The weighted mean over `axis`, and if `returned` also the sum of the weights."""
    x = Tensor(as_node(a))
    if weights is None:
        mean = reductions.mean(x, axis, keepdims=keepdims)
        total = Tensor(prim.constant(x.size / max(mean.size, 1), mean.dtype))
    else:
        w, axes = Tensor(as_node(weights)), as_axes(axis, x.ndim)
        if w.shape != x.shape:
            message = f"Weights of shape {w.shape} do not fit the axis {axis} of shape {x.shape}."
            if axis is None or w.shape != tuple(x.shape[k] for k in axes):
                raise (TypeError if axis is None else ValueError)(message)
            w = moveaxis(w.reshape(*w.shape, *[1] * (x.ndim - w.ndim)), range(w.ndim), axes)
        w = w.astype(np.result_type(x.dtype, w.dtype, *["f8"] * (x.dtype.kind in "biu")))
        total = reductions.sum(w, axis, keepdims=keepdims)
        total = _required(total, total != 0, "The weights sum to zero.", ZeroDivisionError)
        mean = reductions.sum(x * w, axis, keepdims=keepdims) / total
    return (mean, broadcast_to(total, mean.shape).copy()) if returned else mean


def _observation_weights(weights: Any, count: int) -> Tensor:
    w = Tensor(as_node(weights)).astype(np.float64)
    if w.shape != (count,):
        raise RuntimeError(f"{count} observations need as many weights, not the shape {w.shape}.")
    return _required(w, ~(w < 0), "Weights cannot be negative.")


@public
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the rows of `m` and `y`, or of their columns."""
    given = [Tensor(as_node(each)) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError("cov takes vectors and matrices.")
    x = concat([atleast_2d(each if rowvar else each.T) for each in given])
    x = x.astype(np.result_type(x.dtype, np.float64) if dtype is None else dtype)
    count, ddof = x.shape[1], int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - reductions.mean(x, 1, keepdims=True)
        freedom: Any = max(count - ddof, 0)
    else:
        f, a = (1 if w is None else _observation_weights(w, count) for w in (fweights, aweights))
        w = Tensor(as_node(f * a))
        w = _required(w, Tensor(as_node(f % 1 == 0)), "fweights must be whole.", TypeError)
        centred = x - average(x, 1, w, keepdims=True).astype(x.dtype)
        weighted, freedom = centred * w, clip(w.sum() - ddof * (w * a).sum() / w.sum(), 0)
    return squeeze(centred @ weighted.T.conj() / freedom).copy()


@public
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """Pearson's correlation coefficients, arranged as by `lt.cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = sqrt(diagonal(c).real)
    c = c / spread[:, None] / spread
    if c.dtype.kind == "c":
        return from_parts(clip(c.real, -1, 1), clip(c.imag, -1, 1))
    return clip(c, -1, 1)


def _totals(bins: Tensor, count: int, weights: Any) -> Tensor:
    """The weight in each bin. What falls outside is dropped."""
    amounts = prim.full(bins.shape, 1, INDEX) if weights is None else as_node(weights)
    if amounts.shape != bins.shape:
        raise ValueError(f"Weights of shape {amounts.shape} do not match the data's {bins.shape}.")
    empty = prim.full((count,), 0, amounts.dtype)
    return Tensor(prim.scatter(empty, [0], [bins._node], amounts, "add"))


@public
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each integer occurs. If `x` is computed at run time, `minlength` is the length."""
    index, (length,) = as_indices(x), promotion.as_shape(minlength)
    if index.ndim != 1:
        raise ValueError(f"bincount needs a vector, not the shape {index.shape}.")
    if index.size and not (length and isinstance(index, Tensor)):
        largest = promotion.known(index, "bincount", "Give that length as `minlength`.").max()
        length = max(length, int(largest) + 1)
    bins = Tensor(as_node(index)).astype(INDEX)
    message = f"bincount got a value outside [0, {length}).\n`minlength` must exceed them all."
    bins = _required(bins, (bins >= 0) & (bins < length), message)
    if weights is not None:
        weights = Tensor(as_node(weights)).astype(np.float64, casting="safe")
    return _totals(bins, length, weights)


def _edges(x: Tensor, bins: Any, limits: Any) -> Tensor:
    if isinstance(bins, str):
        raise TypeError(
            f"The bins {bins!r} give a shape that depends on the data.\nGive a number or the edges."
        )
    if promotion.is_sequence(bins):
        edges = Tensor(as_node(bins))
        if edges.ndim != 1:
            raise ValueError(f"The bins' edges must be a vector, not of shape {edges.shape}.")
        return _required(edges, ~(edges[:-1] > edges[1:]), "The bins' edges must ascend.")
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"A histogram needs one or more bins, not {count}.")
    if limits is None:
        limits = (x.min(), x.max()) if x.size else (0, 1)
    low, high = map(promotion.as_tensor, limits)
    dtype = promotion.common_dtype(x, low, high, 1.0)
    margin = Tensor(prim.cast((low == high)._node, np.dtype(np.float64)), weak=True) / 2
    edges = linspace(low - margin, high + margin, count + 1, dtype=dtype)
    is_valid = isfinite(low) & isfinite(high) & (low <= high)
    return _required(edges, is_valid, "A histogram's range must be finite, and ascend.")


def _even_bin(x: Tensor, edges: Tensor) -> Tensor:
    """By division, which rounding may leave one bin off. It is -1 outside the edges."""
    last, is_inside = edges.size - 2, (x >= edges[0]) & (x <= edges[-1])
    share = where(is_inside, x - edges[0], 0) / (edges[-1] - edges[0])
    k = clip((share * (last + 1)).astype(INDEX), 0, last)
    low, high = (Tensor(prim.gather(edges._node, [0], [j._node])) for j in (k, k + 1))
    return where(is_inside, k - (x < low) + ((x >= high) & (k < last)), -1)


@public
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """The count in each bin, and the edges. The last bin includes its upper edge."""
    x = Tensor(as_node(a))
    x = x.astype(np.uint8) if x.dtype == bool else x
    edges = _edges(x, bins, range)
    count = edges.size - 1
    if promotion.is_sequence(bins):
        found = where(x == edges[-1], count, searchsorted(edges, x, "right")) - 1
    else:
        found = _even_bin(x, edges)
    totals = _totals(found, count, weights)
    return totals / diff(edges).astype(np.float64) / totals.sum() if density else totals, edges


@public
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """The edges that `lt.histogram` uses."""
    x = Tensor(as_node(a))
    if weights is not None and (shape := as_node(weights).shape) != x.shape:
        raise ValueError(f"Weights of shape {shape} do not match the data's {x.shape}.")
    return _edges(x.astype(np.uint8) if x.dtype == bool else x, bins, range)


@public
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, list[Tensor]]:
    """The count in each cell, and each axis's edges. `sample` has a point in each row, or is a
    list of coordinate vectors."""
    points = Tensor(as_node(sample))
    columns = points.T if getattr(sample, "ndim", 0) == 2 else atleast_2d(points)
    if columns.ndim != 2:
        raise ValueError(f"histogramdd needs a matrix of points, not the shape {points.shape}.")
    rank = len(columns)
    bins = bins if promotion.is_sequence(bins) else [bins] * rank
    ranges = [None] * rank if range is None else range
    if len(bins) != rank or len(ranges) != rank:
        raise ValueError(f"Points with {rank} coordinates need as many bins and ranges.")
    edges: list[Tensor] = []
    cell: Any = 0
    is_inside: Any = True
    for x, own, limits in zip(columns, bins, ranges, strict=True):
        # Unlike in `histogram`, a given range alone decides the dtype of the edges.
        edges.append(line := _edges(x if limits is None else promotion.as_tensor(1.0), own, limits))
        count = line.size - 1
        k = where(x == line[-1], count, searchsorted(line, x, "right")) - 1
        cell, is_inside = cell * count + k, is_inside & (k >= 0) & (k < count)
    if weights is not None:
        weights = Tensor(as_node(weights)).astype(np.float64, casting="safe")
    shape = promotion.as_shape([line.size - 1 for line in edges])
    totals = _totals(where(is_inside, cell, -1), math.prod(shape), weights)
    result = totals.reshape(shape).astype(np.float64)
    if density:
        for axis, line in enumerate(edges):
            result = result / diff(line).reshape(-1, *[1] * (rank - 1 - axis))
        result = result / totals.sum()
    return result, edges


@public
def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The count in each cell, with `x` along the first axis, and the edges of both axes."""
    is_shared = promotion.is_sequence(bins) and len(bins) > 2
    counts, edges = histogramdd(
        [x, y], [bins, bins] if is_shared else bins, range, density, weights
    )
    return counts, edges[0], edges[1]
