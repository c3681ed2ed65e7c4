"""Compressed-sensing MRI by FISTA with Haar wavelets, in a text that every GPU library can run."""

import numpy as np

from benchmarks.problems import Problem

NAME, LEVELS, WEIGHT = "mri", 3, 0.01


def _shrink(xp, x):
    return x * (xp.maximum(xp.abs(x) - WEIGHT, 0) / (xp.abs(x) + 1e-12))


def _mixed(a, b, c, d):
    """Haar's transform of four neighbours, which is its own inverse."""
    return (a + b + c + d) / 2, (a - b + c - d) / 2, (a + b - c - d) / 2, (a - b - c + d) / 2


def _denoised(xp, x, levels: int):
    if not levels:
        return x
    coarse, *details = _mixed(x[::2, ::2], x[::2, 1::2], x[1::2, ::2], x[1::2, 1::2])
    a, b, c, d = _mixed(_denoised(xp, coarse, levels - 1), *(_shrink(xp, each) for each in details))
    return xp.stack([xp.stack([a, b], -1), xp.stack([c, d], -1)], 1).reshape(x.shape)


def step(xp, state, data):
    (x, y, t), (mask, samples) = state, data
    residual = mask * xp.fft.fft2(y, norm="ortho") - samples
    new = _denoised(xp, y - xp.fft.ifft2(residual, norm="ortho"), LEVELS)
    later = (1 + xp.sqrt(1 + 4 * t * t)) / 2
    return new, new + (t - 1) / later * (new - x), later


def load(is_full: bool) -> Problem:
    side, rng = 256 if is_full else 16, np.random.default_rng(0)
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    mask = (rng.random(radius.shape) < 0.05 / (radius + 0.05)).astype(np.float32)
    image = np.fft.fftshift((radius < 0.4) + 0.5 * (radius < 0.15))
    samples = (mask * np.fft.fft2(image, norm="ortho")).astype(np.complex64)
    start = np.zeros_like(samples), np.zeros_like(samples), np.ones((), np.float32)
    return Problem(NAME, step, 200 if is_full else 3, start, (mask, samples))
