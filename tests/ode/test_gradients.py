"""Derivatives through a solve, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lazytensor as lt
from lazytensor.ode import Event
from tests.ode.problems import robertson

FULL = pytest.mark.full


def logistic(t, y, p):
    return p["rate"] * t * y * (1 - y / p["limit"])


def logistic_solution(t, t0, y0, p):
    growth = np.exp(-p["rate"] * (t * t - t0 * t0) / 2)
    return p["limit"] / (1 + (p["limit"] / y0 - 1) * growth)


def complex_step(function, x):
    return np.array([function(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))])


def both_modes(function, x, backend):
    """The gradient, and the derivative along the vector of ones."""

    def derivatives(x):
        return lt.grad(function)(x), lt.jvp(function, (x,), (lt.ones_like(x),))[1]

    return lt.jit(derivatives, backend=backend)(x)


@pytest.mark.parametrize(
    ("method", "backend"),
    [
        ("tsit5", "numpy"),
        pytest.param("tsit5", "cpu", marks=FULL),
        pytest.param("tsit5", "cuda-sim", marks=FULL),
        pytest.param("rodas5p", "numpy", marks=FULL),
        pytest.param("rosenbrock23", "numpy", marks=FULL),
    ],
)
def test_derivatives_by_state_parameters_span_and_sample_times(method, backend):
    def cost(x, solve):
        t0, t1, sample, y0, rate, limit = x
        ys, y_end = solve(
            t0, t1, np.stack([sample, 1.1 * sample]), y0, {"rate": rate, "limit": limit}
        )
        return np.sum(ys**2) + y_end

    def ours(t0, t1, times, y0, p):
        solution = lt.ode.solve(logistic, (t0, t1), y0, p, t_eval=times, method=method)
        return solution.ys, solution.y_end

    def exact(t0, t1, times, y0, p):
        return logistic_solution(times, t0, y0, p), logistic_solution(t1, t0, y0, p)

    x = np.array([0.3, 2, 1, 0.2, 1.5, 3])
    gradient, along_ones = both_modes(lambda x: cost(x, ours), x, backend)
    np.testing.assert_allclose(gradient, complex_step(lambda x: cost(x, exact), x), rtol=3e-4)
    assert along_ones == pytest.approx(gradient.sum(), rel=1e-10)


@FULL
def test_an_events_time_and_state_have_derivatives(each_backend):
    def impact(x):
        height, gravity, floor = x
        # The event's function captures a value that is differentiated.
        ground = Event(lambda t, y, p: y[0] - floor)
        start, options = lt.stack([height, 0]), {"events": ground, "method": "tsit5"}
        solution = lt.ode.solve(lambda t, y, g: [y[1], -g], (0, 9), start, gravity, **options)
        return solution.t_end + 2 * solution.t_events[0, 0] + 5 * solution.y_end[1]

    def exact(x):
        return (3 - 5 * x[1]) * np.sqrt(2 * (x[0] - x[2]) / x[1])

    x = np.array([3, 9.8, 1])
    gradient, along_ones = both_modes(impact, x, each_backend)
    np.testing.assert_allclose(gradient, complex_step(exact, x), rtol=1e-10)
    assert along_ones == pytest.approx(gradient.sum(), rel=1e-10)


@FULL
def test_the_time_of_a_stop_has_a_derivative():
    def remaining(x):
        def infusion(t, y, until):
            return np.where(t < until, x[1], 0) - y

        return lt.ode.solve(infusion, (0, 2), 0.0, x[0], stops=[x[0]], method="tsit5").y_end

    x = np.array([0.7, 3])
    expected = complex_step(lambda x: x[1] * (1 - np.exp(-x[0])) * np.exp(x[0] - 2), x)
    np.testing.assert_allclose(both_modes(remaining, x, "numpy")[0], expected, rtol=1e-5)


@pytest.mark.full
def test_no_nan_of_a_rejected_step_or_a_failed_member_reaches_a_gradient(simulator_first):
    def total(outflow, levels):
        # The first step drains a tank below empty, and a negative level has no slope at all.
        solution = lt.ode.ensemble(
            lambda t, y, p: -outflow * lt.sqrt(y), (0, 1.9), levels, method="tsit5", first_step=5
        )
        return lt.sum(lt.where(solution.success, solution.y_end, 0)), solution

    levels = np.array([1, 4, -1, 2.25])
    derivative = lt.jit(lt.grad(total, (0, 1), has_aux=True), backend=simulator_first)
    (by_outflow, by_level), solution = derivative(1.0, levels)
    assert solution.rejected[0] > 0 and solution.success.tolist() == [True, True, False, True]
    roots = np.array([1, 2, 1.5])
    assert by_outflow == pytest.approx(np.sum(-1.9 * (roots - 0.95)), rel=1e-4)
    np.testing.assert_allclose(by_level, np.insert(1 - 0.95 / roots, 2, 0), atol=1e-4)


@FULL
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_gradient_passes_through_the_switch_to_a_stiff_method(backend):
    def product(log_rates):
        solution = lt.ode.solve(robertson, (0, 40), [1, 0, 0], lt.exp(log_rates), atol=1e-10)
        return solution.y_end[2], solution.stiff_steps

    def with_scipy(log_rates):
        tight = {"rtol": 1e-11, "atol": 1e-14, "args": (np.exp(log_rates),)}
        return solve_ivp(robertson, (0, 40), [1, 0, 0], "LSODA", **tight).y[2, -1]

    x = np.log([0.04, 3e7, 1e4])
    gradient, stiff_steps = lt.jit(lt.grad(product, has_aux=True), backend=backend)(x)
    expected = [(with_scipy(x + d) - with_scipy(x - d)) / 2e-3 for d in 1e-3 * np.eye(3)]
    assert stiff_steps > 0
    np.testing.assert_allclose(gradient, expected, rtol=1e-4)


def test_times_at_the_start_have_derivatives_too(each_backend):
    def reached(times):
        solution = lt.ode.solve(
            lambda t, y, p: -3 * y, times[:2], 1.0, t_eval=times[2:], method="tsit5"
        )
        return solution.y_end + 10 * solution.ys[0] + 100 * solution.t_end

    gradient = lt.jit(lt.grad(reached), backend=each_backend)(np.ones(3))
    np.testing.assert_allclose(gradient, [33, 97, -30])
