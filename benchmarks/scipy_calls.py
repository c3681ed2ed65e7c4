"""Times functions that call SciPy, untouched under `lt.compile`, beside themselves."""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import fft, linalg, ndimage, signal, special

import lazytensor as lt
from benchmarks.harness import Comparison
from benchmarks.topics import Case, Setting, contender

TITLE = "SciPy under `lt.compile`"
ABOUT = "Time per call with `strict=True`, beside the same function run by Python."


def edges_and_texture(image):
    smooth = ndimage.gaussian_filter(ndimage.median_filter(image, 3), 2.0)
    slope = np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1))
    mean = ndimage.uniform_filter(image, 7)
    variance = ndimage.uniform_filter(image * image, 7) - mean * mean
    return ndimage.maximum_filter(slope, 3) + variance - ndimage.laplace(smooth)


def linear_filters(image):
    band = ndimage.gaussian_filter(image, 1.0) - ndimage.gaussian_filter(image, 3.0)
    return image + 2 * ndimage.convolve(band, np.ones((3, 3)) / 9) - 0.1 * ndimage.laplace(image)


def warp(image):
    rows, columns = np.indices(image.shape)
    places = np.array([rows + 3 * np.sin(columns / 20), columns + 3 * np.sin(rows / 20)])
    return ndimage.map_coordinates(image, places, mode="mirror")


def diffusion_by_cosines(image):
    decay = np.exp(-1e-5 * np.arange(len(image), dtype=image.dtype) ** 2)
    for _ in range(5):
        image = np.tanh(fft.idctn(fft.dctn(image) * decay * decay[:, None]))
    return image


def recursive_filter(image):
    return signal.lfilter(*signal.butter(4, 0.2), image, axis=0) + signal.lfilter(
        [1], [1, -0.9], image
    )


def propagators(image):
    state, rates = np.ones(6), image[:6, :6].astype(float)
    for step in range(len(image)):
        state = linalg.expm((rates - rates.T) / (1 + step)) @ state
    return state


def tail_probabilities(image):
    return special.gammaincc(3, 9 * image) + special.erf(image)


PROGRAMS = (
    *(edges_and_texture, linear_filters, warp, diffusion_by_cosines),
    *(recursive_filter, propagators, tail_probabilities),
)


def _runner(function, image):
    return lambda: (function(image),)


def _ours(function, image, setting: Setting):
    return _runner(
        lt.compile(function, backend=setting.backend, strict=True), setting.placed(image)
    )


def comparisons(setting: Setting) -> Iterator[Comparison]:
    side = 1024 if setting.is_full else 16
    image = np.random.default_rng(0).random((side, side), np.float32)
    for function in PROGRAMS if setting.is_full else PROGRAMS[1::3]:
        contenders = [
            contender("lazytensor", functools.partial(_ours, function, image, setting)),
            contender("SciPy", functools.partial(_runner, function, image)),
        ]
        yield setting.compare(Case(function.__name__, 1, _runner(function, image), contenders, {}))
