"""Weights that even out the density of samples in k-space."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._arguments import check_count
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._nufft import checked_points
from lazytensor.linop._nufft_kernel import Kernel, kernels_of, windows_of

_OVERSAMPLING, _WIDTH = 2, 6  # with which samples at Nyquist's rate look even to within 1%


@lt.jit(static="kernels")
def _weights(points: Tensor, iterations: int, kernels: tuple[Kernel, ...]) -> Any:
    windows, lengths = windows_of(points, kernels, "float32"), tuple(k.length for k in kernels)

    def evened(_: Any, weights: Tensor) -> Any:
        return weights / windows.interpolated(windows.spread(weights, lengths)).real

    weights = lt.fori_loop(0, iterations, evened, lt.ones(len(points), "float32"))
    return weights * math.prod(k.transform(0).item() ** 2 / k.length for k in kernels)


@public
def density_compensation(points: Any, shape: Any, *, iterations: int = 30) -> Any:
    """The share of k-space that each sample stands for, by the iteration of Pipe and Menon (1999).

    `points` and `shape` are those of a `NUFFT`, for which `A.H @ (weights * (A @ x))` is then near
    `x`. Where samples are too sparse for the image, the weights level off.
    """
    shape = checked_shape(shape)
    points = checked_points(points, shape)
    check_count("iterations", iterations, 1)
    return _weights(
        points, iterations, kernels_of(shape[-points.shape[1] :], _OVERSAMPLING, _WIDTH)
    )
