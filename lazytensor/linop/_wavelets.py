"""The discrete wavelet transform, in PyWavelets' `periodization` mode and `coeffs_to_array` layout.

Only the filters come from PyWavelets. They are constants of the program.
"""

import operator
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import along, checked_axes, checked_shape, padded, total
from lazytensor.linop._base import STATIC, LinearOperator, nest
from lazytensor.linop._boundaries import extended, folded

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


def _banks(name: Any) -> tuple[Bank, Bank]:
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


def _is_orthonormal(bank: Bank) -> bool:
    """Judged from the taps, as PyWavelets also calls the approximate "dmey" orthogonal."""
    n = len(bank[0])
    rows = np.array([np.roll(np.pad(taps, (0, n)), k) for taps in bank for k in range(0, 2 * n, 2)])
    return bool(np.allclose(rows @ rows.T, np.eye(2 * n), rtol=0, atol=1e-9))


def _halved(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple((n + 1) // 2 if k in axes else n for k, n in enumerate(shape))


def _packed(shape: Shape, axes: tuple[int, ...], level: int) -> Shape:
    """The shape of the coefficients, which is larger if a length is ever odd."""
    if not level:
        return shape
    band = _halved(shape, axes)
    return tuple(n + band[k] * (k in axes) for k, n in enumerate(_packed(band, axes, level - 1)))


@nest
class Wavelet(LinearOperator):
    """The wavelet transform over `axes`, to `level` levels, with a filter that PyWavelets names.

    It is orthogonal if the filter is and each length divides by `2**level`. Otherwise the
    coefficients may have a larger shape, and `W.inverse` differs from `W.H`.
    """

    bank: Bank = field(metadata=STATIC)
    dual: Bank = field(metadata=STATIC)
    level: int = field(metadata=STATIC)
    axes: tuple[int, ...] = field(metadata=STATIC)
    boundary: str = field(metadata=STATIC)  # of the sample that makes an odd length even

    @public
    def __init__(self, shape: Any, name: Any, level: int, axes: Any = None) -> None:
        shape, level = checked_shape(shape), operator.index(level)
        axes = tuple(sorted(checked_axes(axes, shape)))
        most = (min(shape[k] for k in axes) - 1).bit_length()
        if not 1 <= level <= most:
            raise ValueError(
                f"level is {level}, but the axes {axes} of shape {shape} allow 1 to {most}.\n"
                "Leave batch and coil axes out of `axes`."
            )
        bank, dual = _banks(name)
        settings = {"level": level, "axes": axes, "boundary": "reflect"}
        self._define(shape, _packed(shape, axes, level), bank=bank, dual=dual, **settings)

    @property
    def inverse(self) -> LinearOperator:
        """The reconstruction from coefficients, `pywt.waverecn`, for any filter and size."""
        transform = object.__new__(Wavelet)
        vars(transform).update(vars(self), bank=self.dual, dual=self.bank, boundary="zero")
        return transform.H

    @property
    def is_orthogonal(self) -> bool:
        return self.input_shape == self.output_shape and _is_orthonormal(self.bank)

    def _forward(self, x: Tensor) -> Tensor:
        return self._analysed(x, self.level)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._synthesised(y, self.input_shape, self.level)

    def _analysed(self, x: Tensor, level: int) -> Tensor:
        if not level:
            return x
        bands = [x]
        for axis in self.axes:
            even = [extended(band, axis, 0, x.shape[axis] % 2, self.boundary) for band in bands]
            bands = [half for band in even for half in _split(band, axis, self.bank)]
        bands[0] = corner = self._analysed(bands[0], level - 1)
        for axis in reversed(self.axes):
            bands = [
                lt.concat([padded(low, axis, 0, corner.shape[axis] - low.shape[axis]), high], axis)
                for low, high in self._aligned_pairs(bands, axis)
            ]
        return bands[0]

    def _aligned_pairs(self, bands: list[Tensor], axis: int) -> list[tuple[Tensor, Tensor]]:
        """Neighbours, with zeros after the high one where the low one has grown larger."""

        def widened(high: Tensor, low: Tensor) -> Tensor:
            sizes = enumerate(zip(high.shape, low.shape, strict=True))
            return lt.pad(high, [(0, 0 if k == axis else n - m) for k, (m, n) in sizes])

        return [(low, widened(high, low)) for low, high in _pairs(bands)]

    def _synthesised(self, y: Tensor, shape: Shape, level: int) -> Tensor:
        if not level:
            return y
        small, bands = _halved(shape, self.axes), [y]
        corner = _packed(small, self.axes, level - 1)
        for axis in self.axes:
            cuts = (0, corner[axis]), (corner[axis], None)
            bands = [along(band, axis, *cut) for band in bands for cut in cuts]
        details = [band[tuple(map(slice, small))] for band in bands[1:]]
        bands = [self._synthesised(bands[0], small, level - 1), *details]
        for axis in reversed(self.axes):
            merged = [_merge(pair, axis, self.bank) for pair in _pairs(bands)]
            bands = [folded(band, axis, 0, shape[axis] % 2, self.boundary) for band in merged]
        return bands[0]


def _pairs(bands: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(bands[::2], bands[1::2], strict=True))
