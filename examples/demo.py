"""Denoises a photograph and fits a lasso, each compiled whole from a few lines of array code.

    python examples/demo.py [picture] [--out folder]

A solver's first argument is its namespace: given `lt` it builds a graph, and given `eager` the
same text runs line by line in NumPy.
"""

import argparse
import functools
import sys
import time
import types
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


def denoise(xp, noisy, weight, tol):
    """Minimises |u - noisy|^2 / 2 + weight TV(u), by Chambolle and Pock's method (2011)."""
    tau, sigma = 0.1, 1.2  # 8 tau sigma < 1

    def step(state):
        u, u_bar, py, px, _, k = state
        py = py + sigma * xp.pad(u_bar[:, 1:] - u_bar[:, :-1], ((0, 0), (0, 1), (0, 0)))
        px = px + sigma * xp.pad(u_bar[..., 1:] - u_bar[..., :-1], ((0, 0), (0, 0), (0, 1)))
        shrink = weight / xp.maximum(xp.sqrt(py**2 + px**2), weight)
        py, px = py * shrink, px * shrink
        div = py - xp.pad(py[:, :-1], ((0, 0), (1, 0), (0, 0)))
        div = div + px - xp.pad(px[..., :-1], ((0, 0), (0, 0), (1, 0)))
        new = (u + tau * (div + noisy)) / (1 + tau)
        return new, 2 * new - u, py, px, xp.mean(abs(new - u)), k + 1

    start = noisy, noisy, xp.zeros_like(noisy), xp.zeros_like(noisy), np.inf, 0
    u, *_, k = xp.while_loop(lambda s: (s[-2] > tol) & (s[-1] < MAX_ITERATIONS), step, start)
    return u, k


def lasso(xp, a, b, weight, rate, tol):
    """Minimises |a x - b|^2 / 2 + weight |x|_1, by FISTA (Beck and Teboulle, 2009)."""

    def step(state):
        x, z, t, _, k = state
        v = z - rate * (a.T @ (a @ z - b))
        new = xp.sign(v) * xp.maximum(abs(v) - rate * weight, 0)
        t_new = (1 + xp.sqrt(1 + 4 * t * t)) / 2
        return new, new + (t - 1) / t_new * (new - x), t_new, xp.max(abs(new - z)), k + 1

    start = xp.zeros(a.shape[1]), xp.zeros(a.shape[1]), 1.0, np.inf, 0
    x, *_, k = xp.while_loop(lambda s: (s[-2] > tol) & (s[-1] < MAX_ITERATIONS), step, start)
    return x, k


def python_while_loop(keep_going, step, state):
    while keep_going(state):
        state = step(state)
    return state


eager = types.SimpleNamespace(**vars(np), while_loop=python_while_loop)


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
    compiled = lt.jit(functools.partial(solver, lt))
    began = time.perf_counter()
    compiled(*arguments)
    first = time.perf_counter() - began
    print(compiled.explain(*arguments), end="\n\n", flush=True)

    (answer, steps), ours = timed(compiled, *arguments)
    (expected, numpy_steps), theirs = timed(solver, eager, *arguments)
    print(f"  lazytensor  {ours * 1e3:8.1f} ms for {steps} iterations (first call {first:.2f} s)")
    print(f"  eager NumPy {theirs * 1e3:8.1f} ms for {numpy_steps} iterations")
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
