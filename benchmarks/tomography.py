"""Times sparse-view CT with total variation, beside PyProximal with a sparse projector."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import lazytensor as lt
from benchmarks.harness import Comparison, Runner, best_times, require
from benchmarks.isolation import environment
from benchmarks.topics import Setting

TITLE = "Tomography"
ABOUT = (
    "Least squares with total variation and non-negativity, for noisy views of Shepp and Logan's "
    "phantom in float64. lazytensor's time is a whole call of `minimize` with default arguments. "
    "PyProximal's `PrimalDual` has the same projector as a pair of SciPy CSR matrices, and stops "
    "as soon as it is within 1e-5 of the objective that lazytensor reached. Its step and the "
    "weight of its gradient block are the best of a search by hand. Neither that, its matrices nor "
    "either side's norm is timed. Its time is scaled up from a sample of 40 iterations."
)

SAMPLE, MOST, CHECKED, CLOSE = 40, 4000, 10, 1e-5


class Scan(NamedTuple):
    side: int
    views: int
    weight: float
    # By hand: sigma |L|^2 for the projector and for the gradient, over the projector's |A|^2.
    stiffness: tuple[float, float]

    @property
    def angles(self) -> np.ndarray:
        return np.linspace(0, np.pi, self.views, endpoint=False)


FULL = Scan(128, 30, 1.0, (0.05, 0.15)), Scan(256, 45, 1.0, (0.025, 0.06))
TINY = (Scan(16, 6, 0.3, (0.3, 3.0)),)


def projector(scan: Scan) -> scipy.sparse.csr_array:
    """scikit-image's, as a matrix: each ray sums bilinear samples a pixel apart."""
    n, views = scan.side, []
    along, across = np.mgrid[:n, :n] - n // 2
    for cos, sin in zip(np.cos(scan.angles), np.sin(scan.angles), strict=True):
        row, column = along * cos - across * sin + n // 2, along * sin + across * cos + n // 2
        i = np.floor(row) + np.reshape([0, 0, 1, 1], (4, 1, 1))
        j = np.floor(column) + np.reshape([0, 1, 0, 1], (4, 1, 1))
        weights = (1 - abs(row - i)) * (1 - abs(column - j))
        kept = (i >= 0) & (i < n) & (j >= 0) & (j < n) & (weights > 0)
        places = np.broadcast_to(across + n // 2, i.shape)[kept], (i * n + j)[kept]
        entries = weights[kept], tuple(each.astype("int32") for each in places)
        views.append(scipy.sparse.csr_array(entries, (n, n * n)))
    return scipy.sparse.vstack(views, "csr")


class Problem:
    def __init__(self, scan: Scan) -> None:
        require("skimage")
        from skimage import data, transform

        self.scan, self.shape, self.matrix = scan, (scan.side, scan.side), projector(scan)
        exact = self.matrix @ transform.resize(data.shepp_logan_phantom(), self.shape).ravel()
        self.b = exact + 0.01 * exact.mean() * np.random.default_rng(0).standard_normal(exact.shape)

    def objective(self, x: np.ndarray) -> float:
        x, misfit = x.reshape(self.shape), self.matrix @ x.ravel() - self.b
        slopes = np.diff(x, axis=0, append=x[-1:]), np.diff(x, axis=1, append=x[:, -1:])
        value = misfit @ misfit / 2 + self.scan.weight * np.hypot(*slopes).sum()
        return value if x.min() >= 0 else np.inf

    def ours(self, setting: Setting) -> Runner:
        A = lt.linop.Radon(self.shape, self.scan.angles)
        A, b, x0 = setting.placed((A, self.b.reshape(A.output_shape), np.zeros(self.shape)))
        terms = lt.loss.LeastSquares(A, b) + lt.prox.TV(self.scan.weight) + lt.prox.NonNegative()
        return Runner(lambda: lt.solvers.minimize(terms, x0, backend=setting.backend))

    def theirs(self, stiffness: tuple[float, float]):
        """A function of the number of iterations, and of a callback."""
        require("pyproximal")
        with environment(CUPY_PYLOPS="0"):  # or importing it fails where CuPy has no GPU
            import pylops
            import pyproximal
            from pyproximal.optimization.primaldual import PrimalDual

        A, transpose, (m, n) = self.matrix, self.matrix.T.tocsr(), self.matrix.shape
        norm = scipy.sparse.linalg.svds(A, 1, v0=np.ones(min(m, n)), tol=1e-3)[1][0]
        scale = norm * np.sqrt(stiffness[1] / stiffness[0] / 8)
        gradient = pylops.Gradient(self.shape, sampling=1 / scale, edge=False, kind="forward")
        K = pylops.VStack([pylops.FunctionOperator(A.dot, transpose.dot, m, n), gradient])
        duals = pyproximal.L2(b=self.b), pyproximal.L21(2, self.scan.weight / scale)
        terms = pyproximal.Box(lower=0), pyproximal.VStack(duals, nn=[m, 2 * n])
        steps = 0.99 / (sum(stiffness) * norm**2), stiffness[0]
        return lambda count, callback=None: PrimalDual(
            *terms, K, np.zeros(n), *steps, niter=count, callback=callback
        )

    def iterations_to(self, goal: float, solve) -> int:
        class Arrived(Exception):
            pass

        def watch(x: np.ndarray) -> None:
            nonlocal count
            if (count := count + 1) % CHECKED == 0 and self.objective(x) <= goal:
                raise Arrived

        count = 0
        try:
            solve(MOST, watch)
        except Arrived:
            return count
        raise AssertionError(f"it has not reached the objective in {MOST} iterations")


def compare(scan: Scan, setting: Setting) -> Comparison:
    comparison = Comparison(f"{scan.side} x {scan.side} pixels from {scan.views} views")
    problem = Problem(scan)
    runners, repeats = {"lazytensor": problem.ours(setting)}, {"lazytensor": 1.0}
    result = runners["lazytensor"].run()
    if result.status != "converged":
        raise AssertionError(f"minimize ended as {result.status}")
    comparison.facts["lazytensor"] = {"iterations": int(result.iterations)}
    try:
        solve = problem.theirs(scan.stiffness)
        goal = (1 + CLOSE) * problem.objective(lt.to_host(result.x))
        needed = problem.iterations_to(goal, solve)
    except Exception as error:
        comparison.record_failure("PyProximal", error)
    else:
        runners["PyProximal"] = Runner(functools.partial(solve, SAMPLE))
        repeats["PyProximal"], comparison.facts["PyProximal"] = (
            needed / SAMPLE,
            {"iterations": needed},
        )
        comparison.notes.append(f"{result.iterations} iterations, and PyProximal's {needed}.")
    for name, seconds in best_times(runners, setting.rounds).items():
        comparison.times[name] = {"": seconds * repeats[name]}
    return comparison


def comparisons(setting: Setting) -> Iterator[Comparison]:
    for scan in FULL if setting.is_full else TINY:
        yield setting.judged(compare(scan, setting), {"PyProximal": 3})
