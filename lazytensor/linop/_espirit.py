"""Coil maps from the centre of k-space: ESPIRiT (Uecker and others, 2014).

The calibration data are few and decide sizes, so NumPy handles them. The work for each pixel is
compiled.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import gathered, held
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import times
from lazytensor.linop._density import density_compensation
from lazytensor.linop._fourier import FFT
from lazytensor.linop._matrices import Diagonal
from lazytensor.linop._nufft import NUFFT, checked_points

Array = NDArray[Any]

_LEAST_SIDE = 8
_GATHERED = 0.75  # the length of a centroid, beyond which it marks an origin
_POWER_STEPS = 60
_BLOCK = 1 << 17  # entries of the pixels' matrices at a time, which then stay in cache
_GRIDDING_STEPS = 30
_RIM = 4  # cells around the calibration region that are fitted too, as a fit's edge is poor


def _middle(kspace: Array, sides: Shape) -> Array:
    for axis, side in enumerate(sides, -len(sides)):
        kspace = kspace.take(kspace.shape[axis] // 2 - side // 2 + np.arange(side), axis)
    return kspace


def _sampled_middle(kspace: Array, largest: int) -> Array:
    """A box that grows from the centre, each axis in turn, while every sample in it is there."""
    kspace = _middle(kspace, tuple(min(n, largest) for n in kspace.shape[1:]))
    is_sampled, sides = np.asarray(kspace.any(0)), [1] * (kspace.ndim - 1)
    for _ in range(largest - 1):
        for axis, n in enumerate(is_sampled.shape):
            sides[axis] += 1
            if sides[axis] > n or not _middle(is_sampled, tuple(sides)).all():
                sides[axis] -= 1
    return _middle(kspace, tuple(sides))


def _centroids(kspace: Array) -> list[complex]:
    """Of the energy along each axis, bent into a unit circle on which its centre is at 1."""
    energy = (abs(kspace) / (abs(kspace).max() or 1)) ** 2
    found = []
    for axis, n in enumerate(energy.shape):
        profile = np.moveaxis(energy, axis, 0).reshape(n, -1).sum(1, float)
        turns = np.exp(2j * np.pi * (np.arange(n) - n // 2) / n)
        found.append(complex(profile @ turns / (profile.sum() or 1)))
    return found


def _check_layout(kspace: Array, calibration: int) -> None:
    """A scan's energy gathers at the origin of k-space. Any other region gives wrong maps."""
    first, *others = _centroids(kspace)
    if len(kspace) > kspace.shape[-1] and first.real > _GATHERED > abs(others[-1]):
        raise ValueError(
            f"In k-space of shape {kspace.shape}, the first axis is a frequency, but it must count "
            "the coils.\nIf they come last, use np.moveaxis(kspace, -1, 0)."
        )
    for axis, (n, centroid) in enumerate(zip(kspace.shape[1:], others, strict=True), 1):
        offset = np.angle(centroid) * n / (2 * np.pi)
        reach = min(calibration / 2, n / 3)
        if n >= _LEAST_SIDE and abs(centroid) > _GATHERED and abs(offset) > reach:
            raise ValueError(
                f"Along axis {axis} the origin of k-space is near index "
                f"{round(n // 2 + offset) % n}, but must be at {n // 2}.\n"
                "Apply fftshift, or fill a partial scan out with zeros."
            )


def _gridded_middle(samples: Array, points: Array, shape: Shape, largest: int) -> Array:
    """The k-space of small images that are fitted to the samples near the centre."""
    small = tuple(min(n, largest + 2 * _RIM) for n in shape)
    points = ((points + np.pi) % (2 * np.pi) - np.pi) * np.divide(shape, small)
    is_near = (abs(points) <= np.pi).all(1)
    if not is_near.any():
        raise ValueError("No point is near the centre of k-space, from which the maps are found.")
    points, samples = points[is_near], samples[:, is_near]
    roots = np.sqrt(gathered(density_compensation(points, small)))
    A = Diagonal(roots) @ NUFFT(points, (len(samples), *small), 1e-4)
    images = lt.solvers.cgls(A, roots * samples, max_iter=_GRIDDING_STEPS, tol=0).x
    kspace = FFT(A.input_shape, range(1, len(small) + 1), centered=True) @ images
    return _middle(gathered(kspace), tuple(min(n, largest) for n in small))


def _correlations(region: Array, widths: Shape, threshold: float) -> Array:
    """(coils, coils, *lags): the convolution that projects each patch on the span of those seen."""
    coils, rank = len(region), len(widths)
    windows = sliding_window_view(region, widths, tuple(range(1, rank + 1)))
    patches = np.moveaxis(windows, 0, rank).reshape(-1, coils * math.prod(widths))
    _, values, rows = np.linalg.svd(patches, full_matrices=False)
    kernels = rows[values > threshold * values[0]].reshape(-1, coils, *widths)
    if len(kernels) == patches.shape[1] and coils > 1:
        raise ValueError(
            f"No singular value of the calibration data is below threshold={threshold}, so signal "
            "cannot be told from noise.\nRaise it, and check that the first axis counts the coils."
        )
    axes = tuple(range(2, rank + 2))
    spectra = np.fft.fftn(kernels, [2 * width - 1 for width in widths], axes)
    products = np.einsum("kc...,kd...->cd...", spectra, spectra.conj(), optimize=True)
    return np.fft.fftshift(np.fft.ifftn(products, axes=axes), axes) / math.prod(widths)


