"""Reconstructs a CT slice from few noisy views, by filtered back-projection and total variation.

    python examples/tomography.py [picture] [--size pixels] [--views count] [--fan] [--out folder]

Too few views leave streaks in a filtered back-projection. Of all the images that fit those views,
the one with least total variation has none (Sidky, Kao and Pan, 2006).
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from pictures import load_picture, save_comparison
from skimage.data import shepp_logan_phantom
from skimage.transform import resize

import lazytensor as lt

NOISE = 0.01  # of the mean line integral


def scanner(shape, views, is_fan):
    angles = np.linspace(0, 2 * np.pi if is_fan else np.pi, views, endpoint=False)
    return lt.linop.Radon(shape, angles, source_distance=2 * shape[0] if is_fan else None)


def reconstruct(A, sinogram, deviation):
    """The weight is about half the noise that the adjoint brings to a pixel."""
    weight = 0.5 * deviation * np.sqrt(len(sinogram))
    objective = lt.loss.LeastSquares(A, sinogram) + lt.prox.TV(weight) + lt.prox.NonNegative()
    began = time.perf_counter()
    result = lt.solvers.minimize(objective, np.zeros(A.input_shape, "float32"))
    seconds = time.perf_counter() - began
    print(
        f"  {result.status} in {result.iterations} iterations and {seconds:.1f} s, with compiling"
    )
    return result.x


def show(truth, views, is_fan, path):
    print(f"== CT of {len(truth)} x {len(truth)} pixels from {views} views ==")
    A = scanner(truth.shape, views, is_fan)
    exact = A @ truth
    deviation = NOISE * exact.mean()
    sinogram = exact + deviation * np.random.default_rng(0).standard_normal(exact.shape, "float32")

    panels = {"Truth": truth[None]}
    for name, image in {
        "Filtered back-projection": A.fbp(sinogram),
        "Total variation": reconstruct(A, sinogram, deviation),
    }.items():
        panels[title := f"{name}: {lt.solvers.psnr(image, truth, 1.0):.1f} dB"] = image[None]
        print(f"  {title}")
    save_comparison(panels, path)
    print(f"  Pictures: {path}")


def load_slice(path, size):
    """A square in grey, with nothing outside the circle that every view sees."""
    grey = load_picture(path).mean(0) if path else shepp_logan_phantom()
    rows, columns = (axis - size // 2 for axis in np.ogrid[:size, :size])
    return (resize(grey, (size, size)) * (np.hypot(rows, columns) < size // 2)).astype("float32")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", nargs="?", type=Path, help="default: Shepp and Logan's phantom")
    parser.add_argument("--size", type=int, default=256, help="the slice's side (default: 256)")
    parser.add_argument("--views", type=int, default=40, help="their number (default: 40)")
    parser.add_argument("--fan", action="store_true", help="scan a whole turn with a fan beam")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args()
    try:
        if options.size < 16 or options.views < 1:
            raise ValueError("a scan needs a side of 16 pixels or more, and at least one view.")
        truth = load_slice(options.picture, options.size)
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"tomography: {error}")
    show(truth, options.views, options.fan, options.out / "tomography.png")


if __name__ == "__main__":
    main()
