"""Fits the lasso for a whole path of weights in one compiled call, and picks one by validation.

python examples/lasso_path.py [--weights count] [--out folder]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lasso_path
from sklearn.preprocessing import scale

import lazytensor as lt

TRAINING_ROWS = 300


@lt.jit
def path(a, b, weights):
    """Each member of the vmap stops when it has converged."""

    def fit(weight):
        f, g = lt.loss.LeastSquares(a, b), lt.prox.L1(weight)
        result = lt.solvers.fista(f, g, lt.zeros(a.shape[1]), tol=1e-9)
        return result.x, result.status, result.iterations

    return lt.vmap(fit)(weights)


def draw(weights, coefficients, errors, names, file):
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(weights, coefficients, label=names)
    left.set(title="Coefficients", xscale="log", xinverted=True)
    figure.legend(loc="outside left center", frameon=False)
    right.plot(weights, errors, color="black")
    right.set_title("Mean squared error on held-out rows")
    for panel in left, right:
        panel.axvline(weights[errors.argmin()], color="grey", linestyle=":")
        panel.set_xlabel("weight")
    figure.savefig(file, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--weights", type=int, default=100, help="how many (default: 100)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder (default: out)")
    options = parser.parse_args(arguments)
    if options.weights < 2:
        parser.error("--weights must be at least 2")
    options.out.mkdir(parents=True, exist_ok=True)

    data = load_diabetes()
    (a, held_a), (b, held_b) = (
        np.split(scale(x), [TRAINING_ROWS]) for x in (data.data, data.target)
    )
    weights = np.max(abs(a.T @ b)) * np.geomspace(1, 1e-3, options.weights)
    path(a, b, weights)  # compiles
    began = time.perf_counter()
    coefficients, status, iterations = path(a, b, weights)
    print(
        f"{np.sum(status == 'converged')} of {len(weights)} fits converged, in "
        f"{iterations.sum()} iterations and {1e3 * (time.perf_counter() - began):.1f} ms"
    )
    reference = lasso_path(a, b, alphas=weights / len(b), tol=1e-12, max_iter=10**5)[1].T
    print(f"They differ from scikit-learn's by at most {abs(coefficients - reference).max():.1g}")

    errors = np.mean((coefficients @ held_a.T - held_b) ** 2, axis=1)
    print(f"The weight {weights[errors.argmin()]:.3g} predicts the held-out rows best")
    draw(weights, coefficients, errors, data.feature_names, options.out / "lasso_path.png")
    print(f"Picture: {options.out / 'lasso_path.png'}")


if __name__ == "__main__":
    main()
