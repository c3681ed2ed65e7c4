"""The non-uniform FFT, by gridding with the exponential-of-semicircle kernel (Barnett, Magland and
af Klinteberg, 2019): divide by the kernel's transform, take an oversampled FFT, and interpolate.
"""

import functools
import math
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Node, Shape
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import along, from_parts, padded, times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._following import Derived

_FINEST, _FINEST_IN_SINGLE = 1e-14, 1e-6
_SPARE = 8  # cells at the end of each row, or rows a power of two apart would share a cache set


def _kernel(xp: Any, offset: Any, width: int) -> Any:
    """At `offset` cells from its centre. The factor 2.3 suits a grid that is twice as fine."""
    return xp.exp(2.3 * width * (xp.sqrt(xp.maximum(1 - (2 / width * offset) ** 2, 0)) - 1))


def _width(eps: float, rank: int) -> int:
    """Each axis adds an independent error of at most about 5 exp(-2.2 width), as measured."""
    return max(2, math.ceil(math.log(6 * math.sqrt(rank) / eps) / 2.2))


def _grid_length(n: int, width: int) -> int:
    return int(next_fast_len(2 * max(n, width), real=True))


@functools.lru_cache(32)
def _correction(n: int, width: int) -> NDArray[Any]:
    """One over the kernel's Fourier transform at each of `n` modes, by Gauss's quadrature."""
    nodes, weights = (width / 2 * x for x in np.polynomial.legendre.leggauss(4 * width + 8))
    frequencies = 2 * np.pi / _grid_length(n, width) * (np.arange(n) - n // 2)
    transform = np.cos(np.outer(frequencies, nodes)) @ (weights * _kernel(np, nodes, width))
    return np.asarray(1 / transform)


@lt.jit(static=("lengths", "width", "dtype"))
def _footprints(points: Tensor, lengths: Shape, width: int, dtype: str) -> Any:
    """For each axis, the cells that each point touches, and their weights."""
    indices, weights = [], []
    for axis, length in enumerate(lengths):
        position = points[:, axis, None].astype(float) * (length / (2 * np.pi))
        cells = lt.ceil(position - width / 2).astype(int) + lt.arange(width)
        indices.append((cells % length).astype("int32"))
        weights.append(_kernel(lt, cells - position, width).astype(dtype))
    return tuple(indices), tuple(weights)


def _checked_footprints(points: Any, **settings: Any) -> Any:
    points = held(points, "The points")
    if isinstance(points, np.ndarray) and not np.all(abs(points) <= 3 * np.pi):
        raise ValueError(
            f"The points reach {abs(points).max():g}, but are in radians, from -pi to pi.\n"
            "Multiply cycles per pixel by 2 pi, and cycles per image by 2 pi / n."
        )
    return _footprints(points, **settings)


@nest
class NUFFT(LinearOperator):
    """An image's Fourier series at `points`: the sum of `x[k] exp(-i k . point)`, unnormalised.

    Args:
        points: Of shape (count, ndim), in radians. Column j is for the image's axis j, along which
            k runs up from `-(n // 2)`.
        shape: The image's, after any batch or coil axes.
        eps: The relative error, in the 2-norm, for a typical image. Single precision reaches 1e-6.
    """

    _cells: tuple[tuple[Any, ...], tuple[Any, ...]]  # as `_footprints` gives them
    _width: int = field(metadata=STATIC)

    @public
    def __init__(self, points: Any, shape: Any, eps: float = 1e-6) -> None:
        given, points, shape = points, held(points, "The points"), checked_shape(shape)
        if points.ndim != 2 or not points.size or points.shape[1] > len(shape):
            raise ValueError(
                f"The points have shape {points.shape}, but must be (count, ndim), with a column "
                f"for each of the last axes of {shape}."
            )
        if points.dtype.kind == "c":
            raise TypeError("The points must be real.\nGive each coordinate its own column.")
        if not _FINEST <= eps < 1:
            raise ValueError(f"eps is {eps}, but must be at least {_FINEST}, and less than 1.")
        count, rank = points.shape
        width = _width(eps, rank)
        lengths = tuple(_grid_length(n, width) for n in shape[-rank:])
        dtype = "float64" if eps < _FINEST_IN_SINGLE else "float32"
        cells = functools.partial(_checked_footprints, lengths=lengths, width=width, dtype=dtype)
        self._define(shape, (*shape[:-rank], count), _cells=Derived(cells, given), _width=width)

    @property
    def _is_complex(self) -> bool:
        return True

    @property
    def _axes(self) -> range:
        return range(len(self.output_shape) - 1, len(self.input_shape))

    def _corrected(self, x: Tensor) -> Tensor:
        for axis in self._axes:
            factors = _correction(x.shape[axis], self._width)
            x = times(factors.reshape(-1, *[1] * (x.ndim - axis - 1)), x)
        return x

    def _stencil(self, like: Tensor) -> tuple[list[Node], list[Tensor]]:
        """Each axis's cells and weights, laid out as (point, *footprint), and then the batch."""
        shape = self.output_shape[-1], *[self._width] * len(self._axes)
        indices, factors = [], []
        for k, (index, weight) in enumerate(zip(*self._cells, strict=True), 1):
            own = [n if j in (0, k) else 1 for j, n in enumerate(shape)]
            indices.append(lt.broadcast_to(index.reshape(own), shape)._node)
            factors.append(matched(weight, like).reshape(*own, 1))
        return indices, factors

    def _forward(self, x: Tensor) -> Tensor:
        grid = self._corrected(x)
        for axis in self._axes:  # one at a time, so that no line of zeros is transformed
            n = x.shape[axis]
            gap = _grid_length(n, self._width) - n
            rising = padded(along(grid, axis, n // 2, None), axis, 0, gap)
            grid = lt.fft.fft(lt.concat([rising, along(grid, axis, n // 2)], axis), axis=axis)
        return self._interpolated(grid)

    def _adjoint(self, y: Tensor) -> Tensor:
        grid = self._spread(y)
        for axis in reversed(self._axes):
            grid, n = lt.fft.ifft(grid, axis=axis, norm="forward"), self.input_shape[axis]
            negative = along(grid, axis, grid.shape[axis] - n // 2, None)
            grid = lt.concat([negative, along(grid, axis, n - n // 2)], axis)
        return self._corrected(grid)

    def _interpolated(self, grid: Tensor) -> Tensor:
        """The cells are in range by construction, so the primitive spares a check of each."""
        rank = len(self._axes)
        table = lt.moveaxis(
            lt.stack([grid.real, grid.imag]).reshape(-1, *grid.shape[-rank:]), 0, -1
        )
        indices, factors = self._stencil(grid)
        values = Tensor(prim.gather(padded(table, rank - 1, 0, _SPARE)._node, range(rank), indices))
        samples = lt.sum(functools.reduce(lt.multiply, factors) * values, tuple(range(1, rank + 1)))
        return from_parts(*samples.T.reshape(2, *self.output_shape))

    def _spread(self, y: Tensor) -> Tensor:
        """The adjoint of `_interpolated`."""
        rank, count = len(self._axes), y.shape[-1]
        *rows, length = (_grid_length(n, self._width) for n in self.input_shape[-rank:])
        samples = lt.stack([y.real, y.imag]).reshape(-1, count).T
        indices, factors = self._stencil(y)
        values = functools.reduce(lt.multiply, factors) * samples.reshape(count, *[1] * rank, -1)
        empty = lt.zeros((*rows, length + _SPARE, samples.shape[1]), samples.dtype)
        table = Tensor(prim.scatter(empty._node, range(rank), indices, values._node, "add"))
        parts = lt.moveaxis(table[..., :length, :], -1, 0)
        return from_parts(*parts.reshape(2, *y.shape[:-1], *rows, length))
