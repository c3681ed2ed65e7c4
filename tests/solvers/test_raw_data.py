"""No solver calls a wrong x converged, and data in raw units is solved as it comes."""

import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from scipy import sparse

import lazytensor as lt
from lazytensor import linop, loss, prox, solvers
from lazytensor.solvers import ConvergenceWarning
from tests.conftest import compiled_only_in_full
from tests.solvers.test_implicit import sampled
from tests.solvers.test_solvers import METHODS, denoised_signal

datasets = pytest.importorskip("sklearn.datasets")
linear_model = pytest.importorskip("sklearn.linear_model")
norm = np.linalg.norm
full = pytest.mark.full

N, M = 5, 24
KINDS = "columns", "rows", "penalty", "origin", "correlated", "all"


@pytest.fixture(autouse=True)
def _quick(uncompiled):
    pass


def error(x, expected):
    return norm(x - expected) / norm(expected)


def assert_solves(result, expected, share=1e-6):
    assert result.status == "converged"
    assert error(result.x, expected) < share


class Disguised:
    """A problem that is built around its solution z, and then shown for x = z / units + origin."""

    def __init__(self, kind, seed):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        a, weights = rng.standard_normal((M, N)), np.ones(M)
        self.units = 10 ** rng.uniform(-9, 9, N) if kind in ("columns", "all") else np.ones(N)
        if kind in ("rows", "all"):
            weights = 10 ** rng.uniform(-9, 9, M)
        if kind == "penalty":
            weights[0] = 10 ** rng.uniform(2, 9)
        if kind == "correlated":
            a = a[:, :1] + 10 ** rng.uniform(-5, -1) * np.roll(a, 1, 0)
        shift = 10 ** rng.uniform(2, 8) * rng.standard_normal(N) ** (seed % 2)
        self.origin = shift / self.units * (kind in ("origin", "all"))
        self.is_held = np.arange(N) % 3 == 0
        self.z = np.where(self.is_held, 0, rng.standard_normal(N))
        self.pull = 1e-3 * np.median(weights) ** 2
        self.a = np.sort(weights)[::-1, None] * a
        # A symmetric matrix has its rows scaled with its columns.
        self.gram = self.a.T @ self.a if kind == "penalty" else a.T @ a
        self.A = self.a * self.units

    def loss(self, subgradient):
        """Least squares, whose gradient at the solution cancels this."""
        q, r = np.linalg.qr(self.a)
        residual = q @ scipy.linalg.solve_triangular(r.T, self.pull * subgradient, lower=True)
        return self.A, self.a @ self.z + residual + self.A @ self.origin

    def solved(self, name):
        if name == "cg":
            matrix = self.units[:, None] * self.gram * self.units
            return solvers.cg(matrix, self.units * (self.gram @ self.z) + matrix @ self.origin)
        if name in ("cgls", "lsqr"):
            return getattr(solvers, name)(*self.loss(0 * self.z))
        if name == "lbfgs":
            return solvers.lbfgs(loss.Smooth(misfit, args=self.loss(0 * self.z)), np.zeros(N))
        if self.origin.any():
            subgradient, g = -1.0 * self.is_held, prox.Box(self.origin - 1e30 * ~self.is_held)
        else:
            subgradient = np.sign(self.z) + 0.5 * self.is_held
            g = prox.L1(self.pull * self.units)
        return (METHODS | {"minimize": minimize})[name](
            loss.LeastSquares(*self.loss(subgradient)), g, np.zeros(N)
        )

    def error(self, x):
        x = x - self.origin
        return max(error(x * self.units, self.z), error(x, self.z / self.units))


def misfit(x, a, b):
    return lt.sum((a @ x - b) ** 2)


def minimize(f, g, x0):
    return solvers.minimize(f + g, x0)


