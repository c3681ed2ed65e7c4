"""Every solver reaches the optimum that an independent one finds, in any units, from any start."""

import functools
import warnings

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from scipy import sparse

import lazytensor as lt
from lazytensor import loss, prox, solvers
from lazytensor.solvers import ConvergenceWarning
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, assert_same, uniform

linear_model = pytest.importorskip("sklearn.linear_model")
norm = np.linalg.norm

A, B, WEIGHT = uniform((20, 8)) + 0.3, uniform(20, seed=1), 0.4
ZERO = np.zeros(8)
F, G = loss.LeastSquares(A, B), prox.L1(WEIGHT)
LIPSCHITZ = norm(A, 2) ** 2


def lasso(weight=WEIGHT, **settings):
    model = linear_model.ElasticNet(weight / len(B), fit_intercept=False, tol=1e-14)
    return model.set_params(**{"l1_ratio": 1, "max_iter": 10**5} | settings).fit(A, B).coef_


def objective(x):
    return norm(A @ x - B) ** 2 / 2 + WEIGHT * abs(x).sum()


BEST = lasso()
METHODS = {
    "forward_backward": solvers.forward_backward,
    "fista": solvers.fista,
    "plain fista": functools.partial(solvers.fista, restart=None),
    "greedy fista": functools.partial(solvers.fista, restart="greedy"),
    "backtracking": functools.partial(solvers.fista, backtracking=True),
    "pogm": solvers.pogm,
    "generalized": lambda f, g, x0, **options: solvers.generalized_forward_backward(
        f, [0.25 * g, 0.75 * g], x0, **options
    ),
    "Condat-Vu": lambda f, g, x0, **options: solvers.primal_dual(f, None, g, None, x0, **options),
    "Chambolle-Pock": lambda f, g, x0, **options: solvers.primal_dual(
        None, g, f, None, x0, **options
    ),
    "admm": lambda f, g, x0, **options: solvers.admm(f, g, None, x0, **options),
    "fast admm": lambda f, g, x0, **options: solvers.admm(f, g, None, x0, fast=True, **options),
    "douglas_rachford": solvers.douglas_rachford,
    "coordinate_descent": solvers.coordinate_descent,
}


@pytest.fixture(autouse=True)
def quick_and_strict(uncompiled):
    """Unless a test names another back end, nothing is compiled. An unexpected warning fails."""
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        yield


def assert_solves(result, expected, error=1e-7):
    assert result.status == "converged"
    assert_close(result.x, expected, single=error, double=error)


def check_lasso(name, backend):
    result = METHODS[name](F, G, ZERO, tol=1e-10, backend=backend)
    assert_solves(result, BEST)
    assert result.history["cost"][-1] == pytest.approx(objective(BEST), rel=1e-7)
    before = lt.cache_info()
    g = prox.L1(2 * WEIGHT)
    other = METHODS[name](
        loss.LeastSquares(A, -B), g, ZERO, tol=1e-11, max_iter=9999, backend=backend
    )
    assert_solves(other, -lasso(2 * WEIGHT))
    assert lt.cache_info() == before


@pytest.mark.parametrize("name", METHODS)
def test_the_lasso_is_solved_and_a_new_one_needs_no_trace(name):
    check_lasso(name, "numpy")


def test_fista_solves_the_lasso_on_every_back_end(backend):
    check_lasso("fista", backend)


@pytest.mark.full
@pytest.mark.parametrize("name", METHODS)
def test_the_lasso_is_solved_on_every_back_end(name, backend):
    check_lasso(name, backend)


@pytest.mark.parametrize(
    "name",
    [n if n in ("fista", "admm") else pytest.param(n, marks=pytest.mark.full) for n in METHODS],
)
def test_single_precision_converges_alike_in_any_units_and_from_any_start(name):
    def solve(scale, start):
        f = loss.LeastSquares(A.astype("f"), (scale * B).astype("f"))
        result = METHODS[name](f, prox.L1(scale * WEIGHT), (start * BEST).astype("f"))
        assert_solves(result, (scale * BEST).astype("f"), 5e-4)
        assert result.history["cost"].dtype == np.float32
        return result.iterations

    counts = [solve(scale, 0) for scale in (1, 1e-6, 1e6)]
    assert max(counts) <= 1.3 * min(counts)
    assert solve(1, 1.01) <= counts[0]
    solve(1, -1000)


@pytest.mark.parametrize("name", ["fista", "pogm", "Condat-Vu", "fast admm"])
def test_resuming_changes_no_bit(name):
    solve = functools.partial(METHODS[name], F, G, ZERO, tol=0)
    assert_same(solve(max_iter=9, state=solve(max_iter=6).state).x, solve(max_iter=15).x)


