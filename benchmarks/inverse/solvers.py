"""Library solvers beside PyProximal, SciPy and scikit-learn."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from benchmarks import workloads
from benchmarks.isolation import environment
from benchmarks.problems import Problem
from benchmarks.topics import Case, Setting, contender

TV_STEP = 0.35  # both of them, as in workloads.tv_step


def ours(setting: Setting, iterations: int, solver, *arguments, **options):
    def build():
        placed = setting.placed(arguments)
        fixed = {"max_iter": iterations, "tol": 0, "backend": setting.backend, **options}
        return lambda: (solver(*placed, **fixed).x,)

    return contender("lazytensor", build)


def our_denoising(setting: Setting, iterations: int, noisy, weight):
    terms = None, lt.loss.LeastSquares(None, noisy), lt.prox.TV(weight), None
    steps = {"tau": TV_STEP, "sigma": TV_STEP}
    return ours(setting, iterations, lt.solvers.primal_dual, *terms, noisy, **steps)


def tv_denoising(setting: Setting) -> Case:
    side, iterations = (512, 200) if setting.is_full else (12, 5)
    problem = Problem("", workloads.tv_step, iterations, *workloads.make_tv(side))
    noisy, weight = problem.data

    def with_pyproximal():
        with environment(CUPY_PYLOPS="0"):  # or importing it fails where CuPy has no GPU
            import pylops
            import pyproximal
            from pyproximal.optimization.primaldual import PrimalDual

        gradient = pylops.Gradient(noisy.shape, kind="forward", edge=False, dtype=noisy.dtype)
        terms = pyproximal.L2(b=noisy.ravel()), pyproximal.L21(2, weight), gradient
        step = np.float32(TV_STEP)
        return lambda: (
            PrimalDual(*terms, noisy.ravel(), step, step, niter=iterations).reshape(noisy.shape),
        )

    contenders = [
        our_denoising(setting, iterations, noisy, weight),
        contender("PyProximal", with_pyproximal, "pyproximal"),
    ]
    name = f"TV denoising, {side}², float32"
    return Case(name, iterations, lambda: problem.eager()[:1], contenders, {"PyProximal": 25})


def poisson_matrix(side: int):
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(chain, chain, format="csr")


def sparse_cg(setting: Setting) -> Case:
    side, iterations = (512, 200) if setting.is_full else (6, 5)
    a, b = poisson_matrix(side), workloads.normal(side**2, dtype=np.float64)

    def with_scipy():
        return linalg.cg(a, b, rtol=0, maxiter=iterations)[:1]

    contenders = [
        ours(setting, iterations, lt.solvers.cg, a, b),
        contender("SciPy", lambda: with_scipy),
    ]
    name = f"Sparse CG, {side**2:,} unknowns, float64"
    return Case(name, iterations, with_scipy, contenders, {"SciPy": 1.5})


def coordinate_descent(setting: Setting) -> Case:
    (rows, columns), sweeps = ((1000, 2000), 50) if setting.is_full else ((8, 12), 3)
    # Correlated columns, so that the sweeps end before either has converged.
    noise = workloads.normal(rows, columns, dtype=np.float64)
    a = np.asfortranarray(noise + workloads.normal(rows, 1, seed=2))
    b = a @ (workloads.normal(columns, seed=1) * (np.arange(columns) % 20 == 0))
    weight = 0.01 * np.max(abs(a.T @ b))

    def with_scikit_learn():
        from sklearn.linear_model import Lasso

        model = Lasso(weight / rows, fit_intercept=False, copy_X=False, max_iter=sweeps, tol=0)

        def fit():
            with warnings.catch_warnings(action="ignore"):  # that it has not converged
                return (model.fit(a, b).coef_,)

        return fit

    def in_numpy():
        x, r = np.zeros(columns), b.copy()
        for j in np.tile(np.arange(columns), sweeps):
            r += x[j] * a[:, j]
            pull = a[:, j] @ r
            x[j] = np.sign(pull) * max(abs(pull) - weight, 0) / (a[:, j] @ a[:, j])
            r -= x[j] * a[:, j]
        return (x,)

    terms = lt.loss.LeastSquares(a, b), lt.prox.L1(weight)
    contenders = [
        ours(setting, sweeps, lt.solvers.coordinate_descent, *terms, np.zeros(columns)),
        contender("scikit-learn", with_scikit_learn, "sklearn"),
    ]
    name = f"Coordinate descent, {rows} x {columns}, float64"
    return Case(name, sweeps, in_numpy, contenders, {"scikit-learn": 1})


CASES = tv_denoising, sparse_cg, coordinate_descent
