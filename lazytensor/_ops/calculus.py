"""Derivatives, integrals, interpolants and convolutions of sampled functions."""

import itertools
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_axis, as_node, as_tensor, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.creation import arange, zeros_like
from lazytensor._ops.elementwise import clip, from_parts, isfinite, isnan, sin, where
from lazytensor._ops.joining import concat, diff
from lazytensor._ops.padding import pad
from lazytensor._ops.scans import cumsum
from lazytensor._ops.sorting import argsort, searchsorted

_SHORT_KERNEL = 16  # taps, which are unrolled into shifted slices
_SINC_SERIES = [1.0, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880, -1 / 39916800][::-1]


def _cut(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return Tensor(prim.slice_axis(x._node, axis, slice(start, stop)))


def _at(table: Tensor, position: Tensor) -> Tensor:
    """The nearest end stands in for a position outside."""
    return Tensor(prim.gather(table._node, [0], [clip(position, 0, len(table) - 1)._node]))


def _gaps(spacing: Any, f: Tensor, axis: int) -> Tensor:
    """One distance, or that between each pair of neighbours along `axis`."""
    h = as_tensor(spacing)
    if not h.ndim:
        return h
    if h.shape != (f.shape[axis],):
        raise ValueError(f"Coordinates of shape {h.shape} do not fit axis {axis} of {f.shape}.")
    return diff(inexact(h)).reshape(-1, *[1] * (f.ndim - 1 - axis))


def _unevenly(f0: Tensor, f1: Tensor, f2: Tensor, h: Tensor) -> Tensor:
    """The slope at the middle of three points, whose value plays no part if all gaps are equal."""
    d1, d2 = h[:-1], h[1:]
    both = d1 + d2
    a, b, c = -d2 / (d1 * both), (d2 - d1) / (d1 * d2), d1 / (d2 * both)
    # This is zero for equal gaps, but its derivative by the coordinates is not.
    bend = b * (f1 - d2 / both * f0 - d1 / both * f2)
    central = (f2 - f0) / both + where(isfinite(bend), bend, 0)
    return where((h == h[0]).all(), central, a * f0 + b * f1 + c * f2)


def _derivative(f: Tensor, h: Tensor, axis: int, edge_order: int) -> Tensor:
    if f.shape[axis] <= edge_order:
        raise ValueError(f"A gradient needs {edge_order + 1} or more points along axis {axis}.")

    def points(*starts: int) -> list[Tensor]:
        return [_cut(f, axis, k, k + 1 or None) for k in starts]

    f0, f1, f2 = _cut(f, axis, None, -2), _cut(f, axis, 1, -1), _cut(f, axis, 2, None)
    inner = _unevenly(f0, f1, f2, h) if h.ndim else (f2 - f0) / (2.0 * h)
    ends = []
    for near, middle, far, sign in (0, 1, 2, 1), (-1, -2, -3, -1):
        d1 = sign * (h[near] if h.ndim else h)
        f0, f1 = points(near, middle)
        if edge_order == 1:
            ends.append((f1 - f0) / d1 if sign > 0 else (f0 - f1) / -d1)
            continue
        a, b, c = -1.5 / d1, 2.0 / d1, -0.5 / d1  # the slope of the parabola through three points
        if h.ndim:
            d2 = sign * h[middle]
            both = d1 + d2
            a, b, c = -(2.0 * d1 + d2) / (d1 * both), both / (d1 * d2), -d1 / (d2 * both)
        terms = [a * f0, b * f1, c * points(far)[0]][::sign]
        ends.append(terms[0] + terms[1] + terms[2])
    return concat([ends[0], inner, ends[1]], axis, dtype=f.dtype)


@public
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences along each axis, for spacings or coordinates; one-sided at the ends."""
    y = inexact(f)
    axes, spacings = as_axes(axis, y.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not as_tensor(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs one spacing, or one for each of {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is {edge_order}, but must be 1 or 2.")
    pairs = zip(axes, spacings, strict=True)
    results = tuple(_derivative(y, _gaps(h, y, k), k, edge_order) for k, h in pairs)
    return results[0] if len(results) == 1 else results


@public
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral along `axis` by the trapezoidal rule."""
    f = Tensor(as_node(y))
    k = as_axis(axis, f.ndim)
    if x is not None:
        x = as_tensor(x)
        dx = diff(x).reshape(-1, *[1] * (f.ndim - 1 - k)) if x.ndim == 1 else diff(x, axis=axis)
    return reductions.sum(dx * (_cut(f, k, 1, None) + _cut(f, k, None, -1)) / 2.0, axis)


@public
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    """The piecewise linear function through the points (`xp`, `fp`), at `x`. `xp` must ascend."""
    at, knots = (as_tensor(each).astype(np.float64, casting="safe") for each in (x, xp))
    values = as_tensor(fp)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"interp needs vectors of one length, not {knots.shape}, {values.shape}.")
    if values.dtype.kind == "c":
        real, imag = (
            [v if v is None else part(v) for v in (values, left, right)]
            for part in (np.real, np.imag)
        )
        return from_parts(*(interp(at, knots, f, a, b, period) for f, a, b in (real, imag)))
    values = values.astype(np.float64)
    if period is not None:
        length = abs(as_tensor(period)).astype(np.float64)
        message = "The period must not be zero."
        length = Tensor(promotion.checked(length._node, (length != 0)._node, ValueError, message))
        order = argsort(knots % length)
        knots, values = _at(knots % length, order), _at(values, order)
        knots = concat([knots[-1:] - length, knots, knots[:1] + length])
        return interp(at % length, knots, pad(values, 1, "wrap"))
    is_before, is_after = at < knots[0], at > knots[-1]
    inside = where(is_before, knots[0], where(is_after, knots[-1], at))  # so derivatives are finite
    k = clip(searchsorted(knots, inside, "right") - 1, None, knots.size - 2)
    x0, x1, y0, y1 = (_at(table, k + step) for table in (knots, values) for step in (0, 1))
    slope = (y1 - y0) / where(x1 == x0, 1, x1 - x0)
    line = where(inside == x1, slope * (inside - x1) + y1, slope * (inside - x0) + y0)
    # Beside an infinite value the formula fails, but a knot or a level stretch has an answer.
    other = where(
        inside == x1, y1, where((inside == x0) | (y0 == y1), y0, slope * (inside - x1) + y1)
    )
    line = where(isnan(line) & ~isnan(at), other, line)
    line = where(is_before, values[0] if left is None else left, line)
    return where(is_after, values[-1] if right is None else right, line)


