"""The functions of `numpy.fft`: they pad or crop, and call the Fourier routine."""

import operator
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from lazytensor._fourier import OPPOSITE_NORM, Fourier
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_integers, as_node
from lazytensor._language.tensor import Tensor, check_device
from lazytensor._ops.creation import arange
from lazytensor._ops.elementwise import where
from lazytensor._ops.joining import roll
from lazytensor._ops.padding import pad


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ValueError(f"norm is {norm!r}, but must be 'backward', 'ortho' or 'forward'.")
    return norm or "backward"


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    if length <= x.shape[axis]:
        return Tensor(prim.slice_axis(x._node, axis, slice(length)))
    return pad(x, [(0, length - n if k == axis else 0) for k, n in enumerate(x.shape)])


def _along(kind: str, x: Tensor, lengths: dict[int, int], norm: str) -> Tensor:
    """One call, over the axes that key `lengths`. A real transform halves the last of them."""
    if min(lengths.values()) < 1:
        raise ValueError(f"A transform needs one or more points, not {min(lengths.values())}.")
    *_, last = lengths
    for axis, n in lengths.items():
        x = _resized(x, axis, n // 2 + 1 if kind == "irfft" and axis == last else n)
    return Fourier(kind, tuple(k - x.ndim for k in lengths), tuple(lengths.values()), norm)(x)


def _transform(kind: str, a: Any, s: Any, axes: Any, norm: str | None) -> Tensor:
    x, norm = Tensor(as_node(a)), _norm(norm)
    if kind == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"This transform needs real input, not {x.dtype}.\nUse fft, or .real.")
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = [as_axis(axis, x.ndim) for axis in as_integers(axes)]
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths, but there are {len(axes)} axes.")
    if not axes:
        if kind in ("rfft", "irfft"):
            raise IndexError("A real transform needs one or more axes.")
        return x
    given = [None] * len(axes) if s is None else s
    lengths = [
        x.shape[axis] if n is None or operator.index(n) == -1 else operator.index(n)
        for n, axis in zip(given, axes, strict=True)
    ]
    if kind == "irfft" and given[-1] is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    x = x.astype(np.result_type(x.dtype, 1j if kind == "irfft" else 1.0))
    if len(set(axes)) == len(axes):
        return _along(kind, x, dict(zip(axes, lengths, strict=True)), norm)
    # An axis that is named twice is transformed twice, in NumPy's order.
    kinds = [kind.replace("r", "")] * (len(axes) - 1) + [kind]
    steps = list(zip(kinds, axes, lengths, strict=True))
    for each, axis, n in steps if kind == "irfft" else reversed(steps):
        x = _along(each, x, {axis: n}, norm)
    return x


def _length(n: int | None) -> list[int] | None:
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"A transform needs one or more points, not {n}.")
    return None if n is None else [n]


def _transform_one(kind: str, a: Any, n: int | None, axis: int, norm: str | None) -> Tensor:
    return _transform(kind, a, _length(n), [axis], norm)


@public
def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The transform along `axis`, of `a` cropped or padded with zeros to length `n`."""
    return _transform_one("fft", a, n, axis, norm)


@public
def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _transform_one("ifft", a, n, axis, norm)


@public
def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The `n // 2 + 1` non-negative frequencies of a real signal."""
    return _transform_one("rfft", a, n, axis, norm)


@public
def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, which by default is even."""
    return _transform_one("irfft", a, n, axis, norm)


@public
def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a Hermitian signal, of which `a` is the first half."""
    return irfft(Tensor(as_node(a)).conj(), n, axis, OPPOSITE_NORM[_norm(norm)])


@public
def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return rfft(a, n, axis, OPPOSITE_NORM[_norm(norm)]).conj()


@public
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """The transform over two axes."""
    return _transform("fft", a, s, axes, norm)


@public
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return _transform("ifft", a, s, axes, norm)


@public
def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`fft2` of a real array, with the last of `axes` halved."""
    return _transform("rfft", a, s, axes, norm)


@public
def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `rfft2`: a real array with lengths `s`."""
    return _transform("irfft", a, s, axes, norm)


@public
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The transform over `axes`, of `a` cropped or padded with zeros to lengths `s`."""
    return _transform("fft", a, s, axes, norm)


@public
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _transform("ifft", a, s, axes, norm)


@public
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`fftn` of a real array, with the last of `axes` halved."""
    return _transform("rfft", a, s, axes, norm)


@public
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`: a real array with lengths `s`."""
    return _transform("irfft", a, s, axes, norm)


def _shifted(x: Any, axes: Any, sign: int) -> Tensor:
    values = Tensor(as_node(x))
    axes = range(values.ndim) if axes is None else as_integers(axes)
    shifts = [sign * (values.shape[as_axis(axis, values.ndim)] // 2) for axis in axes]
    return roll(values, shifts, tuple(axes)) if axes else values


@public
def fftshift(x: Any, axes: Any = None) -> Tensor:
    """A spectrum with frequency zero moved to the centre."""
    return _shifted(x, axes, 1)


@public
def ifftshift(x: Any, axes: Any = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


def _count(n: int) -> int:
    if not isinstance(n, int | np.integer | Tensor):
        raise ValueError(f"n must be an integer, not a {type(n).__name__}.")
    if (count := operator.index(n)) < 0:
        raise ValueError(f"n is {count}, but cannot be negative.")
    return count


def _frequencies(cycles: Tensor, duration: Any, device: Any, dtype: Any) -> Tensor:
    check_device(device)
    frequencies: Tensor = cycles * (1.0 / duration)
    return frequencies if dtype is None else frequencies.astype(dtype)


@public
def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    """The frequencies of `fft`'s results, for `n` samples that are `d` apart."""
    k = arange(n := _count(n))
    return _frequencies(where(2 * k < n, k, k - n), n * d, device, dtype)


@public
def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    """The frequencies of `rfft`'s results, for `n` samples that are `d` apart."""
    n = _count(n)
    return _frequencies(arange(n // 2 + 1), n * d, device, dtype)