def check_honesty(name, seeds):
    for kind in KINDS:
        for seed in seeds:
            problem = Disguised(kind, seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                result = problem.solved(name)
            if result.status == "converged":
                assert problem.error(result.x) < 0.01, (kind, seed)
            elif name != "generalized":  # whose terms stay split
                assert kind in ("penalty", "rows", "all"), (kind, seed, result.status)


EVERY = "cg", "cgls", "lsqr", "lbfgs", "minimize", *METHODS


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", ["cg", "lsqr", "minimize"])
def test_no_unit_or_origin_makes_a_wrong_x_converged(name, monkeypatch):
    if name == "minimize":  # whose thousands of iterations outweigh a compilation
        monkeypatch.setenv("LAZYTENSOR_BACKEND", "cpu")
    check_honesty(name, [0])


@full
@pytest.mark.parametrize("name", EVERY)
def test_no_unit_or_origin_deceives_any_solver(name, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "cpu")
    check_honesty(name, range(12))


def table(name):
    options = {"scaled": False} if name == "diabetes" else {}
    return getattr(datasets, f"load_{name}")(return_X_y=True, **options)


@compiled_only_in_full
def test_one_column_of_the_breast_cancer_table_is_regressed_on_the_others(backend):
    x = table("breast_cancer")[0]
    result = solvers.lsqr(x[:, 1:], x[:, :1], backend=backend)
    best, (squares,), *_ = np.linalg.lstsq(x[:, 1:], x[:, 0])
    assert_solves(result, best)
    assert result.history["cost"][-1] == pytest.approx(squares / 2)


@pytest.mark.parametrize("name", sampled(["wine", "breast_cancer", "diabetes", "digits"], "wine"))
def test_unscaled_tables_are_fitted(name):
    x, target = table(name)
    a, zero = np.c_[x, np.ones(len(x))], np.zeros(x.shape[1] + 1)
    f, labels = loss.LeastSquares(a, target[:, None]), target >= target.mean()
    assert_solves(solvers.cgls(sparse.csr_array(a), target), np.linalg.lstsq(a, target)[0])
    lasso = linear_model.LassoLars(1 / len(a), fit_intercept=False, eps=1e-18).fit(a, target)
    assert_solves(solvers.minimize(f + prox.L1(1.0), zero), lasso.coef_, 1e-4)
    model = linear_model.LogisticRegression(
        fit_intercept=False, tol=1e-14, solver="newton-cholesky"
    )
    result = solvers.minimize(loss.Logistic(a, labels) + prox.Ridge(1.0), zero)
    assert_solves(result, model.fit(a, labels).coef_[0], 1e-4)


def test_wamplers_polynomial_has_its_certified_coefficients():
    a = np.vander(np.arange(21.0), 6, increasing=True)  # NIST StRD, Wampler1 and Wampler2
    for certified in np.ones(6), 0.1 ** np.arange(6):
        np.testing.assert_allclose(solvers.lsqr(a, a @ certified).x, certified, rtol=1e-8)


@pytest.mark.full
@pytest.mark.parametrize("solver", [solvers.cg, solvers.lsqr])
def test_hilberts_matrix_is_solved_or_said_to_be_beyond_the_precision(solver):
    x = np.random.default_rng(0).standard_normal(20)
    assert_solves(solver(a := scipy.linalg.hilbert(7), a @ x[:7]), x[:7])
    for n in 12, 20:
        with pytest.warns(ConvergenceWarning, match="stalled"):
            solver(a := scipy.linalg.hilbert(n), a @ x[:n])


def test_of_many_solutions_the_shortest_is_found():
    rng = np.random.default_rng(1)
    dummies = np.c_[np.ones(60), np.eye(4)[rng.integers(0, 4, 60)], rng.normal(6e4, 2e4, 60)]
    for a in dummies, rng.standard_normal((5, 9)) * np.geomspace(0.01, 100, 9):
        b = rng.standard_normal(len(a))
        assert_solves(solvers.lsqr(a, b), np.linalg.pinv(a) @ b)


def chain(n):
    return sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)).tolil()


@pytest.mark.parametrize("n", [50, pytest.param(3000, marks=full)])
def test_a_boundary_value_may_be_set_by_a_penalty(n):
    stiffness, load = chain(n), np.full(n, 0.01)
    stiffness[0, 0] = load[0] = 1e10
    expected = sparse.linalg.spsolve(stiffness := stiffness.tocsr(), load)
    assert_solves(solvers.cg(stiffness, load[:, None]), expected, 1e-4)