def test_fista_keeps_its_bound_where_forward_backward_does_not():
    # Nesterov's worst function: a chain, along which news travels one link at each step.
    n, count = 400, 200
    chain, first = np.eye(n + 1, n) - np.eye(n + 1, n, -1), np.eye(n + 1)[0]
    best = np.linalg.lstsq(chain, first)[0]
    f, least = loss.LeastSquares(sparse.csr_array(chain), first), 0.5 / (n + 1)
    bound = 2 * 4 * norm(best) ** 2 / np.arange(2, count + 2) ** 2
    options = {"step": 0.25, "tol": 0, "max_iter": count, "metrics": {"exact": f}}
    fast = solvers.fista(f, None, np.zeros(n), restart=None, **options).history
    slow = solvers.forward_backward(f, None, np.zeros(n), **options).history
    assert np.all(fast["exact"] <= fast["cost"] + 1e-15)
    assert np.all(fast["cost"] - least <= bound)
    assert slow["exact"][-1] - least > bound[-1]


@pytest.mark.parametrize("solver", [solvers.forward_backward, solvers.fista, solvers.pogm])
@pytest.mark.parametrize("g", [G, prox.Box(-1, 1)], ids=["free", "boxed"])
def test_a_long_step_diverges_even_if_it_cannot_overflow(solver, g):
    with pytest.warns(ConvergenceWarning, match="too long"):
        assert solver(F, g, ZERO, step=3 / LIPSCHITZ, max_iter=30).status == "diverged"
    exact = loss.LeastSquares(A.astype("f"), (A @ BEST).astype("f"))
    assert (
        solver(exact, None, ZERO.astype("f"), step=1 / LIPSCHITZ, tol=0, max_iter=400).status
        == "max_iter"
    )


def test_a_step_that_rounding_swallows_does_not_converge():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert solvers.fista(F, G, ZERO + 1, step=1e-20, max_iter=3).status == "max_iter"


def test_long_primal_and_dual_steps_diverge():
    solve = functools.partial(solvers.primal_dual, None, G, loss.LeastSquares(None, B), A, ZERO)
    step = LIPSCHITZ**-0.5
    with pytest.warns(ConvergenceWarning, match="too long"):
        assert solve(tau=3 * step, sigma=3 * step).status == "diverged"
    with pytest.warns(ConvergenceWarning, match="too long"):
        solvers.primal_dual(F, prox.Box(-1, 1), G, None, ZERO, tau=3 / LIPSCHITZ, sigma=0.01)
    for steps in {"tau": step, "sigma": step}, {"tau": step}, {"sigma": step}:
        assert_solves(solve(**steps, tol=1e-10), BEST)


@pytest.mark.parametrize("name", METHODS)
def test_nan_diverges(name):
    with pytest.warns(ConvergenceWarning, match="NaN"):
        assert METHODS[name](loss.LeastSquares(A, B * np.nan), G, ZERO).status == "diverged"


def test_complex_unknowns_and_real_ones_with_complex_data():
    a, b = A + 1j * A[::-1], B + 1j * B[::-1] ** 2
    f = loss.LeastSquares(a, b)
    for solver in solvers.fista, solvers.coordinate_descent, METHODS["admm"]:
        x = solver(f, G, ZERO + 0j, tol=1e-11).x
        pull = a.conj().T @ (b - a @ x)
        assert x.any() and np.all(abs(pull) <= WEIGHT + 1e-8)
        assert_close(
            pull[x != 0][abs(x[x != 0]) > 1e-8], WEIGHT * np.sign(x[abs(x) > 1e-8]), double=1e-7
        )
    with pytest.raises(TypeError, match="real=True"):
        solvers.fista(f, G, ZERO)
    expected = scipy.optimize.nnls(np.vstack([a.real, a.imag]), np.r_[b.real, b.imag])[0]
    assert_solves(solvers.fista(f, prox.NonNegative(), ZERO, real=True, tol=1e-10), expected)


def test_coordinate_descent_fits_the_elastic_net_and_signs():
    solve = functools.partial(solvers.coordinate_descent, F, x0=ZERO, tol=1e-10)
    assert_solves(solve(prox.ElasticNet(np.full(8, 0.3), 0.1)), lasso(l1_ratio=0.75))
    assert_solves(solve(G + prox.NonNegative()), lasso(positive=True))
    empty = loss.LeastSquares(np.c_[A, 0 * B], B)
    assert_solves(solvers.coordinate_descent(empty, G, np.ones(9), tol=1e-10), np.r_[BEST, 0])


