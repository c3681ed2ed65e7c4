"""A solve that fails gives no plausible number, and neither does its derivative."""

import numpy as np
import pytest

import lazytensor as lt


def blow_up(t, y, rate):
    return rate * y * y


def test_a_failed_member_ends_in_nan_and_keeps_its_last_sound_state(each_backend):
    options = {"over": "p", "method": "tsit5", "max_steps": 30, "backend": each_backend}
    solution = lt.ode.ensemble(blow_up, (0, 2), 1.0, np.array([0.25, 1]), **options)
    assert list(solution.status) == ["success", "max_steps"]
    np.testing.assert_allclose(solution.y_end, [2, np.nan], rtol=1e-5)
    np.testing.assert_allclose(solution.y_last, [2, 1 / (1 - solution.t_end[1])], rtol=1e-4)


@pytest.mark.full
def test_only_what_a_failed_solve_reached_has_derivatives(uncompiled):
    def results(rate):
        options = {"method": "tsit5", "max_steps": 30, "t_eval": [0.5, 2]}
        solution = lt.ode.solve(blow_up, (0, 2), 1.0, rate, **options)
        return lt.stack([*solution.ys, solution.y_end])

    def both_modes(rate):
        pull_back = lt.vjp(results, rate)[1]
        return lt.vmap(pull_back)(np.eye(3))[0], lt.jvp(results, (rate,), (1.0,))[1]

    np.testing.assert_allclose(lt.jit(both_modes)(1.0), [[2, np.nan, np.nan]] * 2, rtol=1e-5)


def test_a_loss_that_leaves_failed_members_out_has_the_others_gradient(uncompiled):
    def loss(rate):
        options = {"over": "y0", "method": "tsit5", "max_steps": 30}
        solution = lt.ode.ensemble(blow_up, (0, 2), np.array([1.0, 4]), rate, **options)
        return lt.sum(lt.where(solution.success, (solution.y_end - 1) ** 2, 0))

    assert lt.grad(loss)(0.25) == pytest.approx(16, rel=1e-5)


@pytest.mark.parametrize(
    ("rhs", "y0"),
    [
        (lambda t, y, p: -40 * y, 1.0),
        (lambda t, y, p: -35.5 * y, 1e-20),
        (lambda t, y, p: -37 * (y - 300 - np.sin(t)), 300.0),
        (lambda t, y, p: 40j * y, 1j),
        (lambda t, y, p: y * y, 0.34),
    ],
)
def test_a_fixed_step_that_blows_up_is_no_success(rhs, y0):
    solution = lt.ode.solve(rhs, (0, 3), y0, dt=0.1, backend="numpy")
    assert solution.status == "unstable" and np.isnan(solution.y_end)


def test_a_fixed_step_may_follow_true_growth_and_a_stiff_method_any_decay():
    growth = lt.ode.solve(lambda t, y, p: y, (0, 30), 1.0, dt=0.5, backend="numpy")
    assert growth.y_end == pytest.approx(np.exp(30), rel=1e-4)
    for method in "rodas5p", "rosenbrock23":
        options = {"dt": 0.1, "method": method, "backend": "numpy"}
        decay = lt.ode.solve(lambda t, y, p: -1e4 * (y - 1), (0, 3), 0.0, **options)
        assert decay.y_end == pytest.approx(1)


def test_an_endless_span_whose_event_never_fires_ends():
    never = lt.ode.Event(lambda t, y, p: y)
    options = {"events": never, "method": "tsit5", "max_steps": 2000, "backend": "numpy"}
    assert lt.ode.solve(lambda t, y, p: 0 * y, (0, np.inf), 1.0, **options).status == "non_finite"
