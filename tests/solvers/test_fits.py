"""Nonlinear fits give SciPy's or NIST's answers, and say so when they have none."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import lazytensor as lt
from lazytensor.solvers import ConvergenceError, ConvergenceWarning, curve_fit, least_squares
from tests.conftest import compiled_only_in_full, sampled_on
from tests.helpers import assert_close, assert_same

pytestmark = pytest.mark.usefixtures("uncompiled")

TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def curves(*stack, noise=0.05):
    return decay(T, 3, 1.3, 0.5) + noise * np.random.default_rng(0).normal(size=(*stack, len(T)))


T = np.linspace(0, 5, 12)
Y = curves()


def scipys(model=decay, t=T, y=Y, p0=(1, 1, 1), **options):
    return scipy.optimize.curve_fit(
        model, t, y, p0, method="trf", jac="3-point", **TIGHT, **options
    )


def assert_found(result, expected, rtol=1e-6):
    assert np.all(result.status == "converged")
    np.testing.assert_allclose(result.x, expected, rtol=rtol, atol=1e-12 * np.max(np.abs(expected)))


# From the Statistical Reference Datasets of NIST: x, y, two starts, and the certified parameters
# and deviations. All three are graded as difficult.
NIST = {
    "BoxBOD": (
        lambda x, a, b: a * (1 - np.exp(-b * x)),
        [1, 2, 3, 5, 7, 10],
        [109, 149, 149, 191, 213, 224],
        [[1, 1], [100, 0.75]],
        [2.1380940889e02, 5.4723748542e-01],
        [1.2354515176e01, 1.0455993237e-01],
    ),
    "MGH10": (
        lambda x, a, b, c: a * np.exp(b / (x + c)),
        np.arange(50, 130, 5),
        np.ravel(
            [
                [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744],
                [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872],
            ]
        ),
        [[2, 400000, 25000], [0.02, 4000, 250]],
        [5.6096364710e-03, 6.1813463463e03, 3.4522363462e02],
        [1.5687892471e-04, 2.3309021107e01, 7.8486103508e-01],
    ),
    "Rat42": (
        lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
        [9, 14, 21, 28, 42, 57, 63, 70, 79],
        [8.93, 10.8, 18.59, 22.33, 39.35, 56.11, 61.73, 64.62, 67.08],
        [[100, 1, 0.1], [75, 2.5, 0.07]],
        [7.2462237576e01, 2.6180768402e00, 6.7359200066e-02],
        [1.7340283401e00, 8.8295217536e-02, 3.4465663377e-03],
    ),
}


@pytest.mark.parametrize("name", NIST)
def test_certified_values_are_reached_from_both_starts(name):
    model, x, y, starts, parameters, deviations = NIST[name]
    for start in starts:
        fit = curve_fit(model, x, y, start)
        assert_found(fit, parameters)
        np.testing.assert_allclose(np.sqrt(np.diag(fit.covariance)), deviations, rtol=1e-6)


@compiled_only_in_full
def test_one_fit_is_scipys(backend):
    fit, (x, covariance) = curve_fit(decay, T, Y, backend=backend), scipys()
    assert_found(fit, x)
    assert_close(fit.covariance, covariance, double=1e-5)
    assert_close(fit.cost, np.sum((decay(T, *x) - Y) ** 2) / 2, double=1e-10)
    assert fit.history["cost"][-1] == fit.cost


@pytest.mark.parametrize("backend", sampled_on("cpu"))
def test_each_of_a_stack_is_scipys_and_a_failure_disturbs_no_other(backend):
    y, starts = curves(3, 7), np.ones((3, 7, 3))
    bounds = [0, 0, 0.5], [10, 1.33, 10]
    clean = curve_fit(decay, T, y, starts, bounds=bounds, backend=backend)
    expected = [scipys(y=row, bounds=bounds) for row in y[0]]
    assert np.all(clean.status == "converged") and np.any(clean.x[0, :, 2] == 0.5)
    np.testing.assert_allclose(clean.x[0], [x for x, _ in expected], rtol=1e-6)
    assert_close(clean.covariance[0], np.array([c for _, c in expected]), double=1e-5)

    y[1, 2, 5], starts[2, 0, 1] = np.nan, 2
    with pytest.warns(ConvergenceWarning, match='2 of 21 problems: 2 "diverged"'):
        fit = curve_fit(decay, T, y, starts, bounds=bounds, backend=backend)
    failed = fit.status == "diverged"
    assert np.argwhere(failed).tolist() == [[1, 2], [2, 0]] and np.isnan(fit.x[failed]).all()
    assert_same(fit.x[~failed], clean.x[~failed])


def test_small_curves_run_in_lanes():
    plan = lt.solvers.explain(curve_fit, decay, T, curves(3, 7), backend="cpu")
    assert "scalar operations in one lane" in str(plan)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("sigma", [0.1 + T / 10, 0.01 * 0.5 ** abs(T - T[:, None])], ids=np.ndim)
def test_sigma_is_scipys(sigma, absolute):
    options = {"sigma": sigma, "absolute_sigma": absolute}
    fit, (x, covariance) = curve_fit(decay, T, Y, **options), scipys(**options)
    assert_found(fit, x)
    assert_close(fit.covariance, covariance, double=1e-5)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_loss_is_scipys(loss):
    def misfit(p, y):
        return decay(T, *p) - y

    options = {"args": (Y + 3 * (np.arange(12) == 4),), "loss": loss, "f_scale": 0.1}
    fit = least_squares(misfit, [3, 1, 0.4], **options)
    expected = scipy.optimize.least_squares(misfit, [3, 1, 0.4], **TIGHT, **options)
    assert_found(fit, expected.x)
    assert_close(fit.cost, np.float64(expected.cost), double=1e-10)


def test_omitted_points_count_for_nothing():
    gappy = np.where(np.arange(12) % 5 == 1, np.nan, Y)
    fit = curve_fit(decay, T, gappy, nan_policy="omit")
    x, covariance = scipys(y=gappy, nan_policy="omit")
    assert_found(fit, x)
    assert_close(fit.covariance, covariance, double=1e-5)


def test_equal_bounds_fix_a_parameter():
    fit = curve_fit(decay, T, Y, [1, 1, 0.5], bounds=([0, 0, 0.5], [9, 9, 0.5]))
    x, covariance = scipys(lambda t, a, k: decay(t, a, k, 0.5), p0=[1, 1])
    assert_found(fit, [*x, 0.5])
    assert_close(fit.covariance, np.pad(covariance, (0, 1)), double=1e-5)


def test_a_parameter_that_a_bound_switches_off_does_not_stall():
    fit = curve_fit(decay, T, 2 - np.exp(-T), bounds=([0, 0.5, 0], [9, 2, 9]))
    assert fit.status == "converged" and fit.x[0] == 0 and fit.covariance[1, 1] == np.inf
    assert np.isclose(fit.x[2], np.mean(2 - np.exp(-T)))


@pytest.mark.parametrize(
    ("t", "y", "sigma"),
    [
        (list(T), tuple(Y), None),
        (T[:, None], Y, np.ones((12, 1))),
        (T, Y[:, None].astype(">f8"), 2),
        (T[:, None], Y[:, None], np.ones(12, int)),
    ],
    ids=["lists", "column of x", "column of y", "both columns"],
)
def test_data_may_come_in_any_form(t, y, sigma):
    assert_found(curve_fit(decay, t, y, sigma=sigma), scipys()[0])


def test_a_model_may_name_a_frames_columns_and_refuse_other_parameters():
    class Frame:
        columns = "time", "dose"

        def __getitem__(self, name):
            return {"time": T, "dose": np.full(12, 2)}[name]

    def model(frame, height, rate, floor):
        if rate < 1.1:
            raise ValueError("too slow")
        return decay(frame["time"], height * frame["dose"], rate, floor)

    assert_found(curve_fit(model, Frame(), Y, [[1.5], [1.3], [0.5]]), scipys()[0] / [2, 1, 1])


def test_units_and_origins_change_nothing():
    x = scipys()[0]
    for height, time in (1e-25, 1e9), (1e20, 1e-12):
        units = np.array([height, 1 / time, height])
        fit = curve_fit(decay, T * time, Y * height, units)
        assert_found(fit, x * units)
    assert_found(curve_fit(decay, T, Y * 1e-25), x * [1e-25, 1, 1e-25])

    def peak(t, height, centre, width):
        return height * np.exp(-(((t - centre) / width) ** 2))

    y = peak(T, 2, 2.4, 0.8) + Y - curves(noise=0)
    late = curve_fit(peak, T + 1.7e9, y, [1, 1.7e9 + 2, 1])
    assert late.status == "converged"
    assert_close(late.x - [0, 1.7e9, 0], scipys(peak, y=y, p0=[1, 2, 1])[0], double=1e-6)


def test_a_cubic_in_whole_years_is_polyfits():
    years = np.arange(1990, 2020, dtype="int32")
    fit = curve_fit(lambda t, a, b, c, d: a * t**3 + b * t**2 + c * t + d, years, np.sin(years / 9))
    assert_found(fit, np.polyfit(years, np.sin(years / 9), 3))


def test_the_start_sets_the_precision():
    fit = curve_fit(decay, T, Y * 1e-24, np.float32([1e-24, 1, 1e-24]))
    assert fit.x.dtype == np.float32
    assert_found(fit, scipys()[0] * [1e-24, 1, 1e-24], rtol=1e-5)


def test_models_of_several_variables_and_of_complex_values():
    grid = np.meshgrid(T, T[:5])
    surface = curve_fit(lambda xy, a, b: a * np.sin(xy[0]) + xy[1] ** b, tuple(grid), grid[1] ** 3)
    assert_found(surface, [0, 3])
    circuit = curve_fit(lambda w, r, c: r / (1 + 1j * w * r * c), T, 3 / (1 + 0.6j * T))
    assert_found(circuit, [3, 0.2])


@pytest.mark.parametrize("backend", sampled_on("numpy"))
def test_differences_stand_in_for_derivatives_that_are_not_numbers(backend):
    def stretched(t, height, time, power):
        return height * np.exp(-((t / time) ** power))

    fit = curve_fit(stretched, T, Y, [1, 1, 0.5], backend=backend)
    assert_found(fit, scipys(stretched, p0=[1, 1, 0.5])[0])


def test_a_model_may_call_back():
    def model(t, a, b):
        return a * lt.callback(scipy.special.dawsn, t, b * t, pure=True)

    assert_found(curve_fit(model, T, 2 * scipy.special.dawsn(1.2 * T)), [2, 1.2])


@compiled_only_in_full
@pytest.mark.parametrize("n", [12, 70])
def test_many_bounded_unknowns_are_those_of_nnls(backend, n):
    rng = np.random.default_rng(n)
    A, b = rng.normal(size=(2 * n, n)) * np.logspace(-3, 3, n), rng.normal(size=2 * n)
    options = {"args": (A, b), "bounds": (0, np.inf), "tol": 1e-10, "backend": backend}
    fit = least_squares(lambda x, A, b: A @ x - b, np.zeros(n), **options)
    assert_found(fit, scipy.optimize.nnls(A, b)[0])


@pytest.mark.parametrize(
    ("model", "t", "p0"),
    [
        (lambda t, a, b, c: a * b * t + c, T, [1, -2, 1]),
        (decay, 1000 + 1000 * T, [1, 1, 1]),
    ],
    ids=["redundant", "flat"],
)
def test_parameters_that_are_not_determined_stall(model, t, p0):
    with pytest.warns(ConvergenceWarning, match="do not determine every parameter"):
        fit = curve_fit(model, t, Y, p0)
    assert fit.status == "stalled"


def test_a_plateau_that_has_any_slope_is_left():
    height, rate, floor = scipys()[0]
    assert_found(curve_fit(decay, 100 + 100 * T, Y), [height * np.exp(rate), rate / 100, floor])


def test_a_cost_with_no_minimum_does_not_converge():
    for residuals in (lambda x: np.exp(-x), lambda x: 1 + np.exp(-x)):
        with pytest.warns(ConvergenceWarning):
            assert least_squares(residuals, 1.0).status == "stalled"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ydata": Y * np.nan}, "ydata has NaN"),
        ({"xdata": T * np.nan}, "xdata has NaN"),
        ({"ydata": Y[1:]}, r"shape \(12,\), but ydata has the shape \(11,\)"),
        ({"ydata": curves(5).T}, "Its last axes must be one curve"),
        ({"p0": [1, 5, 1], "bounds": (0, 2)}, r"p0\[1\] is 5, outside its bounds"),
        ({"p0": np.ones((2, 3)), "ydata": curves(5)}, "p0 must have the shape"),
        ({"bounds": [(0, 1)] * 3}, "must be a pair"),
        ({"bounds": ([0, 0], 5)}, "lower bound has the shape"),
        ({"bounds": (2, 0)}, "lower bound exceeds"),
        ({"sigma": T}, "sigma must be positive"),
        ({"sigma": np.ones(5)}, "sigma has the shape"),
        ({"loss": "l1"}, "must be one of 'linear'"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message) as error:
        curve_fit(**{"model": decay, "xdata": T, "ydata": Y} | changes)
    assert "test_fits.py" in str(error.value)


def test_a_column_broadcast_against_a_row_is_refused():
    with pytest.raises(ValueError, match="vector of residuals"):
        least_squares(lambda p: decay(T, *p) - Y[:, None], np.ones(3))


def test_a_start_that_is_not_finite_diverges():
    with pytest.warns(ConvergenceWarning, match="finite at the start"):
        assert np.isnan(least_squares(np.log, -1.0).x).all()
    with pytest.raises(ConvergenceError):
        lt.jit(lambda x0: least_squares(np.log, x0).x)(-np.ones(1))


def test_a_state_continues_the_same_problem_and_restarts_another():
    whole, half = curve_fit(decay, T, Y), curve_fit(decay, T, Y, tol=0, max_iter=3)
    rest = curve_fit(decay, T, Y, state=half.state)
    assert_same((rest.x, rest.iterations), (whole.x, whole.iterations))
    assert_found(curve_fit(decay, T, 2 * Y, state=whole.state), whole.x * [2, 1, 2])
    cramped = curve_fit(decay, T, Y, bounds=(0, [9, 9, whole.x[2] - 1e-4]))
    assert_found(curve_fit(decay, T, Y, state=cramped.state), whole.x)


@compiled_only_in_full
def test_derivatives_are_those_of_the_solution(backend):
    def height(y, most):
        return curve_fit(decay, T, y, bounds=(0, [9, most, 9]), p0=np.ones(3)).x[..., 0].sum()

    def exact(y, most):
        return scipys(y=y, bounds=(0, [9, most, 9]))[0][0]

    slopes, h = lt.jit(lt.grad(height, (0, 1)), backend=backend), 1e-3
    for most in 1.1, 5.0:
        by_y, by_most = slopes(Y[None], most)
        assert np.isclose(
            by_y[0] @ T, (exact(Y + h * T, most) - exact(Y - h * T, most)) / 2 / h, 1e-3
        )
        assert np.isclose(by_most, (exact(Y, most + h) - exact(Y, most - h)) / 2 / h, 1e-3, 1e-5)


def test_forward_and_second_derivatives():
    def height(s):
        return curve_fit(decay, T, s**2 * Y).x[0]

    value, slope = lt.jvp(height, (1.0,), (1.0,))
    assert np.isclose(slope, 2 * value) and np.isclose(lt.hessian(height)(1.0), 2 * value)
