"""Compressed-sensing MRI: wavelet-sparse images from Cartesian multi-coil and radial scans.

    python examples/mri.py [picture] [--size pixels] [--out folder]
    python examples/mri.py --kspace scan.npy [--points points.npy --size pixels]

Scans of the picture are simulated. Measured k-space is a centred (coils, height, width) array with
zeros where nothing was sampled, and its centre fully sampled. With --points, of shape (..., 2) and
in radians, it is (coils, ...). The coils' maps are found from the k-space itself.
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
from lazytensor import linop

LEVEL, COILS, NOISE = 3, 8, 0.005


def reconstruct(A, data, weight):
    """Minimises |A x - data|^2 / 2 + weight |W x|_1."""
    # The wavelet transform is orthogonal only on sides that divide by 2**LEVEL.
    margins = [(0, -n % 2**LEVEL) for n in A.input_shape]
    crop = linop.Pad(A.input_shape, margins).H
    W = linop.Wavelet(crop.input_shape, "db4", LEVEL)
    f, g = lt.loss.LeastSquares(A @ crop, data), lt.prox.L1(weight) @ W

    began = time.perf_counter()
    result = lt.solvers.fista(f, g, np.zeros(W.input_shape, "complex64"), tol=1e-4)
    seconds = time.perf_counter() - began
    print(f"  {result.status} in {result.iterations} iterations; {seconds:.1f} s with compilation")
    return abs(crop @ result.x)


def noisy(data, rng):
    real, imaginary = NOISE * rng.standard_normal((2, *data.shape), np.float32)
    return data + real + 1j * imaginary


def coordinates(shape):
    """Of each pixel, as a complex number whose parts run from -1 to 1."""
    y, x = np.meshgrid(*((np.arange(n) - n // 2) * 2 / n for n in shape), indexing="ij")
    return x + 1j * y


def cartesian(image, rng):
    """A ring of coils, and a sixth of k-space, most of it near the centre."""
    z = coordinates(image.shape)
    maps = 1 / (z - 1.8 * np.exp(2j * np.pi * np.arange(COILS) / COILS)[:, None, None]) ** 2
    maps = (maps / np.linalg.norm(maps, axis=0)).astype("complex64")
    mask = rng.random(image.shape) < 0.08 + np.exp(-((abs(z) / 0.33) ** 2))
    print(f"== {COILS} coils, {mask.mean():.0%} of a Cartesian grid ==")
    A = linop.SENSE(maps, mask)
    kspace = mask * noisy(A @ image, rng)
    return abs(A.H @ kspace), reconstruct(A, kspace, weight=0.002)


def radial(image, rng):
    """One coil, and golden-angle spokes, a quarter as many as Nyquist's criterion asks."""
    side = max(image.shape)
    spokes = round(np.pi / 2 * side / 4)
    print(f"== One coil, {spokes} radial spokes ==")
    radii = np.linspace(-np.pi, np.pi, 2 * side, endpoint=False)
    k = np.outer(np.exp(1j * np.pi * (5**0.5 - 1) / 2 * np.arange(spokes)), radii).ravel()
    points = np.stack([k.real, k.imag], 1)
    F = linop.NUFFT(points, image.shape, eps=1e-3) / image.size**0.5
    samples, D = noisy(F @ image, rng), evening(points, image.shape)
    return abs(F.H @ (D @ (D @ samples))), reconstruct(D @ F, D @ samples, weight=0.004)


def evening(points, shape):
    """Weighting each sample by the share of k-space around it evens out the operator's spectrum."""
    return linop.Diagonal(np.sqrt(linop.density_compensation(points, shape) * np.prod(shape)))


def show_simulations(image, folder):
    rng = np.random.default_rng(0)
    for scan in cartesian, radial:
        plain, sparse = scan(image, rng)
        before, after = (lt.solvers.psnr(x, image, 1.0) for x in (plain, sparse))
        print(f"  PSNR: {before:.1f} dB by the adjoint, {after:.1f} dB reconstructed")
        panels = {
            "Truth": image,
            f"Adjoint: {before:.1f} dB": plain,
            f"Compressed sensing: {after:.1f} dB": sparse,
        }
        save(panels, folder / f"mri_{scan.__name__}.png")


def show_measured(scan, folder):
    A, kspace, maps = scan
    plain = abs(A.H @ kspace)
    scale = np.percentile(plain, 99.8)
    sparse = reconstruct(A, kspace / scale, weight=0.003)
    white = np.percentile(sparse, 99.8)
    panels = {
        "First coil's map": abs(maps[0]),
        "Adjoint": plain / scale / white,
        "Compressed sensing": sparse / white,
    }
    save(panels, folder / "mri_measured.png")


def save(panels, path):
    save_comparison({title: image[None] for title, image in panels.items()}, path)
    print(f"  Pictures: {path}\n")


def load_array(path):
    with path.expanduser().open("rb") as file:
        return np.lib.format.read_array(file)


def load_scan(path, points_path, size):
    """The forward model, the data that it is to fit, and the coils' maps."""
    kspace = load_array(path)
    if kspace.dtype.kind != "c" or (kspace.ndim < 2 if points_path else kspace.ndim != 3):
        raise ValueError(
            f"{path} holds {kspace.dtype}{list(kspace.shape)}, but k-space must be complex, and "
            "(coils, height, width) or, with --points, (coils, samples)."
        )
    if len(kspace) > kspace.shape[-1]:
        raise ValueError(f"{path} has shape {kspace.shape}, but the coils must come first.")
    kspace = kspace.astype("complex64")
    if not points_path:
        mask, maps = kspace.any(0), linop.espirit(kspace)
        print(f"== {len(kspace)} coils, {mask.mean():.0%} of a {mask.shape} grid, as measured ==")
        return linop.SENSE(maps, mask), kspace, maps
    points, kspace = np.atleast_2d(load_array(points_path)), kspace.reshape(len(kspace), -1)
    points, shape = points.reshape(-1, points.shape[-1]), (size, size)
    maps, D = linop.espirit(kspace, points=points, shape=shape), evening(points, shape)
    print(f"== {len(kspace)} coils, {len(points)} samples that reach {abs(points).max():.2f} ==")
    return D @ linop.SENSE(maps, points=points, eps=1e-3) / size, D.weights * kspace, maps


def load_image(path, size):
    image = load_picture(path).mean(0) if path else shepp_logan_phantom()
    shape = [round(n * size / max(image.shape)) for n in image.shape]
    if min(shape) < 16:
        raise ValueError(f"the image would be {shape[1]} x {shape[0]}, but needs sides of 16.")
    return resize(image, shape).astype("float32")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("picture", nargs="?", type=Path, help="default: the Shepp-Logan phantom")
    source.add_argument("--kspace", type=Path, help="a measured scan, as a .npy file")
    parser.add_argument("--points", type=Path, help="where it was sampled, if not on a grid")
    parser.add_argument("--size", type=int, default=256, help="the longer side (default: 256)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args()
    if options.points and not options.kspace:
        parser.error("--points needs --kspace")
    try:
        if options.kspace:
            show, data = show_measured, load_scan(options.kspace, options.points, options.size)
        else:
            show, data = show_simulations, load_image(options.picture, options.size)
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"mri: {error}")
    show(data, options.out)


if __name__ == "__main__":
    main()
