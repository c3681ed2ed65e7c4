"""Deconvolves a blurred, noisy field of galaxies, with starlets and reweighting.

    python examples/deconvolution.py [picture] [--size pixels] [--out folder]

The L1 norm shrinks what it keeps, which dims the sources. Reweighting (Candes, Wakin and Boyd,
2008) lifts the penalty from the coefficients that the last solve found to be large.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from pictures import load_picture, save_comparison
from skimage.data import hubble_deep_field

import lazytensor as lt
from lazytensor import linop

LEVEL, NOISE, REWEIGHTINGS = 3, 0.005, 2
STRENGTH = 3  # of the penalty, in standard deviations of the noise that reaches each plane
KNEE = 3  # the coefficient, in units of the noise, whose weight is halved


def moffat(radius, width):
    """The point-spread function of a telescope under the atmosphere."""
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    psf = (1 + (x**2 + y**2) / width**2) ** -2.5
    return (psf / psf.sum()).astype("float32")


def deconvolve(H, observed):
    """Minimises |H x - observed|^2 / 2 + |weights S x|_1 over x >= 0. Yields each pass's x."""
    S = linop.Starlet(observed.shape, LEVEL)
    point = np.zeros_like(observed)
    point[point.shape[0] // 2, point.shape[1] // 2] = 1
    deviations = NOISE * np.linalg.norm(S @ H.H @ point, axis=(1, 2), keepdims=True)
    first = np.broadcast_to(STRENGTH * deviations, S.output_shape).copy()
    first[-1] = 0  # the smooth plane is not sparse

    f, positive = lt.loss.LeastSquares(H, observed), lt.prox.NonNegative()
    x, weights = observed, first
    for _ in range(1 + REWEIGHTINGS):  # only the first compiles
        began = time.perf_counter()
        result = lt.solvers.primal_dual(f, positive, lt.prox.L1(weights), S, x, tol=1e-4)
        seconds = time.perf_counter() - began
        print(f"  {result.status} in {result.iterations} iterations and {seconds:.1f} s")
        yield (x := result.x)
        weights = first / (1 + abs(S @ x) / (KNEE * NOISE))


def show(sky, path):
    print(f"== Deconvolution of {sky.shape[1]} x {sky.shape[0]} pixels ==")
    H = linop.Convolution(sky.shape, moffat(radius=12, width=3.5))
    observed = H @ sky + NOISE * np.random.default_rng(0).standard_normal(sky.shape, np.float32)
    sparse, *_, reweighted = deconvolve(H, observed)

    panels, bright = {"Truth": sky}, sky >= np.percentile(sky, 99)
    for name, image in ("Observed", observed), ("Starlets", sparse), ("Reweighted", reweighted):
        title = f"{name}: {lt.solvers.psnr(image, sky, 1.0):.1f} dB"
        panels[title] = image
        share = image[bright].sum() / sky[bright].sum()
        print(f"  {title}, and {share:.1%} of the light in the brightest pixels")
    # The square root shows faint galaxies beside bright ones.
    save_comparison({title: np.sqrt(x.clip(0))[None] for title, x in panels.items()}, path)
    print(f"  Pictures: {path}")


def load_sky(path, size):
    """The middle of the picture, in grey, less its background."""
    grey = load_picture(path).mean(0) if path else hubble_deep_field().mean(2, "float32") / 255
    if min(size, *grey.shape) < 16:
        raise ValueError("the field must be at least 16 x 16 pixels.")
    top, left = (max(n - size, 0) // 2 for n in grey.shape)
    field = grey[top : top + size, left : left + size]
    if not (sky := np.maximum(field - np.median(field), 0)).any():
        raise ValueError("the middle of the picture has nothing brighter than its background.")
    return sky


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", nargs="?", type=Path, help="default: Hubble's deep field")
    parser.add_argument("--size", type=int, default=256, help="the field's side (default: 256)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args()
    try:
        sky = load_sky(options.picture, options.size)
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"deconvolution: {error}")
    show(sky, options.out / "deconvolution.png")


if __name__ == "__main__":
    main()
