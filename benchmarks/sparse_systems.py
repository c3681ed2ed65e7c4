"""Sparse linear systems, eigenvalues and lasso paths, beside SciPy and scikit-learn."""

import importlib.util
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

import lazytensor as lt
from benchmarks.harness import Comparison, Contender, Runner
from benchmarks.topics import Case, Setting, contender

TITLE = "Sparse systems"
ABOUT = (
    "Whole solves from SciPy's matrices, at equal accuracy, with all set-up but compilation. The "
    "linear systems are solved to a relative residual of 1e-8, by GMRES with 20 vectors, and the "
    "eigenvalues to the precision. At each weight of a path, both stop at a duality gap below a "
    "millionth of |b|^2; lazytensor's own rule is stricter."
)
TOLERANCE, GAP = 1e-8, 1e-6


def convection_diffusion(side: int):
    """Central differences for a wind that turns, at cell Péclet numbers of up to a half."""
    x, y = (each.ravel() for each in np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j])
    one = sparse.eye_array(side)
    second = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    first = sparse.diags_array([-0.5, 0.5], offsets=[-1, 1], shape=(side, side))
    wind = sparse.diags_array(0.5 * (1 - x * y)) @ sparse.kron(first, one)
    wind += sparse.diags_array(0.5 * np.sin(np.pi * x)) @ sparse.kron(one, first)
    return sparse.csr_array(sparse.kronsum(second, second) + wind)


def system(setting: Setting, method: str, label: str, **options) -> Case:
    a = convection_diffusion(200 if setting.is_full else 5)
    b = np.ones(a.shape[0])

    def ours():
        solver = getattr(lt.solvers, method)
        return (solver(a, b, tol=TOLERANCE, backend=setting.backend, **options).x,)

    def theirs():
        return getattr(linalg, method)(a, b, rtol=TOLERANCE, **options)[:1]

    contenders = [contender("lazytensor", lambda: ours), contender("SciPy", lambda: theirs)]
    name = f"{label}, convection-diffusion, {len(b):,} unknowns"
    return Case(name, 1, lambda: (linalg.spsolve(a, b),), contenders, {"SciPy": 1.5})


def eigenvalues(setting: Setting, k: int) -> Case:
    side = 150 if setting.is_full else 5
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    a = sparse.csr_array(sparse.kronsum(chain, 0.7 * chain))
    modes = 2 - 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    exact = np.sort(np.add.outer(modes, 0.7 * modes), axis=None)[-k:]
    start = np.random.default_rng(0).standard_normal(side**2)

    def ours():
        return lt.solvers.eigsh(a, k, v0=start, backend=setting.backend)[:1]

    def theirs():
        return linalg.eigsh(a, k, v0=start)[:1]

    contenders = [contender("lazytensor", lambda: ours), contender("SciPy", lambda: theirs)]
    name = f"eigsh, the largest {k} of {side**2:,}"
    return Case(name, 1, lambda: (exact,), contenders, {"SciPy": 1})


def lasso_path(setting: Setting) -> Case:
    rows, columns, density, count = (
        (5000, 20_000, 0.005, 100) if setting.is_full else (9, 5, 0.5, 2)
    )
    rng = np.random.default_rng(0)
    a = sparse.random_array((rows, columns), density=density, format="csc", rng=rng)
    truth = rng.standard_normal(columns) * (np.arange(columns) % 100 == 0)
    b = a @ truth + 0.1 * rng.standard_normal(rows)
    weights = abs(a.T @ b).max() * np.geomspace(1, 0.01, count)

    def objectives(x):
        return (np.sum((a @ x.T - b[:, None]) ** 2, axis=0) / 2 + weights * abs(x).sum(axis=1),)

    def ours():
        f, g = lt.loss.LeastSquares(a, b), lt.prox.L1()
        return lt.solvers.path(f, g, weights, tol=2 * GAP, backend=setting.backend).x

    def theirs(tol=GAP):
        from sklearn.linear_model import lasso_path

        return lasso_path(a, b, alphas=weights / rows, tol=tol, max_iter=100_000)[1].T

    def judged(name, solve, package):
        return Contender(name, lambda _: {"": lambda: Runner(solve, objectives)}, package)

    def expected():
        return objectives(theirs(GAP / 100)) if importlib.util.find_spec("sklearn") else None

    contenders = [judged("lazytensor", ours, "numpy"), judged("scikit-learn", theirs, "sklearn")]
    name = f"Lasso path, {count} weights, {rows:,} x {columns:,} with {a.nnz:,} entries"
    return Case(name, 1, expected, contenders, {"scikit-learn": 1.5})


def comparisons(setting: Setting) -> Iterator[Comparison]:
    yield setting.compare(system(setting, "bicgstab", "BiCGSTAB"))
    yield setting.compare(system(setting, "gmres", "GMRES", restart=20))
    for k in (1, 6) if setting.is_full else (1,):
        yield setting.compare(eigenvalues(setting, k))
    yield setting.compare(lasso_path(setting))
