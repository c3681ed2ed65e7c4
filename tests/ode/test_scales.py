"""With the default tolerances, neither the units of the states nor the origin of time matter."""

import numpy as np
import pytest
from scipy.linalg import expm

import lazytensor as lt
from tests.ode.problems import dosed

OPTIONS = {"method": "tsit5", "backend": "numpy"}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_oscillation_keeps_its_amplitude_in_any_unit(dtype, each_backend):
    units = np.array([[1e-12], [1], [1e12]])
    options = {"over": "y0", "method": "tsit5", "backend": each_backend}
    y0 = (units * [1, 0]).astype(dtype)
    solution = lt.ode.ensemble(lambda t, y, p: [y[1], -y[0]], (0, 20), y0, **options)
    np.testing.assert_allclose(solution.y_end, units * [np.cos(20), -np.sin(20)], rtol=2e-5)


def test_a_tiny_state_that_starts_at_zero_is_accurate_beside_a_huge_one():
    def rhs(t, y, p):
        return [0, 1e-12 * np.cos(t), 1e-13 * ((t >= 5) & (t < 6)) - 0.1 * y[2]]

    solution = lt.ode.solve(rhs, (0, 24), [1e9, 0, 0], **OPTIONS)
    expected = [1e9, 1e-12 * np.sin(24), 1e-15 * dosed([5], 1, 24)]
    np.testing.assert_allclose(solution.y_end, expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["tsit5", pytest.param("rodas5p", marks=pytest.mark.full)])
@pytest.mark.parametrize(("power", "start"), [(6, 0), (6, 5), (0.5, 0), (0.5, 5)])
@pytest.mark.full
def test_a_state_may_leave_zero_like_any_power_of_time(power, start, method):
    def rhs(t, y, p):
        return np.maximum(t - start, 0) ** power

    solution = lt.ode.solve(rhs, (0, start + 1), 0.0, **OPTIONS | {"method": method})
    assert solution.y_end == pytest.approx(1 / (power + 1), rel=1e-6)


def test_a_state_that_is_only_rounding_noise_costs_few_steps():
    def rhs(t, y, noisy):
        return [y[1], -y[0], noisy * (0.1 * y[0] + 0.2 * y[0] - 0.3 * y[0])]

    quiet, noisy = (lt.ode.solve(rhs, (0, 20), [1, 0, 0], x, **OPTIONS) for x in (0.0, 1.0))
    np.testing.assert_allclose(noisy.y_end, [np.cos(20), -np.sin(20), 0], atol=1e-6)
    assert noisy.steps < 2 * quiet.steps


def test_heat_spreads_from_a_point_in_any_unit_in_few_steps():
    matrix, start = np.eye(100, k=1) + np.eye(100, k=-1) - 2 * np.eye(100), 1e-20 * np.eye(100)[50]
    solution = lt.ode.solve(lambda t, y, a: a @ y, (0, 10), start, matrix, **OPTIONS)
    np.testing.assert_allclose(solution.y_end, expm(10 * matrix) @ start, rtol=1e-5, atol=1e-32)
    assert solution.steps < 200


def test_a_single_precision_state_keeps_a_double_precision_clock(each_backend):
    def rhs(t, y, start):
        return [-y[0] / 1000, np.cos((t - start) / 10) / 10, 1.0 * (t > start + 290)]

    start, options = 1.7e9, {"method": "tsit5", "backend": each_backend}
    times, y0 = start + np.array([1, 300]), np.float32([1, 0, 0])
    solution = lt.ode.solve(rhs, (start, start + 300), y0, start, t_eval=times, **options)
    assert (solution.ys.dtype, solution.t_end.dtype) == (np.float32, np.float64)
    expected = [[np.exp(-1e-3), np.sin(0.1), 0], [np.exp(-0.3), np.sin(30), 10]]
    np.testing.assert_allclose(solution.ys, expected, rtol=1e-5)
