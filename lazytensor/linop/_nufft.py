"""The non-uniform FFT, by gridding: divide by a kernel's transform, take an oversampled FFT, and
interpolate with the kernel.
"""

import functools
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import along, padded, times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._following import Derived, followed
from lazytensor.linop._gridding import Windows
from lazytensor.linop._nufft_kernel import Kernel, chosen, correction, windows_of

_FINEST, _FINEST_IN_SINGLE = 1e-14, 1e-6


def checked_points(points: Any, shape: Shape) -> Any:
    points = held(points, "The points")
    if points.ndim != 2 or not points.size or points.shape[1] > len(shape):
        raise ValueError(
            f"The points have shape {points.shape}, but must be (count, ndim), with a column "
            f"for each of the last axes of {shape}."
        )
    if points.dtype.kind == "c":
        raise TypeError("The points must be real.\nGive each coordinate its own column.")
    if isinstance(points, np.ndarray) and not np.all(abs(points) <= 3 * np.pi):
        raise ValueError(
            f"The points reach {abs(points).max():g}, but are in radians, from -pi to pi.\n"
            "Multiply cycles per pixel by 2 pi, and cycles per image by 2 pi / n."
        )
    return points


def _checked_windows(points: Any, shape: Shape, **settings: Any) -> Any:
    return windows_of(checked_points(points, shape), **settings)


@nest
class NUFFT(LinearOperator):
    """An image's Fourier series at `points`: the sum of `x[k] exp(-i k . point)`, unnormalised.

    Args:
        points: Of shape (count, ndim), in radians. Column j is for the image's axis j, along which
            k runs up from `-(n // 2)`.
        shape: The image's, after any batch or coil axes.
        eps: The relative error, in the 2-norm, for a typical image. Single precision reaches 1e-6.
    """

    _points: Any
    _windows: Windows
    _kernels: tuple[Kernel, ...] = field(metadata=STATIC)
    _eps: float = field(metadata=STATIC)

    @public
    def __init__(self, points: Any, shape: Any, eps: float = 1e-6) -> None:
        shape = checked_shape(shape)
        count, rank = checked_points(points, shape).shape
        if not _FINEST <= eps < 1:
            raise ValueError(f"eps is {eps}, but must be at least {_FINEST}, and less than 1.")
        dtype = "float64" if eps < _FINEST_IN_SINGLE else "float32"
        kernels = chosen(shape[-rank:], count, float(eps), dtype)
        windows = functools.partial(_checked_windows, shape=shape, kernels=kernels, dtype=dtype)
        self._define(shape, (*shape[:-rank], count), _kernels=kernels, _eps=float(eps))
        self._hold(_points=followed(points, "The points"), _windows=Derived(windows, points))

    @property
    def _is_complex(self) -> bool:
        return True

    def _held_dtypes(self) -> list[np.dtype[Any]]:
        return [self._windows.weights[0].dtype]

    def _widened(self, x: Tensor) -> Tensor:
        """A grid that was chosen for double precision would magnify the rounding of single."""
        return x.astype(np.result_type(x.dtype, *self._held_dtypes()))

    def _axes(self, x: Tensor) -> list[tuple[int, Kernel]]:
        return list(enumerate(self._kernels, x.ndim - len(self._kernels)))

    def _corrected(self, x: Tensor) -> Tensor:
        for axis, kernel in self._axes(x):
            x = times(correction(kernel).reshape(-1, *[1] * (x.ndim - axis - 1)), x)
        return x

    def _forward(self, x: Tensor) -> Tensor:
        grid = self._corrected(self._widened(x))
        # One axis at a time, so that no line of zeros is transformed.
        for axis, (n, length, _) in self._axes(grid):
            rising = padded(along(grid, axis, n // 2, None), axis, 0, length - n)
            grid = lt.fft.fft(lt.concat([rising, along(grid, axis, n // 2)], axis), axis=axis)
        return matched(self._windows.interpolated(grid), x)

    def _adjoint(self, y: Tensor) -> Tensor:
        grid = self._windows.spread(self._widened(y), tuple(each.length for each in self._kernels))
        for axis, (n, length, _) in reversed(self._axes(grid)):
            grid = lt.fft.ifft(grid, axis=axis, norm="forward")
            negative = along(grid, axis, length - n // 2, None)
            grid = lt.concat([negative, along(grid, axis, n - n // 2)], axis)
        return matched(self._corrected(grid), y)
