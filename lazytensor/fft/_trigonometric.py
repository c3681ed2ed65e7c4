"""Cosine and sine transforms of types 1 to 4, as `scipy.fft` defines them, through one FFT each."""

import math
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_integers, as_node
from lazytensor._language.tensor import Tensor
from lazytensor.fft._functions import _length, _norm, _resized, fft, irfft, rfft

_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _turns(x: Tensor, angles: Any) -> Any:
    return np.exp(-1j * np.pi * angles).astype(np.result_type(x.dtype, 1j))


def _cosine(x: Tensor, type: int) -> Tensor:
    """Unscaled, along the last axis. Types 2 and 3 follow Makhoul (1980)."""
    n, half = x.shape[-1], x.shape[-1] // 2 + 1
    if type == 1:
        return rfft(lt.concatenate([x, x[..., -2:0:-1]], -1)).real
    if type == 4:
        k = np.arange(n)
        spectrum = fft(x * _turns(x, k / (2 * n)), 2 * n)[..., :n]
        return lt.real(spectrum * (2 * _turns(x, (2 * k + 1) / (4 * n))))
    turns = _turns(x, np.arange(half) / (2 * n))
    if type == 2:
        y = rfft(lt.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1)) * (2 * turns)
        return lt.concatenate([y.real, -y.imag[..., 1 : n - half + 1][..., ::-1]], -1)
    mirrored = lt.concatenate([lt.zeros_like(x[..., :1]), x[..., ::-1][..., : half - 1]], -1)
    v = irfft((x[..., :half] - 1j * mirrored) * turns.conj(), n, norm="forward")
    pairs = [each[..., : (n + 1) // 2] for each in (v, v[..., ::-1])]
    return lt.stack(pairs, -1).reshape(*x.shape[:-1], 2 * pairs[0].shape[-1])[..., :n]


def _ends(x: Tensor, first: float, last: float = 1) -> Tensor:
    k = lt.arange(x.shape[-1])
    return lt.where(k == 0, x * first, lt.where(k == len(k) - 1, x * last, x))


def _along_last(x: Tensor, is_sine: bool, type: int, is_orthogonal: bool) -> Tensor:
    if x.dtype.kind == "c":
        real, imag = (_along_last(part, is_sine, type, is_orthogonal) for part in (x.real, x.imag))
        return real + 1j * imag
    if is_sine and type == 1:
        zero = lt.zeros_like(x[..., :1])
        return -rfft(lt.concatenate([zero, x, zero, -x[..., ::-1]], -1)).imag[..., 1:-1]
    if is_sine:  # a cosine transform, read backwards on one side and alternating on the other
        signs = (1 - 2 * (lt.arange(x.shape[-1]) % 2)).astype(x.dtype)
        y = _along_last(x * signs if type == 2 else x[..., ::-1], False, type, is_orthogonal)
        return y[..., ::-1] if type == 2 else y * signs
    root = math.sqrt(2)
    if is_orthogonal and type in (1, 3):
        x = _ends(x, root, root if type == 1 else 1)
    y = _cosine(x, type)
    return _ends(y, 1 / root, 1 / root if type == 1 else 1) if is_orthogonal and type < 3 else y


def _transform(
    name: str, a: Any, type: int, s: Any, axes: Any, norm: str | None, orthogonalize: bool | None
) -> Tensor:
    x, norm, is_inverse, is_sine = Tensor(as_node(a)), _norm(norm), name[0] == "i", "s" in name
    if type not in _INVERSE_TYPE:
        raise ValueError(f"type is {type!r}, but must be 1, 2, 3 or 4.")
    lengths = None if s is None else as_integers(s)
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = [as_axis(axis, x.ndim) for axis in as_integers(axes)]
    if len(set(axes)) < len(axes) or len(lengths or axes) != len(axes):
        raise ValueError("The axes must be distinct, and as many as the lengths.")
    x, scale = x.astype(np.result_type(x.dtype, 1.0)), 1.0
    is_orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for axis, given in zip(axes, lengths or [-1] * len(axes), strict=True):
        n = x.shape[axis] if given == -1 else given
        if (period := 2 * (n + (type == 1) * (1 if is_sine else -1))) < 2 or n < 1:
            raise ValueError(f"This transform needs more than {n} point(s).")
        line = lt.moveaxis(_resized(x, axis, n), axis, -1)
        y = _along_last(line, is_sine, _INVERSE_TYPE[type] if is_inverse else type, is_orthogonal)
        x = lt.moveaxis(y, -1, axis)
        scale /= period ** (0.5 if norm == "ortho" else is_inverse == (norm == "backward"))
    return x * scale


@public
def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The cosine transform along `axis`, of `x` cropped or padded with zeros to length `n`."""
    return _transform("dct", x, type, _length(n), axis, norm, orthogonalize)


@public
def dctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dct` over several axes, by default all."""
    return _transform("dct", x, type, s, axes, norm, orthogonalize)


@public
def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dct`."""
    return _transform("idct", x, type, _length(n), axis, norm, orthogonalize)


@public
def idctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`idct` over several axes, by default all."""
    return _transform("idct", x, type, s, axes, norm, orthogonalize)


@public
def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The sine transform along `axis`."""
    return _transform("dst", x, type, _length(n), axis, norm, orthogonalize)


@public
def dstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`dst` over several axes, by default all."""
    return _transform("dst", x, type, s, axes, norm, orthogonalize)


@public
def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dst`."""
    return _transform("idst", x, type, _length(n), axis, norm, orthogonalize)


@public
def idstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """`idst` over several axes, by default all."""
    return _transform("idst", x, type, s, axes, norm, orthogonalize)
