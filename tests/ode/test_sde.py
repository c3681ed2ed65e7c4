"""Stochastic equations, against exact solutions along the same Brownian path and exact moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lazytensor as lt

pytestmark = pytest.mark.usefixtures("uncompiled")


def growth(t, y, p):
    return p[0] * y


def volatility(t, y, p):
    return p[1] * y


def prices(members=8, **options):
    options = {"dt": 0.125, "key": 3, "members": members, **options}
    return lt.ode.sde(growth, volatility, (0, 1), [1.0, 2.0], (0.3, 0.5), **options)


# Each is a function of t and W: drift, diffusion, y0 and the solution at t = 1.
EXACT = {
    "diagonal": (
        lambda t, y, p: -0.25 * y * (1 - y * y),
        lambda t, y, p: 0.5 * (1 - y * y),
        [0.3, -0.6],
        lambda w: np.tanh(0.5 * w + np.arctanh([0.3, -0.6])),
    ),
    "one noise": (
        lambda t, y, p: (t - 0.5) * y,
        lambda t, y, p: [[-y[1]], [y[0]]],
        [1.0, 0.0],
        lambda w: np.exp(0.5) * np.hstack([np.cos(w), np.sin(w)]),
    ),
    "time in the noise": (
        lambda t, y, p: y * (0.5 / (1 + t) - np.log(y)) / (1 + t),
        lambda t, y, p: y / (1 + t),
        [1.0],
        lambda w: np.exp(w / 2),
    ),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("method, order", [("euler", 0.5), ("sriw1", 1.5), ("auto", 1.5)])
def test_strong_orders(name, method, order):
    drift, diffusion, y0, exact = EXACT[name]
    steps, errors = np.array([1 / 32, 1 / 256]), []
    for dt in steps:
        paths = lt.ode.sde(drift, diffusion, (0, 1), y0, dt=dt, key=0, members=500, method=method)
        errors.append(np.mean(abs(paths.y_end - exact(paths.w_end))))
    assert np.polyfit(np.log(steps), np.log(errors), 1)[0] == pytest.approx(order, abs=0.15)


@pytest.mark.full
@pytest.mark.parametrize("method, order", [("euler", 1), ("sriw1", 2)])
def test_weak_orders_with_a_matrix_of_additive_noise(method, order):
    spread = np.array([[1.0, 0.5, 0], [0, 2, -1]])
    equation = lambda t, y, p: -y, lambda t, y, p: spread
    # The stationary covariance, from which a linear method's differs at its weak order.
    steps, errors = np.array([0.25, 0.5]), []
    for dt in steps:
        options = {"dt": dt, "key": 1, "members": 20_000, "method": method, "backend": "cpu"}
        ys = lt.ode.sde(*equation, (0, 50), [0, 0], t_eval=np.arange(5, 51), **options).ys
        errors.append(abs(np.cov(ys.reshape(-1, 2).T).sum() / (spread @ spread.T / 2).sum() - 1))
    assert order - 0.3 < np.log2(errors[1] / errors[0]) < order + 0.6


def test_brownian_motion_is_normal_also_between_steps():
    equation, times = (lambda t, y, p: 0 * y, lambda t, y, p: 1), np.array([0.1, 0.4, 0.9, 1])
    paths = lt.ode.sde(*equation, (0, 1), [0, 0], dt=0.4, key=5, members=20_000, t_eval=times)
    assert_allclose(paths.y_end, paths.w_end, atol=1e-14)
    assert_array_equal(paths.ys[:, -1], paths.y_end)
    for samples in (paths.ys / np.sqrt(times)[:, None]).reshape(-1, 8).T:
        assert stats.kstest(samples, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(paths.w_end.T)[0, 1]) < 0.03


def test_a_path_depends_only_on_the_key_and_the_member(cpu_first):
    whole = prices(40, backend=cpu_first)
    assert_array_equal(prices([33, 2], backend=cpu_first).y_end, whole.y_end[[33, 2]])
    other = prices(40, method="euler", t_eval=[0.3], key=lt.random.key(3), backend="numpy")
    assert isinstance(other.w_end, np.ndarray)
    assert_allclose(other.w_end, whole.w_end, atol=1e-13)
    assert not np.any(prices(40, key=4).w_end == whole.w_end)


def test_derivatives_are_those_of_each_path():
    def total(sigma):
        paths = lt.ode.sde(
            growth, volatility, (0, 1), 1.0, (0.3, sigma), dt=0.01, key=2, members=50
        )
        return paths.y_end.sum(), paths.w_end

    slope, w = lt.jit(lt.grad(total, has_aux=True))(0.5)
    assert_allclose(slope, np.sum((w - 0.5) * np.exp(0.3 - 0.125 + 0.5 * w)), atol=0.02)


def test_a_member_that_blows_up_disturbs_no_other():
    def run(rates):
        equation = lambda t, y, p: p * y**3, lambda t, y, p: 0.1
        return lt.ode.sde(*equation, (0, 1), np.float32(1), rates, over="p", dt=0.05, key=0)

    mixed, sound = run([-1.0, 50.0, -2.0]), run([-1.0, -1.0, -2.0])
    assert list(map(str, mixed.status)) == ["success", "non_finite", "success"]
    assert np.isnan(mixed.y_end[1]) and mixed.y_end.dtype == np.float32
    assert_array_equal(mixed.y_end[::2], sound.y_end[::2])


@pytest.mark.parametrize(
    "diffusion",
    [
        lambda t, y, p: y[::-1],
        lambda t, y, p: np.where(y[::-1] > 1, 1.0, 2.0),
        lambda t, y, p: np.outer(y, y),
    ],
)
def test_noises_that_act_on_each_other_get_eulers_method(diffusion):
    def run(method):
        options = {"dt": 0.5, "key": 0, "members": 3, "method": method}
        return lt.ode.sde(growth, diffusion, (0, 1), [1, 2], [0.1], **options).y_end

    assert_array_equal(run("auto"), run("euler"))
    with pytest.raises(ValueError, match="their own state"):
        run("sriw1")


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"members": None}, ValueError, "members="),
        ({"members": 2.5}, TypeError, "count"),
        ({"dt": 0}, ValueError, "positive"),
        ({"dt": 1e-12}, ValueError, "at most"),
        ({"key": [1.0, 2.0]}, TypeError, "key"),
        ({"over": "y0"}, ValueError, "8 paths"),
        ({"method": "rk4"}, ValueError, "sriw1"),
    ],
)
def test_a_bad_argument_is_named(options, error, words):
    with pytest.raises(error, match=words):
        prices(**options)
