"""The convolutions and recursive filters of `scipy.signal`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

import lazytensor as lt
from lazytensor._language.promotion import as_axis
from lazytensor._language.tensor import Tensor
from lazytensor._scipy import Data, by_name
from lazytensor._scipy.windows import MOST_UNROLLED, correlated, extended
from lazytensor.linalg._matrices import provided

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}


def _operands(
    in1: Data, in2: Data, mode: str, axes: Sequence[int] | None = None
) -> tuple[Tensor, Tensor]:
    """In one dtype. For "valid", the larger comes first."""
    a, b = lt.asarray(in1), lt.asarray(in2)
    if a.ndim != b.ndim or mode not in ("full", "same", "valid"):
        raise ValueError("The inputs must have one rank, and mode be 'full', 'same' or 'valid'.")
    if (
        not (a.ndim and a.size and b.size)
        or (dtype := np.result_type(a.dtype, b.dtype)).kind == "b"
    ):
        raise NotImplementedError("an input is empty, a number or Boolean")
    gaps = [a.shape[k] - b.shape[k] for k in (range(a.ndim) if axes is None else axes)]
    if mode == "valid" and min(gaps, default=0) < 0:
        if max(gaps) > 0:
            raise ValueError("For 'valid', one input must be at least as large on every axis.")
        a, b = b, a
    return a.astype(dtype), b.astype(dtype)


def _margins(mode: str, size: int) -> tuple[int, int]:
    return {"full": (size - 1, size - 1), "same": (size // 2, (size - 1) // 2), "valid": (0, 0)}[
        mode
    ]


def _direct(a: Tensor, b: Tensor, mode: str) -> Tensor:
    """Of the two, the smaller gives the taps."""
    if b.size <= a.size:
        return correlated(lt.pad(a, [_margins(mode, n) for n in b.shape]), lt.flip(b))
    full = _direct(b, a, "full")
    return full if mode == "full" else _centre(full, a.shape)


def _centre(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x[
        tuple(slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(x.shape, shape, strict=True))
    ]


def fftconvolve(in1: Data, in2: Data, mode: str, axes: Any) -> Tensor:
    first, second = lt.asarray(in1), lt.asarray(in2)
    chosen = (
        range(first.ndim)
        if axes is None
        else [as_axis(k, first.ndim) for k in np.ravel(axes).tolist()]
    )
    axes = sorted(
        k for k in chosen if 1 not in (first.shape[k], second.shape[k : k + 1] and second.shape[k])
    )
    a, b = (x.astype(np.result_type(x.dtype, 1.0)) for x in (first, second))
    a, b = _operands(a, b, mode, axes)
    if not axes:
        raise NotImplementedError("no axis is longer than one in both inputs")
    lengths, is_real = [a.shape[k] + b.shape[k] - 1 for k in axes], a.dtype.kind == "f"
    fast = [scipy.fft.next_fast_len(n, real=True) for n in lengths]
    forward, inverse = (lt.fft.rfftn, lt.fft.irfftn) if is_real else (lt.fft.fftn, lt.fft.ifftn)
    full = inverse(forward(a, fast, axes) * forward(b, fast, axes), fast, axes)
    ends = dict(zip(axes, lengths, strict=True))
    full = full[tuple(slice(ends.get(k)) for k in range(a.ndim))]
    if mode == "valid":
        return _centre(
            full,
            [a.shape[k] - b.shape[k] + 1 if k in axes else n for k, n in enumerate(full.shape)],
        )
    return full if mode == "full" else _centre(full, a.shape)


def oaconvolve(in1: Data, in2: Data, mode: str, axes: Any) -> Tensor:
    """One transform of the whole, which would spread a NaN beyond SciPy's block."""
    y = fftconvolve(in1, in2, mode, axes)
    return provided(lt.isfinite(y), y, "A compiled oaconvolve needs finite data.", ValueError)


def convolve(in1: Data, in2: Data, mode: str, method: str) -> Tensor:
    """Where SciPy sums directly, a NaN stays near its place, so this then does too."""
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("method must be 'auto', 'direct' or 'fft'.")
    if a.dtype.kind in "fc" and min(a.size, b.size) > MOST_UNROLLED // 2 and method != "direct":
        models = (np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in (a, b))
        if method == "fft" or scipy.signal.choose_conv_method(*models, mode) == "fft":
            return fftconvolve(a, b, mode, None)
    return _direct(a, b, mode)


def correlate(in1: Data, in2: Data, mode: str, method: str) -> Tensor:
    return convolve(in1, lt.flip(lt.asarray(in2)).conj(), mode, method)


def _planar(is_convolution: bool) -> Callable[..., Tensor]:
    def function(in1: Data, in2: Data, mode: str, boundary: str, fillvalue: Data) -> Tensor:
        a, b = _operands(in1, in2 if is_convolution else lt.flip(lt.asarray(in2)).conj(), mode)
        if a.ndim != 2 or boundary not in _BOUNDARIES:
            raise ValueError(
                "The inputs must have two axes, and the boundary be fill, wrap or symm."
            )
        widths = [_margins(mode, n)[:: 1 if is_convolution else -1] for n in b.shape]
        return correlated(extended(a, widths, _BOUNDARIES[boundary], fillvalue), lt.flip(b))

    return function


def _coefficients(b: Data, a: Data, dtype: Any) -> tuple[Tensor, Tensor]:
    """Of one length, and with a[0] = 1."""
    top, bottom = (lt.atleast_1d(lt.asarray(x)).astype(dtype) for x in (b, a))
    if top.ndim != 1 or bottom.ndim != 1:
        raise ValueError("The coefficients must be vectors.")
    lead, length = (
        provided(bottom[0] != 0, bottom[0], "a[0] must not be zero.", ValueError),
        max(len(top), len(bottom)),
    )
    return lt.pad(top / lead, (0, length - len(top))), lt.pad(
        bottom / lead, (0, length - len(bottom))
    )


