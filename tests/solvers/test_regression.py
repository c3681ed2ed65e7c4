"""Intercepts, sample weights, the multinomial loss and paths agree with NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

import lazytensor as lt
from lazytensor import loss, prox, solvers
from tests.conftest import BACKENDS, compiled_only_in_full
from tests.helpers import assert_close, uniform

models = pytest.importorskip("sklearn.linear_model")
pytestmark = pytest.mark.usefixtures("uncompiled")

ROWS, COLUMNS = 30, 6
TABLE = (uniform((ROWS, COLUMNS)) + 1.5) * (uniform((ROWS, COLUMNS), seed=1) > 0)
TARGET = TABLE @ [2, 0, -1, 0, 0, 0.5] + 7 + uniform(ROWS, seed=2)
WEIGHTS = np.arange(ROWS) % 4
CLASSES = np.digitize(TARGET + 4 * uniform(ROWS, seed=3), [6, 9])
ZERO = np.zeros(COLUMNS)
BOTH = {"sample_weight": WEIGHTS, "intercept": True}


def elastic_net(l1, l2=0.0, intercept=True, weights=WEIGHTS):
    share = l1 / (l1 + l2)
    model = models.ElasticNet((l1 + l2) / weights.sum(), l1_ratio=share, fit_intercept=intercept)
    return model.set_params(tol=1e-13, max_iter=100_000).fit(TABLE, TARGET, weights)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (loss.LeastSquares, TARGET),
        (loss.Huber, TARGET),
        (loss.Logistic, CLASSES > 0),
        (loss.Poisson, CLASSES),
        (loss.Multinomial, CLASSES),
    ],
)
def test_a_weight_repeats_its_sample(kind, data):
    x = 1 + uniform((COLUMNS, 3) if kind is loss.Multinomial else COLUMNS) / 2
    table, rows = TABLE + 0.1, np.repeat(np.arange(ROWS), WEIGHTS)
    weighted, repeated = kind(table, data, sample_weight=WEIGHTS), kind(table[rows], data[rows])
    assert_close((weighted(x), weighted.grad(x)), (repeated(x), repeated.grad(x)))
    if kind not in (loss.Logistic, loss.Multinomial):
        f = kind(None, data, sample_weight=WEIGHTS)
        u = f.prox(v := 3 + TARGET[::-1], 0.7)
        assert_close(u + 0.7 * f.grad(u), v)
        assert_close(u + 0.7 * f.conjugate().prox(v / 0.7, 1 / 0.7), v)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_the_intercept_is_the_best_one_however_far_x_is(scale):
    x = scale * uniform(COLUMNS)
    for kind, data in (loss.Huber, TARGET), (loss.Logistic, CLASSES[::-1] > 0):
        f, plain = kind(TABLE, data, **BOTH), kind(None, data, sample_weight=WEIGHTS)
        z = TABLE @ x
        best = optimize.brentq(lambda c: plain.grad(z + c).sum(), -1e8, 1e8, xtol=1e-14)  # noqa: B023
        assert_close([f(x), plain(z + f.intercept(x))], [plain(z + best)] * 2)
        assert_close(f.grad(x), TABLE.T @ plain.grad(z + best), double=1e-7)


@compiled_only_in_full
def test_the_multinomial_loss_is_that_of_its_best_intercept(backend):
    def measures(f, x):
        return f(x), f.grad(x), f.intercept(x)

    x, f = uniform((COLUMNS, 3)), loss.Multinomial(TABLE, CLASSES, intercept=True)
    value, gradient, intercept = lt.jit(measures, backend=backend)(f, x)
    logs = special.log_softmax(TABLE @ x + intercept, axis=1)
    excess = np.exp(logs) - np.eye(3)[CLASSES]
    assert_close((value, gradient), (-logs[np.arange(ROWS), CLASSES].sum(), TABLE.T @ excess))
    assert abs(excess.sum(axis=0)).max() < 1e-12


def test_multinomial_regression_is_scikit_learns():
    model = models.LogisticRegression(C=2, tol=1e-12, solver="newton-cg")
    model.fit(TABLE, CLASSES, WEIGHTS)
    f = loss.Multinomial(sparse.csr_array(TABLE), CLASSES, **BOTH)
    result = solvers.minimize(f + prox.Ridge(0.5), np.zeros((COLUMNS, 3)))
    assert result.status == "converged"
    assert_close((result.x, f.intercept(result.x)), (model.coef_.T, model.intercept_), double=1e-6)


@pytest.mark.parametrize(
    ("solver", "form"),
    [
        (solvers.coordinate_descent, sparse.coo_array),
        pytest.param(solvers.coordinate_descent, np.asarray, marks=pytest.mark.full),
        pytest.param(solvers.fista, np.asarray, marks=pytest.mark.full),
    ],
)
def test_a_penalty_leaves_the_intercept_alone(solver, form):
    f, model = loss.LeastSquares(form(TABLE), TARGET, **BOTH), elastic_net(5.0)
    result = solver(f, prox.L1(5.0), ZERO)
    assert result.status == "converged"
    assert_close((result.x, f.intercept(result.x)), (model.coef_, model.intercept_), double=1e-7)


@pytest.mark.parametrize(
    ("solver", "form"),
    [
        (solvers.coordinate_descent, sparse.csc_array),
        pytest.param(solvers.coordinate_descent, np.asarray, marks=pytest.mark.full),
        pytest.param(solvers.fista, sparse.csr_array, marks=pytest.mark.full),
    ],
)
def test_a_column_that_the_intercept_repeats_gets_nothing(solver, form):
    table = np.c_[TABLE, np.full(ROWS, 0.1), np.where(WEIGHTS > 0, 0.3, 1), WEIGHTS == 0]
    f, model = loss.LeastSquares(form(table), TARGET, **BOTH), models.LinearRegression()
    result = solver(f, None, np.zeros(COLUMNS + 3))
    assert result.status == "converged"
    assert_close(result.x, np.r_[model.fit(TABLE, TARGET, WEIGHTS).coef_, 0, 0, 0], double=1e-7)


@compiled_only_in_full
@pytest.mark.parametrize("options", [{}, BOTH])
def test_sparse_sweeps_are_the_dense_ones(options, backend):
    def sweeps(table):
        f = loss.LeastSquares(table, TARGET, **options)
        return solvers.coordinate_descent(f, prox.L1(2.0), ZERO + 1, tol=0, max_iter=3).x

    assert_close(lt.jit(sweeps, backend=backend)(sparse.csr_array(TABLE)), sweeps(TABLE))


@pytest.mark.parametrize(
    ("form", "backend"),
    [
        (np.asarray, "numpy"),
        *(pytest.param(sparse.csr_array, name, marks=pytest.mark.full) for name in BACKENDS),
    ],
)
def test_a_path_is_the_elastic_net_at_each_weight(form, backend):
    f, weights = loss.LeastSquares(form(TABLE), TARGET, **BOTH), [3, 500, 0.1, 20]
    found = solvers.path(f, prox.ElasticNet(1, 0.2), weights, tol=1e-11, backend=backend)
    assert (found.status == "converged").all()
    fits = [elastic_net(weight, 0.2 * weight) for weight in weights]
    assert_close(found.x, np.array([fit.coef_ for fit in fits]), double=1e-7)
    assert_close(found.intercept, np.array([fit.intercept_ for fit in fits]), double=1e-7)


def test_a_path_chooses_scikit_learns_weights_and_reports_failure():
    alphas, expected, _ = models.lasso_path(
        TABLE,
        TARGET,
        alphas=np.geomspace(1, 1e-3, 5) * abs(TABLE.T @ TARGET).max() / ROWS,
        tol=1e-12,
    )
    found = solvers.path(loss.LeastSquares(TABLE, TARGET[:, None]), prox.L1(), 5)
    assert_close((found.weights, found.x), (alphas * ROWS, expected.T), double=1e-5)
    with pytest.warns(solvers.ConvergenceWarning, match="5 of its weights"):
        failed = solvers.path(loss.LeastSquares(TABLE, TARGET * np.nan), prox.L1(), 5)
    assert (failed.status == "diverged").all()


@pytest.mark.full
def test_a_logistic_path():
    f = loss.Logistic(TABLE, CLASSES > 0, **BOTH)
    found = solvers.path(f, prox.Ridge(), [0.1, 2.0])
    for weight, x, intercept in zip(found.weights, found.x, found.intercept, strict=True):
        model = models.LogisticRegression(C=1 / weight, tol=1e-12, solver="newton-cg")
        model.fit(TABLE, CLASSES > 0, WEIGHTS)
        assert_close((x, intercept), (model.coef_[0], model.intercept_[0]), double=1e-6)


@pytest.mark.full
def test_derivatives_pass_through_a_path_and_an_intercept():
    def lasso(weights):
        found = solvers.path(
            loss.LeastSquares(TABLE, TARGET, **BOTH), prox.L1(), weights, tol=1e-11
        )
        return lt.sum(found.x**2) + lt.sum(found.intercept)

    def logistic(weights):
        f = loss.Logistic(TABLE, CLASSES > 0, sample_weight=weights[CLASSES % 2], intercept=True)
        return f.intercept(solvers.lbfgs(f + prox.Ridge(), ZERO, tol=1e-11).x)

    at = np.array([5.0, 1.0])
    for function in lasso, logistic:
        value = lt.jit(function)
        expected = [(value(at + step) - value(at - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
        assert_close(lt.grad(function)(at), np.array(expected), double=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: loss.LeastSquares(TABLE, TARGET, sample_weight=-WEIGHTS), "cannot be negative"),
        (lambda: loss.LeastSquares(TABLE, TARGET, sample_weight=[1, 2])(ZERO), "sample_weight has"),
        (lambda: loss.LeastSquares(TABLE, TARGET).intercept(ZERO), "no intercept"),
        (lambda: loss.Multinomial(TABLE, CLASSES / 2), "whole number"),
        (lambda: loss.Multinomial(TABLE, np.eye(3)[CLASSES]), "one-hot"),
        (lambda: solvers.path(loss.LeastSquares(TABLE, TARGET), prox.L1(), [1, -1]), "negative"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
