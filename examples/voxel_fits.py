"""Maps perfusion and diffusion in a simulated MRI slice, by a bounded fit in every voxel.

    python examples/voxel_fits.py [--size 256] [--out folder]

The model is intravoxel incoherent motion: blood loses its signal quickly with the diffusion
weighting b, and tissue slowly.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lazytensor as lt

B = np.array([0, 10, 20, 30, 40, 60, 80, 100, 150, 200, 300, 400, 500, 600, 800, 1000])  # s/mm²
NOISE = 8.0
START = [1000, 0.15, 0.03, 1e-3]
BOUNDS = [0, 0, 4e-3, 1e-4], [5000, 0.7, 0.3, 3e-3]
# The centre and half axes of an ellipse, and the model's parameters within it.
REGIONS = [
    ((0, 0, 0.9, 0.75), (900, 0.12, 0.02, 1.3e-3)),
    ((-0.35, 0.1, 0.35, 0.45), (1100, 0.3, 0.06, 1.0e-3)),
    ((0.45, -0.15, 0.2, 0.3), (1300, 0.22, 0.03, 1.9e-3)),
    ((-0.3, 0.2, 0.12, 0.12), (1200, 0.08, 0.03, 0.6e-3)),
]


def signal(b, s0, perfusion, pseudo_diffusion, diffusion):
    blood, tissue = np.exp(-b * pseudo_diffusion), np.exp(-b * diffusion)
    return s0 * (perfusion * blood + (1 - perfusion) * tissue)


def phantom(size):
    """The parameters of each voxel, which are NaN outside the body."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    truth = np.full((size, size, len(START)), np.nan)
    for (x0, y0, width, height), parameters in REGIONS:
        truth[np.hypot((x - x0) / width, (y - y0) / height) < 1] = parameters
    return truth


def draw(truth, found, deviations, path):
    figure = Figure(figsize=(11, 6), layout="constrained")
    rows = ("Perfusion fraction", 1, 1), ("Diffusion (µm²/ms)", 3, 1e3)
    for panels, (name, k, unit) in zip(figure.subplots(2, 3), rows, strict=True):
        top = 1.2 * unit * np.nanmax(truth[..., k])
        maps = {"true": (truth, top), "fitted": (found, top), "deviation": (deviations, top / 10)}
        for axes, (kind, (values, most)) in zip(panels, maps.items(), strict=True):
            figure.colorbar(axes.imshow(unit * values[..., k], vmin=0, vmax=most), shrink=0.8)
            axes.set_title(f"{name}, {kind}")
            axes.set_axis_off()
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=256, help="voxels across (default: 256)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)

    truth = phantom(options.size)
    body = ~np.isnan(truth[..., 0])
    data = signal(B, *truth[body].T[:, :, None])
    data += NOISE * np.random.default_rng(0).standard_normal(data.shape)

    for call in "with compilation", "again":
        began = time.perf_counter()
        fit = lt.solvers.curve_fit(signal, B, data, START, bounds=BOUNDS)
        print(f"{len(data):,} fits in {time.perf_counter() - began:.2f} s, {call}")

    found, deviations = np.full((2, *truth.shape), np.nan)
    found[body], deviations[body] = fit.x, np.sqrt(np.diagonal(fit.covariance, axis1=1, axis2=2))
    covered = abs(found - truth)[body, 3] < 2 * deviations[body, 3]
    print(f"{np.mean(fit.status == 'converged'):.1%} converged")
    print(f"{covered.mean():.0%} have the true diffusion within two deviations")
    draw(truth, found, deviations, options.out / "voxel_fits.png")
    print(f"The picture: {options.out / 'voxel_fits.png'}")


if __name__ == "__main__":
    main()