def _convolution(a: Any, v: Any, mode: str, is_correlation: bool) -> Tensor:
    x, y = Tensor(as_node(a)), Tensor(as_node(v))
    if x.ndim > 1 or y.ndim > 1 or not x.size or not y.size:
        raise ValueError(f"Expected two vectors with elements, not shapes {x.shape} and {y.shape}.")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode is {mode!r}, but must be 'full', 'same' or 'valid'.")
    x, y = x.ravel(), y.ravel()[::-1].conj() if is_correlation else y.ravel()
    signal, kernel = (x, y) if x.size >= y.size else (y, x)
    n, m = signal.size, kernel.size
    centre = m // 2 if is_correlation and x.size < y.size else (m - 1) // 2
    start, count = {"full": (0, n + m - 1), "same": (centre, n), "valid": (m - 1, n - m + 1)}[mode]
    # Products are padded rather than the signal, as zero times an infinite tap would be NaN.
    if m <= _SHORT_KERNEL:
        terms = [pad(signal * kernel[k], (k, m - 1 - k))[start : start + count] for k in range(m)]
        return sum(terms[1:], terms[0]).copy()
    cuts = sorted({start, start + count, *(k for k in (m - 1, n) if start < k < start + count)})
    return concat([_windowed(signal, kernel, *ends) for ends in itertools.pairwise(cuts)])


def _windowed(signal: Tensor, kernel: Tensor, start: int, stop: int) -> Tensor:
    """A run of the full convolution. Where no window overhangs, bounds settle the mask."""
    first, n = start - (kernel.size - 1), signal.size
    before, after = max(-first, 0), max(stop - n, 0)
    source = arange(stop - start)[:, None] + arange(kernel.size)
    products = _at(pad(signal[first + before : stop], (before, after)), source) * kernel[::-1]
    is_inside = (source >= before) & (source < n - first)
    return reductions.sum(products, 1, products.dtype, where=is_inside)


@public
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors, summed directly."""
    return _convolution(a, v, mode, is_correlation=False)


@public
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The sums of `a[n + k] * conj(v[n])`."""
    return _convolution(a, v, mode, is_correlation=True)


@public
def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with coefficients `p`, the highest power's first, by Horner's rule."""
    at = Tensor(as_node(x))
    result = zeros_like(at)
    for coefficient in as_tensor(p):
        result = result * at + coefficient
    return result


@public
def sinc(x: Any) -> Tensor:
    """`sin(pi x) / (pi x)`."""
    angle = np.pi * inexact(x)
    # Near zero the quotient's derivatives cancel, and the series' do not.
    is_small = abs(angle) < 0.2
    small, large = where(is_small, angle, 0), where(is_small, 1, angle)
    series = polyval(np.array(_SINC_SERIES, angle.dtype), small * small)
    return where(is_small, series, sin(large) / large)


@public
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Tensor:
    """`p` with whole periods added, so that no step is larger than half of one."""
    given = Tensor(as_node(p))
    x = given.astype(promotion.common_dtype(given, promotion.as_operand(period)))
    steps = diff(given, axis=axis).astype(x.dtype)  # those of integers wrap, as in NumPy
    half = period / 2 if x.dtype.kind == "f" else period // 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    axis = as_axis(axis, x.ndim)
    rest = _cut(x, axis, 1, None) + cumsum(jumps, axis)
    return concat([_cut(x, axis, 0, 1), rest], axis, dtype=x.dtype)
