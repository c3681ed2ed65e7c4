"""Interpolation by B-splines, as in `scipy.ndimage`: Unser, Aldroubi and Eden (1993)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._scipy import Data, by_name
from lazytensor._scipy.filters import Output, along, in_double
from lazytensor._scipy.windows import extended
from lazytensor.linalg._matrices import provided

MARGIN = 12  # that SciPy adds for the modes which have no exact prefilter
# How the coefficients go on beyond the edge.
_BOUNDARIES = dict.fromkeys(("mirror", "constant", "wrap", "grid-constant"), "mirror")
_BOUNDARIES |= dict.fromkeys(("reflect", "grid-mirror", "nearest"), "reflect")
_BOUNDARIES |= {"grid-wrap": "grid-wrap"}


def _weights(t: Any, order: int) -> list[Any]:
    """The B-splines that reach a point `t` of the way through a cell, by de Boor's recurrence."""
    weights: list[Any] = [1.0]
    for n in range(1, order + 1):
        rising = [0.0, *((t + (n - 1 - k)) * w / n for k, w in enumerate(weights))]
        falling = [*((k + 1 - t) * w / n for k, w in enumerate(weights)), 0.0]
        weights = [a + b for a, b in zip(rising, falling, strict=True)]
    return weights


@functools.cache
def _prefilter(order: int) -> Any:
    """The inverse of the sampled spline. It decays so fast that it can be applied tap by tap,
    which unlike the usual recursion is parallel.
    """
    samples = np.array(_weights(0.5 * (1 - order % 2), order)[: order + 1 - order % 2])
    poles = np.array([z for z in np.roots(samples).real if abs(z) < 1])
    slopes = np.polyval(np.polyder(samples), poles)
    reach = math.ceil(math.log(2.0**-56) / math.log(abs(poles).max()))
    powers = abs(np.arange(-reach, reach + 1))[:, None] + len(samples) // 2 - 1
    return (poles**powers / slopes).sum(1)


def _coefficients(x: Tensor, order: int, axes: Sequence[int], mode: str) -> Tensor:
    if order not in range(6) or mode not in _BOUNDARIES:
        raise RuntimeError("The order must be from 0 to 5, and the mode one of ndimage's.")
    for axis in axes if order > 1 else ():
        if _BOUNDARIES[mode] == "reflect" and x.shape[axis] < 4 * order + 2:
            raise NotImplementedError("a line is so short that SciPy's reflection is inexact")
        x = along(x, _prefilter(order), axis, _BOUNDARIES[mode], 0)
    return x


def spline_filter1d(input: Data, order: int, axis: int, output: Data, mode: str) -> Tensor:
    x = lt.asarray(input)
    return Output(output, x).filled(_coefficients(x, order, [axis], mode).copy())


def spline_filter(input: Data, order: int, output: Data, mode: str) -> Tensor:
    x = lt.asarray(input)
    if order < 2 or Output(output, x).dtype.kind != "f":
        raise NotImplementedError("the order is below 2, or the output is not of floats")
    return Output(output, x).filled(_coefficients(x, order, range(x.ndim), mode))


def _folded_back(c: Tensor, n: int, mode: str, reach: int) -> Tensor:
    """A coordinate with the same value, within `reach` of the array."""
    if mode in ("nearest", "constant", "grid-constant") or n == 1:
        return lt.clip(c, -reach, n - 1 + reach)
    if mode == "wrap":  # the first and the last point are one
        outside = c - (n - 1) * (lt.trunc(c / (n - 1)) - (c < 0))
    elif mode == "grid-wrap":
        outside = c - n * lt.floor(c / n)
    else:
        shift = 0.5 * (mode != "mirror")  # from the first point to the axis of reflection
        period = 2 * (n - 1) + 4 * shift
        outside = abs(c + shift - period * lt.rint((c + shift) / period)) - shift
        if mode == "mirror":  # SciPy leaves the cell after the last point, which shows in a tie
            ahead = c - period * lt.floor(c / period)
            outside = lt.where((c > 0) & (ahead < n), ahead, outside)
    return lt.where((c >= 0) & (c <= n - 1), c, outside)


def map_coordinates(
    input: Data, coordinates: Data, output: Data, order: int, mode: str, cval: Data, prefilter: bool
) -> Tensor:
    result, where = (
        Output(output, x := lt.asarray(input)),
        lt.asarray(coordinates).astype("float64"),
    )
    if where.ndim < 2 or len(where) != x.ndim:
        raise RuntimeError("The coordinates must have a row for each axis of the input.")
    result.apart_from(x).apart_from(lt.asarray(coordinates))
    # A coordinate that is not finite gives NaN or cval, unless SciPy makes an integer of it.
    gives_nan = order > 0 and mode in ("nearest", "grid-constant")
    message = "With these options, a compiled map_coordinates needs finite coordinates."
    if (gives_nan and result.dtype.kind in "iu") or (mode, order) == ("nearest", 0):
        where = provided(lt.isfinite(where), where, message, ValueError)
    elif "wrap" in mode or 1 in x.shape:
        where = provided(~lt.isinf(where), where, message, ValueError)
    margin = MARGIN * (prefilter and order > 1 and mode in ("nearest", "grid-constant"))
    x = extended(x, [(margin, margin)] * x.ndim, mode, cval)
    table = _coefficients(in_double(x), order, range(x.ndim * prefilter), mode)
    # With this rim, every tap is at a fixed offset from the first.
    reach, rim = order // 2 + 1, order + 2
    beyond = mode if mode in ("nearest", "grid-constant") else _BOUNDARIES[mode]
    table = extended(table, [(rim, rim)] * x.ndim, beyond, cval)
    first, taps, is_outside = lt.zeros(()), [], lt.zeros(where.shape[1:], bool)
    for axis, (given, n) in enumerate(zip(where, x.shape, strict=True)):
        is_outside |= (
            ~((given >= 0) & (given <= n - 1)) if mode == "constant" else ~lt.isfinite(given)
        )
        c = _folded_back(given + margin, n, mode, reach) + 0.5 * (1 - order % 2)
        cell, stride = lt.floor(lt.stop_gradient(c)), math.prod(table.shape[axis + 1 :])
        first = first + (cell + (rim - order // 2)) * stride
        taps.append([(k * stride, w) for k, w in enumerate(_weights(c - cell, order))])
    flat, first = table.ravel(), lt.where(is_outside, 0, first).astype(int)

    def summed(axis: int, offset: int) -> Any:
        if axis == x.ndim:
            return lt.take(flat, first + offset, mode="clip")
        return sum(w * summed(axis + 1, offset + step) for step, w in taps[axis])

    total = summed(0, 0)
    total = lt.where(is_outside, np.nan if gives_nan else cval, total)
    if result.dtype.kind in "iu":
        limits = np.iinfo(result.dtype.name)
        total = lt.clip(
            total + lt.where(total > 0, 0.5, -0.5), float(limits.min), float(limits.max)
        )
    return result.filled(total)


FUNCTIONS = by_name(map_coordinates, spline_filter, spline_filter1d)