@full
def test_large_problems_are_not_deceived_either(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_BACKEND", "cpu")
    rng = np.random.default_rng(2)
    a, x = sparse.random_array((9000, 3000), density=0.004, rng=rng), rng.standard_normal(3000)
    units = 10 ** rng.uniform(-5, 5, 3000)
    assert_solves(solvers.lsqr(a * units, a @ x), x / units)
    assert_solves(solvers.cg(stiffness := chain(3000).tocsr(), stiffness @ x), x, 1e-3)
    assert_solves(solvers.lsqr(stiffness := chain(500).tocsr(), stiffness @ x[:500]), x[:500], 1e-3)
    weighted = loss.LeastSquares(linop.Diagonal(units), x)
    assert_solves(solvers.fista(weighted, prox.NonNegative(), 0 * x), np.maximum(x / units, 0))


@pytest.mark.parametrize("name", sampled(["minimize", "primal_dual", "admm"], "primal_dual"))
@pytest.mark.parametrize("n", [60, pytest.param(300, marks=full)])
def test_a_pedestal_changes_no_denoised_step(name, n):
    signal = np.repeat([0, 1, 0.3], n // 3) + 0.1 * np.random.default_rng(0).standard_normal(n)
    f, g, zero = loss.LeastSquares(None, signal + 101_325), prox.TV(0.5), np.zeros(n)
    arguments = {"minimize": [f + g], "primal_dual": [None, f, g, None], "admm": [f, g, None]}
    result = getattr(solvers, name)(*arguments[name], zero)
    assert result.status == "converged"
    assert error(result.x - 101_325, denoised_signal(signal, 0.5)) < 0.01


@pytest.mark.parametrize("kind", sampled(["operator", "function", "matrix"], "operator"))
def test_an_ill_posed_deblurring_stops_promptly_and_amplifies_little_noise(kind):
    t, rng = np.arange(200), np.random.default_rng(0)
    blur, truth = linop.Convolution(200, np.exp(-(np.arange(-20, 21) ** 2) / 18)), np.sin(t / 20)
    matrix = blur.to_scipy() @ np.eye(200)
    data = matrix @ truth + 0.01 * rng.standard_normal(200)
    A = {"operator": blur, "function": linop.from_function(blur.matvec, 200), "matrix": matrix}
    result = solvers.cgls(A[kind], data)
    assert result.status == "converged" and result.iterations < 400
    assert error(result.x, truth) < 0.3


def test_a_place_is_found_far_from_the_origin():
    origin, place = np.array([5e5, 5.4e6]), np.array([30.0, 40.0])
    anchors = origin + np.array([[0, 0], [100, 0], [0, 100], [90, 80]])
    ranges = norm(anchors - origin - place, axis=1)
    result = solvers.lbfgs(lambda x: lt.sum((norm(anchors - x, axis=1) - ranges) ** 2), origin + 50)
    assert result.status == "converged" and error(result.x - origin, place) < 1e-6


def test_a_faint_peak_is_fitted_and_one_beyond_the_data_is_not_called_so():
    t, truth = np.linspace(2, 8, 80), np.array([3e-8, 5, 0.7])

    def peak(p):
        return p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2))

    def squares(p):
        return lt.sum((peak(p) - peak(truth)) ** 2)

    result = solvers.lbfgs(squares, np.array([2e-8, 5.4, 1.0]))
    assert result.status == "converged"
    np.testing.assert_allclose(result.x, truth, rtol=1e-8)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        solvers.lbfgs(squares, np.array([2e-8, 90, 1.0]))


def test_a_maximum_is_not_taken_for_a_minimum():
    result = solvers.lbfgs(lambda x: (norm(x) ** 2 - 4) ** 2, np.zeros(2))
    assert result.status == "converged" and norm(result.x) == pytest.approx(2)


@pytest.mark.parametrize("name", sampled(["lbfgs", "lsqr", "cg", *METHODS], "lsqr"))
def test_the_state_of_another_problem_starts_anew(name):
    def solve(a, b, **options):
        if name in ("lsqr", "cg"):
            return getattr(solvers, name)(a.T @ a, a.T @ b, **options)
        if name == "lbfgs":
            return solvers.lbfgs(loss.LeastSquares(a, b), np.zeros(N), **options)
        return METHODS[name](loss.LeastSquares(a, b), prox.L1(0.0), np.zeros(N), **options)

    rng = np.random.default_rng(3)
    a, b = rng.standard_normal((M, N)), rng.standard_normal(M)
    for first in solve(a, b), solve(a, b, tol=0, max_iter=2):
        for other in (a, -b), (9 * a, b[::-1]):
            result = solve(*other, state=first.state, tol=0, max_iter=300)
            assert error(result.x, np.linalg.lstsq(*other)[0]) < 1e-3
            assert_solves(solve(*other, state=first.state), np.linalg.lstsq(*other)[0], 1e-3)


