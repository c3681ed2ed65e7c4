"""Each method has its order, solves the standard problems as SciPy does, and "auto" picks well."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import lazytensor as lt
from tests.ode.problems import NON_STIFF, PROBLEMS, STIFF

ORDERS = {"tsit5": (5, 4), "dopri5": (5, 4), "rosenbrock23": (2, 2), "rodas5p": (5, 4)}


def known(t):
    return np.stack([np.sin(2 * t) + np.exp(-t), (1 + t / 2) * np.cos(t)], -1)


def forced(t, y, p):
    """Nonlinear and non-autonomous, with the solution `known`."""

    def g(y):
        return np.stack([y[1] * (y[0] + np.sin(t)), np.cos(t) * np.sin(y[1]) - y[0] ** 2])

    slope = np.stack([2 * np.cos(2 * t) - np.exp(-t), np.cos(t) / 2 - (1 + t / 2) * np.sin(t)])
    return g(y) - g(known(t)) + slope


@pytest.mark.parametrize("method", ORDERS)
def test_a_method_and_its_dense_output_have_their_orders(method):
    def errors(end, dt):
        times = np.array([0.3 + 0.4 * dt, end])
        options = {"method": method, "dt": dt, "t_eval": times, "backend": "numpy"}
        solution = lt.ode.solve(forced, (0.3, end), known(0.3), **options)
        assert solution.steps == round((end - 0.3) / dt)
        return np.linalg.norm(solution.ys - known(times), axis=1)

    overall = np.log2(errors(1.3, 1 / 32)[1] / errors(1.3, 1 / 64)[1])
    within_one_step = np.log2(errors(0.3 + 1 / 64, 1 / 64)[0] / errors(0.3 + 1 / 128, 1 / 128)[0])
    order, dense_order = ORDERS[method]
    assert order - 0.2 < overall < order + 0.6
    assert dense_order - 0.2 < within_one_step - 1 < dense_order + 0.6


def test_rosenbrock23_estimates_its_error_with_the_time_derivative():
    """With a wrong ∂f/∂t in its third stage, the answer is right but takes thousands of steps."""
    q = STIFF["prothero_robinson"]
    options = {"method": "rosenbrock23", "backend": "numpy", **q.tolerances(1e-3)}
    solution = lt.ode.solve(q.rhs, q.t_span, q.y0, q.p, **options)
    assert solution.steps < 600
    np.testing.assert_allclose(solution.y_end, q.y_end, atol=2e-3)


def with_scipy(q, method, rtol):
    return solve_ivp(q.rhs, q.t_span, q.y0, method, args=(q.p,), **q.tolerances(rtol)).y[:, -1]


def solved(q, method, rtol, **options):
    return lt.ode.solve(q.rhs, q.t_span, q.y0, q.p, method=method, **q.tolerances(rtol), **options)


def error(q, y, exact):
    return np.max(abs(y - exact) / (q.atol_over_rtol + np.abs(exact)))


SAMPLE = "prothero_robinson", "lorenz"
# The error, in tolerances, where it is above both one and ten times SciPy's. In the jumps of this
# problem, Tsit5's estimate for a long step is several times below the error that it makes.
EXCEPTIONS = {("van_der_pol", 1e-3): 3}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in SAMPLE else pytest.mark.full) for x in PROBLEMS]
)
def test_a_standard_problem_is_solved_as_well_as_by_scipy_and_auto_picks_well(name):
    q, is_stiff = PROBLEMS[name], name in STIFF
    exact = q.y_end or with_scipy(q, "LSODA" if is_stiff else "DOP853", 1e-12)
    for rtol in 1e-3, 1e-6:
        auto = solved(q, "auto", rtol, backend="numpy")
        fixed = solved(q, "rodas5p" if is_stiff else "tsit5", rtol, backend="numpy")
        assert auto.success and fixed.success
        assert (auto.stiff_steps > 0) == is_stiff
        assert auto.steps <= 3 * fixed.steps
        scipys = error(q, with_scipy(q, "Radau" if is_stiff else "RK45", rtol), exact)
        # Radau's estimate is of order 3, so it is often far more accurate than was asked.
        allowed = max(10 * scipys, rtol * EXCEPTIONS.get((name, rtol), 1))
        assert error(q, auto.y_end, exact) < allowed
        assert error(q, fixed.y_end, exact) < allowed


def test_auto_returns_to_the_explicit_method_when_stiffness_fades(each_backend):
    def fading(t, y, p):
        return -1e4 * np.exp(-t) * (y - np.sin(t)) + np.cos(t)

    early, whole = (
        lt.ode.solve(fading, (0, end), 0.0, rtol=1e-3, atol=1e-3, backend=each_backend)
        for end in (15, 40)
    )
    assert whole.steps > early.steps + 10
    assert whole.stiff_steps == early.stiff_steps > 10
    assert whole.y_end == pytest.approx(np.sin(40), abs=1e-2)


@pytest.mark.full
def test_auto_turns_stiff_at_a_tight_tolerance_but_never_needlessly():
    q = STIFF["robertson"]
    auto, stiff = (solved(q, method, 1e-9, backend="cpu") for method in ("auto", "rodas5p"))
    assert auto.steps < 1.5 * stiff.steps

    def with_a_constant(t, y, p):
        return [*NON_STIFF["brusselator"].rhs(t, y, p), 0]

    mild = lt.ode.solve(with_a_constant, (0, 20), [1.5, 3, 1], (1, 3), rtol=1e-9, backend="numpy")
    assert mild.success and mild.stiff_steps == 0


@pytest.mark.parametrize("method", ["dopri5", "rodas5p"])
def test_a_complex_matrix_state_runs_backwards_in_single_precision(method, each_backend):
    a = np.array([[-0.5 + 1j, 1], [-1, 0.3j]])
    options = {"method": method, "rtol": 1e-5, "atol": 1e-6, "backend": each_backend}
    start = np.complex64([[1], [1j]])
    solution = lt.ode.solve(lambda t, y, a: a @ y, (1, -0.5), start, a, **options)
    assert (solution.y_end.dtype, solution.t_end.dtype) == (np.complex64, np.float64)
    assert solution.t_end == -0.5
    np.testing.assert_allclose(solution.y_end, expm(-1.5 * a) @ start, atol=5e-5)


def test_a_large_system_is_solved_explicitly(each_backend):
    def heat(t, u, p):
        neighbours = (np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return sum(neighbours) - 4 * u

    wave = np.sin(2 * np.pi * np.arange(36) / 36)
    start = np.outer(wave, wave)
    solution = lt.ode.solve(heat, (0, 2), start, backend=each_backend)
    decay = np.exp(-2 * 8 * np.sin(np.pi / 36) ** 2)
    np.testing.assert_allclose(solution.y_end, decay * start, atol=1e-6)
