"""How near an image is to a reference, by scikit-image's definitions. Complex images count too."""

from __future__ import annotations

from typing import Any

import lazytensor as lt
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, real_like, squared_norm

_WINDOW = 7


def _pair(x: Any, reference: Any) -> tuple[Tensor, Tensor]:
    x, reference = inexact(x), inexact(reference)
    if x.shape != reference.shape:
        raise ValueError(f"x has shape {x.shape}, but the reference has {reference.shape}.")
    return x, reference


def _real(x: Tensor) -> Tensor:
    return lt.abs(x) if x.dtype.kind == "c" else x


def _range(reference: Tensor, data_range: Any) -> Tensor:
    return real_like(lt.ptp(_real(reference)) if data_range is None else data_range, reference)


@lt.jit
def nrmse(x: Any, reference: Any) -> Any:
    """|x - reference| / |reference|."""
    x, reference = _pair(x, reference)
    return norm(x - reference) / norm(reference)


@lt.jit
def psnr(x: Any, reference: Any, data_range: Any = None) -> Any:
    """The peak signal-to-noise ratio in decibels. By default the range is the reference's."""
    x, reference = _pair(x, reference)
    return 10 * lt.log10(_range(reference, data_range) ** 2 * x.size / squared_norm(x - reference))


@lt.jit
def ssim(x: Any, reference: Any, data_range: Any = None) -> Any:
    """The structural similarity of Wang and others (2004), over windows of 7 along every axis.

    Complex images are compared by modulus.
    """
    x, reference = _pair(x, reference)
    if min(x.shape, default=0) < _WINDOW:
        raise ValueError(f"ssim needs at least {_WINDOW} elements on each axis, not {x.shape}.")
    a, b = (_real(image) / _range(reference, data_range) for image in (x, reference))

    def mean(image: Tensor) -> Tensor:
        for axis in range(image.ndim):
            image = lt.mean(lt.sliding_window_view(image, _WINDOW, axis), axis=-1)
        return image

    count, mean_a, mean_b = _WINDOW**x.ndim, mean(a), mean(b)
    cross, squares = 2 * mean_a * mean_b, mean_a**2 + mean_b**2
    covariance = count / (count - 1) * (2 * mean(a * b) - cross)
    variances = count / (count - 1) * (mean(a * a + b * b) - squares)
    luminance = (cross + 0.01**2) / (squares + 0.01**2)
    return lt.mean(luminance * (covariance + 0.03**2) / (variances + 0.03**2))