def test_a_slow_iteration_is_not_taken_for_a_finished_one():
    with pytest.warns(ConvergenceWarning, match="not yet near"):
        solvers.iterate(lambda x: x + 1e-8 * (2 - x), np.ones(1), tol=1e-6, max_iter=20)
    with pytest.warns(ConvergenceWarning, match="not yet near"):
        solvers.power_iteration(np.diag([1.0, 2, 3]) + 1e7 * np.eye(3), max_iter=20)


def test_twin_columns_are_told_apart_among_many():
    rng = np.random.default_rng(0)
    a, x = rng.standard_normal((80, 40)), rng.standard_normal(40)
    a[:, 1], x[:2] = a[:, 0] + 1e-6 * a[:, 1], (10, -10)
    assert_solves(solvers.minimize(loss.Huber(a, a @ x, 1.0), 0 * x), x)


@full
def test_a_large_matrix_of_differences_is_not_taken_for_a_blur():
    x = np.random.default_rng(0).standard_normal(2100) + 3
    a = sparse.eye_array(len(x)) - sparse.eye_array(len(x), k=-1)
    assert_solves(solvers.lsqr(a.tocsr(), a @ x), x)


def test_entries_that_only_a_nuclear_norm_holds_are_not_adrift():
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((10, 2)) @ rng.standard_normal((2, 8))
    is_seen, x = rng.random(matrix.shape) < 0.6, 0 * matrix
    for _ in range(2000):  # Soft-Impute
        u, s, vh = np.linalg.svd(np.where(is_seen, matrix, x), full_matrices=False)
        x = u * np.maximum(s - 1, 0) @ vh
    result = solvers.fista(
        lambda x: lt.sum((is_seen * (x - matrix)) ** 2) / 2, prox.Nuclear(1.0), 0 * x
    )
    assert_solves(result, x)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:This line repeats")
def test_a_long_function_is_traced_once_for_its_review():
    traces = []

    def long(x):
        traces.append(x)
        y = x
        for k in range(500):
            y = y + lt.sin(y + k) / 1e4
        return lt.sum((y - np.array([1.0, 2])) ** 2 * np.array([1e6, 1]))

    result = solvers.lbfgs(long, np.zeros(2))
    assert len(traces) < 8
    y = result.x
    for k in range(500):
        y = y + np.sin(y + k) / 1e4
    assert result.status == "converged"
    np.testing.assert_allclose(y, [1, 2], rtol=1e-8)


SECONDS, WAVELENGTHS = np.linspace(60, 5000, 60), np.linspace(600, 700, 200)
LINE = 2 * np.exp(-((WAVELENGTHS - 656.3) ** 2) / 8) + 1


def decay(p):
    return lt.sum((p[0] * lt.exp(-p[1] * SECONDS) + p[2] - 3 * np.exp(-SECONDS / 900) - 10) ** 2)


def peak(p):
    return lt.sum((p[0] * lt.exp(-(((WAVELENGTHS - p[1]) / p[2]) ** 2)) + p[3] - LINE) ** 2)


@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (decay, [1.0, 1, 1]),
        pytest.param(peak, [1.0, 1, 1, 1], marks=full),
        pytest.param(peak, [1.0, 550, 3, 1], marks=full),
        pytest.param(lambda x: -lt.exp(-((x[0] - 50) ** 2)), [0.0], marks=full),
    ],
)
def test_a_plateau_is_no_minimum_and_x_stays_where_it_was(f, x0):
    with pytest.warns(ConvergenceWarning, match="start nearer"):
        result = solvers.minimize(f, np.array(x0))
    assert result.status == "stalled"
    assert result.x[0] == pytest.approx(x0[0])


@pytest.mark.parametrize(
    ("f", "least"),
    [
        pytest.param(lambda x: (x[0] - 2) ** 2 + 3, 3, id="unused"),
        pytest.param(lambda x: (x[0] * x[1] + 1) ** 2 + 3, 3, id="saddle"),
        pytest.param(lambda x: lt.sum(lt.maximum(np.array([3, 0]) - x, 0) ** 2), 0, id="hinge"),
        pytest.param(lambda x: lt.sum((x - 2) ** 4) + 1, 1, id="quartic", marks=full),
    ],
)
def test_a_flat_minimum_is_no_plateau(f, least):
    result = solvers.minimize(f, np.ones(2))
    assert result.status == "converged"
    assert float(f(lt.asarray(result.x))) == pytest.approx(least, abs=1e-10)