@lt.jit
def _leading_vectors(matrices: Tensor, reference: Tensor, crop: Any) -> Tensor:
    """Of (coils, coils, pixels), in phase with `reference`, or zero for a value below `crop`."""

    def step(_: Any, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        product = lt.sum(matrices * state[0], 1)
        value = lt.sqrt(lt.sum(product.real**2 + product.imag**2, 0))
        return times(1 / lt.maximum(value, 1e-30), product), value

    # A Hermitian, semidefinite matrix keeps a vector's product with its start real and positive.
    start = lt.broadcast_to(reference[:, None], matrices.shape[1:])
    vectors, values = lt.fori_loop(0, _POWER_STEPS, step, (start, lt.zeros_like(start[0].real)))
    return lt.where(values > crop, vectors, 0)


def _matrices(series: Array, waves: list[Array]) -> Iterator[Array]:
    """Sums (coils, coils, *lags) with each axis's (lags, pixels), for a run of pixels at a time."""
    (first, *others), coils = waves, len(series)
    row = coils**2 * math.prod(wave.shape[1] for wave in others)
    if others and row > _BLOCK:
        for column in first.T:
            yield from _matrices(np.tensordot(series, column, (2, 0)), others)
        return
    step = max(_BLOCK // row, 1)
    for start in range(0, first.shape[1], step):
        block = series
        for wave in first[:, start : start + step], *others:
            block = np.tensordot(block, wave, (2, 0))
        yield block.reshape(coils, coils, -1)


def _maps(correlations: Array, reference: Array, shape: Shape, crop: float) -> Array:
    """Each pixel's matrix is the correlations' Fourier series there."""
    angles = (
        2 * np.pi / n * np.outer(np.arange(m) - m // 2, np.arange(n) - n // 2)
        for m, n in zip(correlations.shape[2:], shape, strict=True)
    )
    waves = [np.exp(1j * each).astype(reference.dtype) for each in angles]
    found, size = [], 0
    for block in _matrices(correlations.astype(reference.dtype), waves):
        count = block.shape[-1]
        size = max(size, count)  # a short block is filled up, so that one program serves all
        filled = np.pad(block, [(0, 0), (0, 0), (0, size - count)])
        found.append(gathered(_leading_vectors(filled, reference, crop))[:, :count])
    return np.hstack(found).reshape(-1, *shape)


@public
def espirit(
    kspace: Any,
    *,
    points: Any = None,
    shape: Any = None,
    calibration: int = 24,
    kernel: int = 6,
    threshold: float = 0.02,
    crop: float = 0.8,
) -> Array:
    """Coil maps for `SENSE`, of shape (coils, *image), with unit norm over the coils in each pixel.

    Args:
        kspace: Centred, of shape (coils, *image), with zeros where nothing was sampled. With
            `points` it is (coils, count).
        points: As for `NUFFT`, if the samples are not on a grid.
        shape: The image's. It is needed with `points`, or if `kspace` is a calibration scan alone.
        calibration: The largest side of the fully sampled region at the centre that is used.
        kernel: The side of the patches of k-space, and at most half of that region's.
        threshold: Singular values below this share of the largest are taken for noise.
        crop: The maps are zero where the eigenvalue, which is 1 inside the object, is below this.
    """
    data = gathered(held(kspace, "The k-space"))
    if data.dtype.kind != "c" or data.ndim < 2 or not data.size:
        raise ValueError(
            f"The k-space is {data.dtype}{list(data.shape)}, but must be complex, with the coils "
            "on its first axis."
        )
    if not np.isfinite(data).all():
        raise ValueError("The k-space has samples that are infinite or not a number.")
    if not (2 <= kernel <= calibration and 0 < threshold < 1 and 0 <= crop < 1):
        raise ValueError(
            "espirit needs 2 <= kernel <= calibration, 0 < threshold < 1, 0 <= crop < 1."
        )
    if points is not None and shape is None:
        raise ValueError("With points, espirit needs the image's shape.")
    shape = checked_shape(data.shape[1:] if shape is None else shape)
    if points is not None:
        points = gathered(checked_points(points, shape))
    given = (data.ndim - 1,) if points is None else (*data.shape[1:], len(shape))
    if given != ((len(shape),) if points is None else points.shape):
        raise ValueError(
            f"K-space of shape {data.shape} does not suit an image of shape {shape}.\n"
            "It is (coils, *grid), or (coils, count) for points of shape (count, ndim)."
        )
    if points is None:
        _check_layout(data, calibration)
        region = _sampled_middle(data, calibration)
    else:
        region = _gridded_middle(data, points, shape, calibration)
    sides = region.shape[1:]
    if not region.any() or any(
        side < min(n, _LEAST_SIDE) for side, n in zip(sides, shape, strict=True)
    ):
        raise ValueError(
            f"Only {sides} samples at the centre of k-space are all there, but the maps need "
            f"{_LEAST_SIDE} along each axis.\nIf it is not centred, apply fftshift."
        )
    region = region.astype(complex) / abs(region).max()
    widths = tuple(min(kernel, (side + 1) // 2) for side in sides)
    reference = np.linalg.svd(region.reshape(len(region), -1), full_matrices=False)[0][:, 0]
    return _maps(
        _correlations(region, widths, threshold), reference.astype(data.dtype), shape, crop
    )
