"""Denoises a photograph and fits a lasso, each compiled whole from plain NumPy.

    python examples/demo.py [picture] [--out folder]

Each solver runs twice: under `lt.compile`, and as it stands.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
from pictures import load_picture, save_comparison
from skimage.data import camera
from skimage.metrics import peak_signal_noise_ratio
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from sklearn.preprocessing import PolynomialFeatures, scale

import lazytensor as lt

NOISE = 0.1
MAX_ITERATIONS = 20_000


def denoise(noisy, weight, tol):
    """Minimises |u - noisy|^2 / 2 + weight TV(u), by Chambolle and Pock's method (2011)."""
    tau, sigma = 0.1, 1.2  # 8 tau sigma < 1
    u = u_bar = noisy
    py, px = np.zeros_like(noisy), np.zeros_like(noisy)
    for k in range(1, MAX_ITERATIONS + 1):  # noqa: B007
        py[:, :-1] += sigma * (u_bar[:, 1:] - u_bar[:, :-1])
        px[..., :-1] += sigma * (u_bar[..., 1:] - u_bar[..., :-1])
        shrink = weight / np.maximum(np.sqrt(py**2 + px**2), weight)
        py *= shrink
        px *= shrink
        div = py + px
        div[:, 1:] -= py[:, :-1]
        div[..., 1:] -= px[..., :-1]
        old, u = u, (u + tau * (div + noisy)) / (1 + tau)
        u_bar = 2 * u - old
        if np.mean(abs(u - old)) <= tol:
            break
    return u, k


def lasso(a, b, weight, rate, tol):
    """Minimises |a x - b|^2 / 2 + weight |x|_1, by FISTA (Beck and Teboulle, 2009)."""
    x, z, t = np.zeros(a.shape[1]), np.zeros(a.shape[1]), 1.0
    for k in range(1, MAX_ITERATIONS + 1):  # noqa: B007
        v = z - rate * (a.T @ (a @ z - b))
        old, x = x, np.sign(v) * np.maximum(abs(v) - rate * weight, 0)
        if np.max(abs(x - z)) <= tol:
            break
        t_old, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
        z = x + (t_old - 1) / t * (x - old)
    return x, k


def timed(function, *arguments):
    """The result, and the best time of as many calls as begin within half a second."""
    times = []
    while sum(times) < 0.5:
        began = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - began)
    return result, min(times)


def race(solver, *arguments):
    """Runs a solver compiled and in NumPy, prints how each did, and gives the compiled answer."""
    compiled = lt.compile(solver, strict=True)
    began = time.perf_counter()
    compiled(*arguments)
    first = time.perf_counter() - began
    print(compiled.explain(*arguments), end="\n\n", flush=True)

    (answer, steps), ours = timed(compiled, *arguments)
    (expected, numpy_steps), theirs = timed(solver, *arguments)
    print(f"  lazytensor  {ours * 1e3:8.1f} ms for {steps} iterations (first call {first:.2f} s)")
    print(f"  plain NumPy {theirs * 1e3:8.1f} ms for {numpy_steps} iterations")
    print(f"  Speed-up: {theirs / ours:.1f} times")
    print(f"  The answers differ by at most {np.max(abs(answer - expected)):.1g}")
    return answer


def show_denoising(clean, path):
    """`clean` is (channels, height, width), from 0 to 1. Each channel is denoised on its own."""
    print(f"== Total-variation denoising of {clean.shape[2]} x {clean.shape[1]} pixels ==\n")
    noisy = clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    denoised = race(denoise, noisy, 0.08, 1e-5)
    before, after = (peak_signal_noise_ratio(clean, u, data_range=1) for u in (noisy, denoised))
    print(f"  PSNR: {before:.1f} dB with noise added, {after:.1f} dB denoised")
    panels = {f"With noise: {before:.1f} dB": noisy, f"Denoised: {after:.1f} dB": denoised}
    save_comparison(panels, path)
    print(f"  Before and after: {path}\n")


def show_lasso():
    print("== Lasso on scikit-learn's diabetes data, with the products of its features ==\n")
    features, target = load_diabetes(return_X_y=True)
    products = PolynomialFeatures(interaction_only=True, include_bias=False)
    a, b = scale(products.fit_transform(features)), scale(target)
    weight = 0.05 * np.max(abs(a.T @ b))
    x = race(lasso, a, b, weight, 1 / np.linalg.norm(a, 2) ** 2, 1e-10)

    reference = Lasso(weight / len(b), fit_intercept=False, tol=1e-10).fit(a, b).coef_
    for name, w in ("lazytensor", x), ("scikit-learn", reference):
        objective = np.sum((a @ w - b) ** 2) / 2 + weight * np.sum(abs(w))
        kept = f"{np.count_nonzero(w)} of {len(w)} features"
        print(f"  Objective: {objective:.8f} with {kept} ({name})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", nargs="?", type=Path, help="default: scikit-image's camera")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args()
    try:
        clean = (
            load_picture(options.picture) if options.picture else camera()[None] / np.float32(255)
        )
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"demo: {error}")
    show_denoising(clean, options.out / "denoised.png")
    show_lasso()


if __name__ == "__main__":
    main()
