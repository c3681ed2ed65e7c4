"""The undecimated, or stationary, wavelet transform, by the algorithme à trous."""

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arguments import checked_axes, checked_level, checked_shape
from lazytensor.linop._arithmetic import along, by_parts
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._boundaries import extended
from lazytensor.linop._wavelets import Bank, filter_banks, is_orthonormal


def _filtered(x: Tensor, axis: int, taps: Sequence[float], hole: int, centre: int) -> Tensor:
    """The periodic correlation with taps that lie `hole` apart, and are scaled to keep energy."""
    n = x.shape[axis]
    wide = extended(x, axis, hole * centre, hole * (len(taps) - 1 - centre), "periodic")
    return total(
        tap / math.sqrt(2) * along(wide, axis, j * hole, j * hole + n)
        for j, tap in enumerate(taps)
        if tap
    )


@nest
class UndecimatedWavelet(LinearOperator):
    """`pywt.swtn(x, name, level, axes=axes, trim_approx=True, norm=True)`, at any size.

    The bands lie on a new first axis: the approximation, and then the details from the coarsest
    level on. With an orthogonal filter, `W.H @ W` is the identity.
    """

    _bank: Bank = field(metadata=STATIC)
    _dual: Bank = field(metadata=STATIC)
    level: int = field(metadata=STATIC)
    axes: tuple[int, ...] = field(metadata=STATIC)

    @public
    def __init__(self, shape: Any, name: Any, level: int, axes: Any = None) -> None:
        shape = checked_shape(shape)
        axes = checked_axes(axes, shape)
        level, (bank, dual) = checked_level(level, shape, axes), filter_banks(name)
        bands = 1 + level * (2 ** len(axes) - 1)
        self._define(shape, (bands, *shape), _bank=bank, _dual=dual, level=level, axes=axes)

    @property
    def inverse(self) -> LinearOperator:
        """The reconstruction from the bands, for any filter."""
        transform = object.__new__(UndecimatedWavelet)
        vars(transform).update(vars(self), _bank=self._dual, _dual=self._bank)
        return transform.H

    def _forward(self, x: Tensor) -> Tensor:
        return by_parts(self._analysed, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return by_parts(self._synthesised, y)

    def _analysed(self, x: Tensor) -> Tensor:
        centre, details = len(self._bank[0]) // 2 - 1, list[Tensor]()
        for scale in range(self.level):
            bands = [x]
            for axis in self.axes:
                bands = [_filtered(b, axis, f, 2**scale, centre) for b in bands for f in self._bank]
            x, details = bands[0], bands[1:] + details
        return lt.stack([x, *details])

    def _synthesised(self, y: Tensor) -> Tensor:
        centre, count = len(self._bank[0]) // 2, 2 ** len(self.axes) - 1
        x, *details = y
        for scale in reversed(range(self.level)):
            bands, details = [x, *details[:count]], details[count:]
            for axis in reversed(self.axes):
                halves = [
                    _filtered(band, axis, self._bank[k % 2][::-1], 2**scale, centre)
                    for k, band in enumerate(bands)
                ]
                bands = [low + high for low, high in zip(halves[::2], halves[1::2], strict=True)]
            (x,) = bands
        return x

    def _bound(self) -> Bound:
        return 1.0 if self._bound_is_exact else None

    @property
    def _bound_is_exact(self) -> bool:
        return is_orthonormal(self._bank)
