"""The exponential-of-semicircle kernel (Barnett, Magland and af Klinteberg, 2019), and the choice
of its width and its grid: the cheapest pair that is accurate enough.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.tensor import Tensor
from lazytensor.linop._gridding import BLOCK, Windows, blocks_in

_OVERSAMPLINGS = 1.25, 1.5, 1.75, 2.0
_WIDEST = 16
_SHORTEST_GRID = 16
_MOST_GAIN = 20  # of rounding errors, which the correction for a coarse grid magnifies
_MARGIN = 2  # between the typical error and the one that was asked for
_TILE = 16, 4  # cells along the last axis and the others, within which points need no order


class Kernel(NamedTuple):
    """For one axis of `n` modes, on a grid of `length` cells."""

    n: int
    length: int
    width: int

    def at(self, xp: Any, offset: Any) -> Any:
        """At `offset` cells from its centre."""
        beta = 0.976 * np.pi * self.width * (1 - max(self.n / self.length, 0.5) / 2)
        square = xp.maximum(1 - (2 / self.width * offset) ** 2, 0)
        root = xp.sqrt(square)
        if xp is lt:  # at the rim, the kernel is negligible but its slope is infinite
            is_rim = square < beta**-2
            root = lt.where(is_rim, lt.stop_gradient(root), lt.sqrt(lt.where(is_rim, 1, square)))
        return xp.exp(beta * (root - 1))

    def transform(self, modes: Any) -> NDArray[Any]:
        """By Gauss's quadrature."""
        rule = np.polynomial.legendre.leggauss(4 * self.width + 8)
        nodes, weights = (self.width / 2 * x for x in rule)
        waves = np.cos(np.outer(2 * np.pi / self.length * modes, nodes))
        return np.asarray(waves @ (weights * self.at(np, nodes)))


@functools.lru_cache(32)
def correction(kernel: Kernel) -> NDArray[Any]:
    """For each mode. The sign moves frequency zero to the grid's middle, where no window wraps."""
    modes = np.arange(kernel.n) - kernel.n // 2
    return np.asarray((1 - 2 * (modes % 2)) / kernel.transform(modes))


@functools.lru_cache(1024)
def _errors(kernel: Kernel) -> tuple[float, float]:
    """The root-mean-square error in interpolating a mode, and the gain of rounding errors."""
    n, length, width = kernel
    modes = np.linspace(-(n // 2), (n - 1) // 2, min(n, 33))
    offsets = (np.arange(16)[:, None] + 0.5) / 16 + np.arange(width) - width / 2
    waves = np.exp(2j * np.pi / length * modes[:, None, None] * offsets)
    sums = np.sum(kernel.at(np, offsets) * waves, -1)
    means = abs(sums.mean(1))
    gain = np.mean(means**2) * np.mean(means**-2)
    return math.sqrt(np.mean(sums.var(1) / means**2)), math.sqrt(gain)


def _grid_length(least: int) -> int:
    """Not one with many factors of two, which would put all of a window's rows in one cache set."""
    length = BLOCK * int(next_fast_len(math.ceil(least / BLOCK), real=True))
    return length if length % 128 else _grid_length(length + 1)


def kernels_of(shape: Shape, oversampling: float, width: int) -> tuple[Kernel, ...]:
    least = (max(math.ceil(oversampling * n), 2 * width, _SHORTEST_GRID) for n in shape)
    lengths = map(_grid_length, least)
    return tuple(Kernel(n, length, width) for n, length in zip(shape, lengths, strict=True))


def _accurate(shape: Shape, eps: float, rounding: float) -> Iterator[tuple[Kernel, ...]]:
    """The narrowest kernels for each grid that has any."""
    for oversampling in _OVERSAMPLINGS:
        is_finest = oversampling == _OVERSAMPLINGS[-1]
        for width in range(2, _WIDEST + 1):
            kernels = kernels_of(shape, oversampling, width)
            errors, gains = zip(*map(_errors, kernels), strict=True)
            if _MARGIN * math.hypot(*errors) <= eps or (is_finest and width == _WIDEST):
                if is_finest or math.prod(gains) <= min(_MOST_GAIN, eps / (4 * rounding)):
                    yield kernels
                break


@functools.lru_cache(128)
def chosen(shape: Shape, count: int, eps: float, dtype: str) -> tuple[Kernel, ...]:
    def cost(kernels: tuple[Kernel, ...]) -> float:
        """In vector operations: those of the pruned FFT, and of each row of each window."""
        cells, width = 32 // np.dtype(dtype).itemsize, kernels[0].width
        lengths = [kernel.length for kernel in kernels]
        transformed = sum(
            math.prod([*lengths[: k + 1], *shape[k + 1 :]]) for k in range(len(shape))
        )
        rows: int = count * width ** (len(shape) - 1)
        return 24 * transformed / cells + rows * blocks_in(width)

    return min(_accurate(shape, eps, float(np.finfo(dtype).eps)), key=cost)


def _run(first: Tensor, count: int, period: int) -> Tensor:
    positions: Tensor = (first[:, None] + lt.arange(count, dtype="int32")) % period
    return positions.astype(np.min_scalar_type(-period))


@lt.jit(static=("kernels", "dtype"))
def windows_of(points: Tensor, kernels: tuple[Kernel, ...], dtype: str) -> Windows:
    def located(points: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Each window's first cell, and that cell's offset from the point."""
        _, length, width = kernels[axis]
        position = points[:, axis].astype(float) * (length / (2 * np.pi)) + length / 2
        first = lt.ceil(position - width / 2).astype(int)
        return (first % length).astype("int32"), first - position

    key = lt.zeros(len(points), int)
    for axis, kernel in enumerate(kernels):
        key = key * kernel.length + located(points, axis)[0] // _TILE[axis + 1 < len(kernels)]
    order = lt.argsort(key)
    starts, offsets = zip(*(located(points[order], k) for k in range(len(kernels))), strict=True)
    *others, last = kernels
    weights = [
        kernel.at(lt, offsets[k][:, None] + lt.arange(kernel.width)).astype(dtype)
        for k, kernel in enumerate(others)
    ]
    cells = lt.arange(blocks_in(last.width) * BLOCK) - starts[-1][:, None] % BLOCK
    is_inside = (cells >= 0) & (cells < last.width)
    row = lt.where(is_inside, last.at(lt, offsets[-1][:, None] + cells), 0).astype(dtype)
    weights.append(lt.repeat(row, 2, 1).reshape(len(points), -1, 2 * BLOCK))
    places = lt.zeros(len(points), "int32")
    places[order] = lt.arange(len(points), dtype="int32")
    touched = [_run(starts[k], kernel.width, kernel.length) for k, kernel in enumerate(others)]
    touched.append(_run(starts[-1] // BLOCK, blocks_in(last.width), last.length // BLOCK))
    return Windows(order.astype("int32"), places, tuple(touched), tuple(weights))