@compiled_only_in_full
def test_a_path_under_vmap_and_a_weights_gradient(backend):
    def program(weights):
        def solve(weight):
            return solvers.fista(F, prox.L1(weight), ZERO, tol=1e-11, max_iter=500)

        return lt.vmap(solve)(weights), lt.grad(lambda w: solve(w).x.sum())(weights[0])

    weights = np.array([WEIGHT, 1, 99])
    path, slope = lt.jit(program, backend=backend)(weights)
    assert np.all(path.status == "converged")
    assert_close(path.x, np.array([lasso(weight) for weight in weights]), double=1e-7)
    active = A[:, BEST != 0]
    expected = -np.linalg.solve(active.T @ active, np.sign(BEST[BEST != 0])).sum()
    assert slope == pytest.approx(expected, rel=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("name", METHODS)
def test_every_solver_can_be_mapped_and_differentiated(name):
    def total(weight):
        return METHODS[name](F, prox.L1(weight), ZERO, tol=1e-11, max_iter=2000).x.sum()

    weights = np.array([WEIGHT, 1])
    slopes = lt.jit(lt.vmap(lt.grad(total)), backend="numpy")(weights)
    expected = [(lasso(w + 1e-4) - lasso(w - 1e-4)).sum() / 2e-4 for w in weights]
    assert_close(slopes, np.array(expected), double=1e-4)


def rosenbrock(x):
    return lt.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@compiled_only_in_full
def test_lbfgs_descends_rosenbrocks_valley(backend):
    result = solvers.lbfgs(rosenbrock, np.array([-1.2, 1, 0.5]), tol=1e-10, backend=backend)
    assert_solves(result, np.ones(3))
    assert result.iterations < 80


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.full
def test_plain_functions_are_minimised_in_single_precision_and_any_units(scale):
    def misfit(x, a, b):
        return lt.sum((a @ x - b) ** 2) / 2

    f = loss.Smooth(misfit, args=(A.astype("f"), (scale * B).astype("f")))
    x0, fit = ZERO.astype("f"), np.linalg.lstsq(A, B)[0]
    assert_solves(solvers.minimize(f, x0), (scale * fit).astype("f"), 1e-4)
    assert_solves(
        solvers.minimize(f + prox.L1(scale * WEIGHT), x0), (scale * BEST).astype("f"), 1e-4
    )


def test_lbfgs_says_when_there_is_no_minimum():
    with pytest.warns(ConvergenceWarning, match="bounded below"):
        assert solvers.lbfgs(lt.sum, ZERO).status == "diverged"


def test_logistic_regression_matches_scikit_learn():
    model = linear_model.LogisticRegression(C=2, fit_intercept=False, tol=1e-12, solver="newton-cg")
    result = solvers.minimize(loss.Logistic(A, B > 0) + prox.Ridge(0.5), ZERO, tol=1e-10)
    assert_solves(result, model.fit(A, B > 0).coef_[0])


@pytest.mark.full
def test_poisson_regression_matches_expectation_maximisation():
    a, counts, x = abs(A), np.round(9 * abs(B)), np.ones(8)
    for _ in range(20_000):
        x *= a.T @ (counts / (a @ x)) / a.sum(axis=0)
    f, g = loss.Poisson(a, counts), prox.NonNegative()
    assert_solves(solvers.minimize(f + g, np.ones(8), tol=1e-9), x, 1e-6)
    assert_solves(solvers.fista(f, g, np.full(8, 50.0), tol=1e-9), x, 1e-6)


def denoised_signal(noisy, weight):
    """The dual of one-dimensional TV denoising is least squares in a box."""
    differences = np.diff(np.eye(len(noisy)), axis=0)
    dual = scipy.optimize.lsq_linear(differences.T, noisy, (-weight, weight), "bvls")
    return noisy - differences.T @ dual.x


@compiled_only_in_full
def test_total_variation_by_every_route(backend):
    f, g, expected = loss.LeastSquares(None, B), prox.TV(0.3, tol=1e-13), denoised_signal(B, 0.3)
    assert_solves(solvers.minimize(f + g, B, tol=1e-9, backend=backend), expected)
    if backend == "numpy":
        assert_solves(solvers.admm(f, g, None, B, tol=1e-9), expected)
        assert_solves(solvers.fista(f, g, B), expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.full
def test_problems_without_a_smooth_term_find_their_own_units(scale):
    # Least absolute deviations under a constraint, and a projection by linear programming.
    identity = np.eye(20)
    program = scipy.optimize.linprog(
        np.r_[ZERO, np.ones(40)], A_eq=np.c_[A, identity, -identity], b_eq=B
    )
    b = scale * B
    deviations = prox.Custom(lambda v, tau, b: b + prox.L1().prox(v - b, tau), args=(b,))
    result = solvers.minimize(deviations @ A + prox.NonNegative(), ZERO, tol=1e-8)
    assert_solves(result, scale * program.x[:8], 1e-5)
    nearest = solvers.douglas_rachford(prox.L2Ball(scale, b), prox.L1(), 0 * b, tol=1e-9)
    level = scipy.optimize.brentq(lambda t: norm(np.clip(B, -t, t)) - 1, 0, 1, xtol=1e-14)
    assert_solves(nearest, scale * (B - np.clip(B, -level, level)), 1e-6)


@pytest.mark.full
def test_minimize_splits_many_terms_as_cvxpy_solves_them():
    cp = pytest.importorskip("cvxpy")
    shape, a, b = (5, 6), uniform((25, 30)), uniform(25, seed=3)
    W = lt.linop.Wavelet(shape, "db2", 1)
    terms = loss.Huber(a, b, 0.3) + prox.TV(0.05) + prox.L1(0.02) @ W + prox.Box(-0.1, 0.2)
    result = solvers.minimize(terms + prox.Nuclear(0.1), np.zeros(shape), tol=1e-8)

    x = cp.Variable(shape)
    flat, wavelet = cp.vec(x, "C"), W.to_scipy() @ np.eye(30)
    down, across = (np.diff(np.eye(n), axis=0, append=np.eye(n)[-1:]) for n in shape)
    slopes = cp.vstack([cp.vec(down @ x, "C"), cp.vec(x @ across.T, "C")])
    cost = cp.sum(cp.huber(a @ flat - b, 0.3)) / 2 + 0.05 * cp.sum(cp.norm(slopes, axis=0))
    cost += 0.02 * cp.norm1(wavelet @ flat) + 0.1 * cp.normNuc(x)
    cp.Problem(cp.Minimize(cost), [x >= -0.1, x <= 0.2]).solve("CLARABEL")
    assert_solves(result, x.value, 1e-3)


def test_monitoring_adds_no_pass_over_memory():
    a, image = np.zeros((256, 512), "f"), np.zeros((256, 256), "f")
    f = loss.LeastSquares(a, a[:, 0])
    plan = solvers.explain(solvers.fista, f, G, a[0], step=1.0, backend="cpu")
    assert plan.kernels_per_iteration == 2 and plan.bytes_per_iteration < 1.1 * a.nbytes
    denoising = loss.LeastSquares(None, image) + prox.TV(0.1)
    terms = None, *denoising._parts, None
    plan = solvers.explain(solvers.primal_dual, *terms, image, tau=0.1, backend="cpu")
    assert plan.kernels_per_iteration == 2 and plan.bytes_per_iteration < 11.5 * image.nbytes
    plan = solvers.explain(solvers.minimize, denoising, image, backend="cpu")
    assert plan.kernels_per_iteration == 2 and plan.bytes_per_iteration < 11.5 * image.nbytes


def test_metrics_match_scikit_image():
    metrics = pytest.importorskip("skimage.metrics")
    truth = 1e-5 * uniform((12, 9))
    x, extent = truth + 1e-6 * uniform((12, 9), seed=1), np.ptp(truth)
    expected = [
        metrics.peak_signal_noise_ratio(truth, x, data_range=extent),
        metrics.normalized_root_mse(truth, x),
        metrics.structural_similarity(truth, x, data_range=extent),
    ]
    assert_close([f(x, truth) for f in (solvers.psnr, solvers.nrmse, solvers.ssim)], expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: solvers.fista(F, G, ZERO, max_iters=3), "fista has no option 'max_iters'"),
        (lambda: solvers.fista(F, G, ZERO, step=0), "step must be positive"),
        (lambda: solvers.fista(F, G, ZERO, restart="often"), "restart is 'often'"),
        (lambda: solvers.fista(F, G, B), r"LeastSquares takes an array of shape \(8,\)"),
        (lambda: solvers.pogm(F, G, ZERO, state=solvers.fista(F, G, ZERO).state), "another method"),
        (lambda: solvers.fista(G, F, ZERO), "L1 is not smooth"),
        (lambda: solvers.fista(F, G @ A, ZERO), "no closed-form prox"),
        (lambda: solvers.fista(F, prox.NonNegative, ZERO), "g must be a term"),
        (lambda: solvers.fista(F, G @ lt.linop.FFT(8), ZERO), "the prox of L1 @"),
        (lambda: solvers.pogm(rosenbrock, G, ZERO), "rosenbrock has no known Lipschitz"),
        (lambda: solvers.admm(G, G, A, ZERO), "quadratic f or an orthogonal L"),
        (lambda: solvers.coordinate_descent(F, prox.TV(1), ZERO), "TV couples"),
        (lambda: solvers.minimize(F + prox.L0(1) @ A, ZERO), "not convex"),
    ],
)
def test_mistakes_are_refused_by_name(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
