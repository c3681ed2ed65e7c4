"""The discrete wavelet transform, in PyWavelets' `periodization` mode and `coeffs_to_array` layout.

Only the filters come from PyWavelets. They are constants of the program.
"""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arguments import checked_axes, checked_level, checked_shape
from lazytensor.linop._arithmetic import along, from_parts, padded
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._boundaries import extended, folded

Axes = tuple[int, ...]
Bank = tuple[tuple[float, ...], tuple[float, ...]]  # low-pass and high-pass, as correlations


def _split(x: Tensor, axis: int, bank: Bank) -> list[Tensor]:
    """The low and the high band of an axis of even length."""
    n, margin = x.shape[axis], len(bank[0]) // 2 - 1
    wrapped = extended(x, axis, margin, margin, "periodic")
    return [
        total(tap * along(wrapped, axis, j, j + n, 2) for j, tap in enumerate(taps) if tap)
        for taps in bank
    ]


def _merge(bands: Sequence[Tensor], axis: int, bank: Bank) -> Tensor:
    """The adjoint of `_split`. Even and odd samples each meet half of the taps."""
    shape, margin = bands[0].shape, len(bank[0]) // 2 - 1
    n, reach = shape[axis], (margin + 1) // 2
    wrapped = [extended(band, axis, reach, reach, "periodic") for band in bands]
    phases = [
        total(
            tap * along(band, axis, start := reach + (parity + margin - j) // 2, start + n)
            for band, taps in zip(wrapped, bank, strict=True)
            for j, tap in enumerate(taps)
            if tap and (parity + margin - j) % 2 == 0
        )
        for parity in (0, 1)
    ]
    return lt.stack(phases, axis + 1).reshape(*shape[:axis], 2 * n, *shape[axis + 1 :])


def filter_banks(name: Any) -> tuple[Bank, Bank]:
    """The filters that analyse, and those whose adjoint undoes that."""
    try:
        import pywt  # type: ignore[import-untyped, unused-ignore]
    except ImportError as error:
        raise ImportError(
            "Wavelet takes its filters from PyWavelets, which is not installed.\n"
            "Run: pip install PyWavelets"
        ) from error
    if not isinstance(name, pywt.Wavelet) and name not in pywt.wavelist(kind="discrete"):
        raise ValueError(
            f"There is no discrete wavelet named {name!r}.\nUse a name such as 'haar', 'db4', "
            "'sym8' or 'bior4.4'; pywt.wavelist(kind='discrete') gives them all."
        )
    wavelet = name if isinstance(name, pywt.Wavelet) else pywt.Wavelet(name)
    low, high, dual_low, dual_high = (tuple(map(float, taps)) for taps in wavelet.filter_bank)
    return (low[::-1], high[::-1]), (dual_low, dual_high)


def is_orthonormal(bank: Bank) -> bool:
    """Judged from the taps, as PyWavelets also calls the approximate "dmey" orthogonal."""
    n = len(bank[0])
    rows = np.array([np.roll(np.pad(taps, (0, n)), k) for taps in bank for k in range(0, 2 * n, 2)])
    return bool(np.allclose(rows @ rows.T, np.eye(2 * n), rtol=0, atol=1e-9))


def _halved(n: int, count: int) -> int:
    return -(-n >> count)


def _packed(n: int, level: int) -> int:
    """How many coefficients an axis has: more than `n` if a length on the way is odd."""
    return _halved(n, level) + sum(_halved(n, k + 1) for k in range(level))


def _pairs(bands: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(bands[::2], bands[1::2], strict=True))


def _beside(low: Tensor, high: Tensor, axis: int, start: int) -> Tensor:
    """`high` from `start` on, with zeros wherever coarser levels have taken more room."""
    sizes = enumerate(zip(high.shape, low.shape, strict=True))
    widened = lt.pad(high, [(0, 0 if k == axis else n - m) for k, (m, n) in sizes])
    return lt.concat([padded(low, axis, 0, start - low.shape[axis]), widened], axis)


@nest
class Wavelet(LinearOperator):
    """The wavelet transform over `axes`, to `level` levels, with a filter that PyWavelets names.

    It is orthogonal if the filter is and each length divides by `2**level`. Otherwise the
    coefficients may have a larger shape, and `W.inverse` differs from `W.H`.
    """

    _bank: Bank = field(metadata=STATIC)
    _dual: Bank = field(metadata=STATIC)
    level: int = field(metadata=STATIC)
    axes: Axes = field(metadata=STATIC)
    _boundary: str = field(metadata=STATIC)  # of the sample that makes an odd length even

    @public
    def __init__(self, shape: Any, name: Any, level: int, axes: Any = None) -> None:
        shape = checked_shape(shape)
        axes = tuple(sorted(checked_axes(axes, shape)))
        level = checked_level(level, shape, axes)
        bank, dual = filter_banks(name)
        settings = {"level": level, "axes": axes, "_boundary": "reflect"}
        packed = tuple(_packed(n, level) if k in axes else n for k, n in enumerate(shape))
        self._define(shape, packed, _bank=bank, _dual=dual, **settings)

    @property
    def inverse(self) -> LinearOperator:
        """The reconstruction from coefficients, `pywt.waverecn`, for any filter and size."""
        transform = object.__new__(Wavelet)
        vars(transform).update(vars(self), _bank=self._dual, _dual=self._bank, _boundary="zero")
        return transform.H

    @property
    def is_orthogonal(self) -> bool:
        return self.input_shape == self.output_shape and is_orthonormal(self._bank)

    def _forward(self, x: Tensor) -> Tensor:
        return self._on_reals(self._analysed, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._on_reals(self._synthesised, y)

    def _on_reals(self, transform: Callable[..., Tensor], x: Tensor) -> Tensor:
        """The parts of a complex array go through as a batch, which halves the code to compile.

        They alternate row by row, so the first axis stays long and the last contiguous.
        """
        if x.dtype.kind != "c":
            return transform(x, self.axes, self.level)
        axes = tuple(k + (k == x.ndim - 1) for k in self.axes)
        parts = transform(lt.stack([x.real, x.imag], -2), axes, self.level)
        return from_parts(*lt.unstack(parts, axis=-2))

    def _analysed(self, x: Tensor, axes: Axes, level: int) -> Tensor:
        if not level:
            return x
        bands = [x]
        for axis in axes:
            even = [extended(band, axis, 0, x.shape[axis] % 2, self._boundary) for band in bands]
            bands = [half for band in even for half in _split(band, axis, self._bank)]
        bands[0] = self._analysed(bands[0], axes, level - 1)
        for axis in reversed(axes):
            bands = [_beside(*pair, axis, bands[0].shape[axis]) for pair in _pairs(bands)]
        return bands[0]

    def _synthesised(self, y: Tensor, axes: Axes, level: int) -> Tensor:
        if not level:
            return y
        lengths = [self._length(k, level) for k in self.axes]
        bands = [y]
        for axis, n in zip(axes, lengths, strict=True):
            corner = y.shape[axis] - (n + 1) // 2
            bands = [
                along(band, axis, *cut) for band in bands for cut in ((corner,), (corner, None))
            ]
        for axis, n in zip(axes, lengths, strict=True):
            bands[1:] = [along(band, axis, (n + 1) // 2) for band in bands[1:]]
        bands[0] = self._synthesised(bands[0], axes, level - 1)
        for axis, n in zip(axes[::-1], lengths[::-1], strict=True):
            merged = [_merge(pair, axis, self._bank) for pair in _pairs(bands)]
            bands = [folded(band, axis, 0, n % 2, self._boundary) for band in merged]
        return bands[0]

    def _length(self, axis: int, level: int) -> int:
        """Of the signal that has `level` levels still to go."""
        return _halved(self.input_shape[axis], self.level - level)