def _recursion(
    stages: Sequence[tuple[Tensor, Tensor]], x: Tensor, delays: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The transposed direct form II of each stage in turn, along the first axis of all arrays.

    Each delay is a carry of its own, so that a lone signal's stay in registers.
    """

    def step(states: list[list[Tensor]], value: Tensor) -> tuple[list[list[Tensor]], Tensor]:
        new = []
        for (b, a), z in zip(stages, states, strict=True):
            y = z[0] + b[0] * value
            later = [*(each + value * b[k] for k, each in enumerate(z[1:], 1)), value * b[-1]]
            new.append([each - y * a[k] for k, each in enumerate(later, 1)])
            value = y
        return new, value

    states, y = lt.scan(step, [list(z) for z in delays], x)
    return y, [lt.stack(z) for z in states]


def _filter_dtype(*arrays: Data) -> Any:
    return np.result_type(*(lt.asarray(x).dtype for x in arrays if x is not None), 1.0)


def lfilter(b: Data, a: Data, x: Data, axis: int, zi: Data) -> Any:
    dtype = _filter_dtype(b, a, x, zi)
    signal, (top, bottom) = (
        lt.moveaxis(lt.asarray(x).astype(dtype), axis, 0),
        _coefficients(b, a, dtype),
    )
    shape, is_finite = (len(top) - 1, *signal.shape[1:]), lt.asarray(a).size == 1
    if not signal.size or (len(top) > MOST_UNROLLED and not is_finite):
        raise NotImplementedError("the signal is empty, or the recursion very long")
    delays = lt.zeros(shape, dtype) if zi is None else lt.moveaxis(lt.asarray(zi), axis, 0)
    if delays.ndim != len(shape) or len(delays) != shape[0]:
        raise ValueError(f"zi must have the rank of x, and {shape[0]} elements along the axis.")
    delays = lt.broadcast_to(delays.astype(dtype), shape)
    if is_finite:
        full = _direct(signal, top.reshape(-1, *[1] * (signal.ndim - 1)), "full")
        if zi is not None:
            full = full + lt.concatenate([delays, lt.zeros_like(signal)])
        y, last = full[: len(signal)], full[len(signal) :]
    else:
        y, (last,) = _recursion([(top, bottom)], signal, [delays])
    return (
        lt.moveaxis(y, 0, axis)
        if zi is None
        else (lt.moveaxis(y, 0, axis), lt.moveaxis(last, 0, axis))
    )


def sosfilt(sos: Data, x: Data, axis: int, zi: Data) -> Any:
    dtype = _filter_dtype(sos, x, zi)
    sections, given = lt.atleast_2d(lt.asarray(sos)).astype(dtype), lt.asarray(x).astype(dtype)
    signal = lt.moveaxis(given, axis := as_axis(axis, given.ndim), 0)
    shape = len(sections), 2, *signal.shape[1:]
    delays = lt.zeros(shape, dtype) if zi is None else lt.moveaxis(lt.asarray(zi), axis + 1, 1)
    if sections.shape[1:] != (6,) or delays.shape != shape or not signal.size:
        raise ValueError("sos must have six columns, x elements, and zi two for each section.")
    sections = provided(sections[:, 3] == 1, sections, "sos[:, 3] must be all ones.", ValueError)
    y, last = _recursion(
        [(row[:3], row[3:]) for row in sections], signal, list(delays.astype(dtype))
    )
    y = lt.moveaxis(y, 0, axis)
    return y if zi is None else (y, lt.moveaxis(lt.stack(last), 1, axis + 1))


def lfilter_zi(b: Data, a: Data) -> Tensor:
    """The delays at which a constant input of one gives a constant output."""
    top, bottom = _coefficients(b, a, _filter_dtype(b, a))
    level = top.sum() / provided(bottom.sum() != 0, bottom.sum(), "The filter has a pole at 1.")
    return lt.cumsum((top - level * bottom)[::-1])[::-1][1:]


def filtfilt(b: Data, a: Data, x: Data, axis: int, padtype: Any, padlen: Any) -> Tensor:
    signal, steady = lt.moveaxis(lt.asarray(x), axis, 0), lfilter_zi(b, a)
    edge = 0 if padtype is None else 3 * (len(steady) + 1) if padlen is None else padlen
    if len(signal) <= edge or padtype not in ("odd", "even", "constant", None):
        raise ValueError(f"The signal must be longer than {edge}, and padtype one of SciPy's.")
    widths = [(edge, edge)] + [(0, 0)] * (signal.ndim - 1)
    if padtype == "odd" and edge and signal.dtype.kind == "b":  # as twice a Boolean is an integer
        signal = signal.astype(int)
    if padtype in ("odd", "even"):
        signal = lt.pad(signal, widths, "reflect", reflect_type=padtype)
    else:
        signal = lt.pad(signal, widths, "edge")
    for _ in range(2):
        start = steady.reshape(-1, *[1] * (signal.ndim - 1)) * signal[:1]
        signal = lfilter(b, a, signal, 0, start)[0][::-1]
    return lt.moveaxis(signal[edge : len(signal) - edge], 0, axis)


FUNCTIONS = by_name(
    convolve, correlate, fftconvolve, oaconvolve, lfilter, lfilter_zi, sosfilt, filtfilt
) | {
    "convolve2d": _planar(is_convolution=True),
    "correlate2d": _planar(is_convolution=False),
}
