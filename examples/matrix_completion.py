"""Recovers a matrix of low rank from a third of its entries, by penalising its nuclear norm.

python examples/matrix_completion.py [--size side] [--out folder]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import lazytensor as lt

RANK, SEEN_SHARE, NOISE = 4, 1 / 3, 0.02


def tartan(side, rng):
    """A sum of products of stripes, with a root mean square of 1."""
    rows, columns = np.repeat(rng.standard_normal((2, side, RANK)), 3, axis=1)[:, :side]
    matrix = rows @ columns.T
    return (matrix / np.sqrt(np.mean(matrix**2))).astype("float32")


def complete(entries, mask, weight, **options):
    f = lt.loss.LeastSquares(lt.linop.Diagonal(mask), entries)
    return lt.solvers.fista(f, lt.prox.Nuclear(weight), entries, tol=1e-5, **options)


def draw(pictures, history, file):
    figure = Figure(figsize=(14, 3.7), layout="constrained")
    *panels, curve = figure.subplots(1, len(pictures) + 1)
    colours = colormaps["RdBu_r"].with_extremes(bad="dimgrey")
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture, cmap=colours, vmin=-3, vmax=3, interpolation="nearest")
        panel.set_title(title)
        panel.set_axis_off()
    curve.semilogy(history["measured_at"], history["error"], label="relative error")
    curve.semilogy(1 + np.arange(len(history["residual"])), history["residual"], label="residual")
    curve.set_xlabel("iteration")
    curve.legend(frameon=False)
    figure.savefig(file, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=150, help="rows and columns (default: 150)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.size < 3 * RANK:
        parser.error(f"--size must be at least {3 * RANK}")
    options.out.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    truth = tartan(options.size, rng)
    mask = rng.random(truth.shape) < SEEN_SHARE
    entries = mask * (truth + NOISE * rng.standard_normal(truth.shape, "float32"))
    weight = 2.5 * NOISE * np.sqrt(SEEN_SHARE * options.size)  # just above the noise's own norm

    metrics = {"error": lambda x: lt.solvers.nrmse(x, truth)}
    result = complete(entries, mask, weight, metrics=metrics, every=5, progress=True)
    error, rank = metrics["error"](result.x), np.linalg.matrix_rank(result.x)
    print(f"{result.status} after {result.iterations} iterations: rank {rank}, error {error:.1%}")

    pictures = {
        f"Truth, of rank {RANK}": truth,
        f"Seen: {mask.mean():.0%}, with noise": np.where(mask, entries, np.nan),
        f"Completed: rank {rank}, error {error:.1%}": result.x,
    }
    draw(pictures, result.history, options.out / "matrix_completion.png")
    print(f"Picture: {options.out / 'matrix_completion.png'}")


if __name__ == "__main__":
    main()
