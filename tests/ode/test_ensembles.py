"""Members do not disturb each other, and new numbers compile nothing."""

import dataclasses

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same
from tests.ode.problems import lorenz, van_der_pol


def fields(solution):
    values = (getattr(solution, field.name) for field in dataclasses.fields(solution))
    return [np.asarray(value) for value in values if value is not None]


def test_a_member_gives_the_same_bits_wherever_it_stands(cpu_first):
    def run(mu):
        limits = {"rtol": 1e-3, "t_eval": [0.5, 2], "max_steps": 100, "backend": cpu_first}
        return lt.ode.ensemble(van_der_pol, (0, 2), [2, 0], (mu,), over="p", **limits)

    mu = np.array([1, 1000, 3, 300, 0.1, 50, 2, 7, 900, 20, 5])
    first = run(mu)
    assert first.success.all()
    np.testing.assert_array_equal(first.stiff_steps[[0, 1, 3, 4]] > 0, [False, True, True, False])
    np.testing.assert_allclose(first.y_end[0], [0.323317, -1.832975], rtol=5e-3)  # SciPy's DOP853

    order = np.random.default_rng(0).permutation(len(mu))
    neighbours = mu[order]
    neighbours[[0, 5, 6]] = np.nan, -1e3, 1e300
    kept = np.flatnonzero(neighbours == mu[order])
    assert_same([x[kept] for x in fields(run(neighbours))], [x[order[kept]] for x in fields(first)])


@pytest.mark.full
def test_a_member_gives_the_same_bits_in_an_ensemble_of_any_size(backend):
    rho = np.linspace(0, 21, 37)
    options = {"over": "p", "method": "tsit5", "rtol": 1e-4, "backend": backend}
    many, one = (
        lt.ode.ensemble(lorenz, (0, 1), [1, 0, 0], (10, x, 8 / 3), **options)
        for x in (rho, rho[-1:])
    )
    assert_same(fields(one), [x[-1:] for x in fields(many)])


@pytest.mark.parametrize("method", ["tsit5", pytest.param("auto", marks=pytest.mark.full)])
def test_each_failure_has_its_own_status_and_time(method, each_backend):
    def rhs(t, y, p):
        return p["growth"] * y * y + np.sqrt(p["until"] - t) * 0 + np.cos(p["pitch"] * t)

    p = {
        "growth": np.array([0, 1, 0, 0, 0, 0, 0]),
        "until": np.array([9, 9, 0.5, 9, -1, 9, 9]),
        "pitch": np.array([1, 0, 1, 1e4, 1, 1, 1]),
    }
    y0, ends = np.array([0, 0, 0, 0, 0, np.nan, 0]), np.array([2, 2, 2, 2, 2, 2, np.nan])
    options = {"method": method, "rtol": 1e-4, "max_steps": 250, "backend": each_backend}
    over = "y0", "p", "t_span"
    solution = lt.ode.ensemble(rhs, (0, ends), y0, p, over=over, t_eval=[0.25, 2], **options)
    names = ["success", "step_underflow", "non_finite", "max_steps", *["non_finite"] * 3]
    assert [str(solution.status[k]) for k in range(7)] == names
    assert solution.success.tolist() == [True, *[False] * 6]
    np.testing.assert_allclose(solution.t_end[[0, 1, 2, 4]], [2, np.pi / 2, 0.5, 0], rtol=1e-4)
    assert solution.steps[3] + solution.rejected[3] == 250
    assert 0 < solution.t_end[3] < 0.25
    expected = np.full((7, 2), np.nan)
    expected[:3, 0], expected[0, 1] = [np.sin(0.25), np.tan(0.25), np.sin(0.25)], np.sin(2)
    np.testing.assert_allclose(solution.ys, expected, rtol=1e-3)


def test_members_may_have_their_own_samples_and_stops(each_backend):
    switches, times = np.array([0.3, 0.8]), np.array([[0.2, 0.5], [0.7, 1.0]])
    solution = lt.ode.ensemble(
        lambda t, y, switch: np.where(t < switch, 1.0, 0),
        (0, 1),
        0.0,
        list(switches),
        over=("p", "stops", "t_eval"),
        stops=switches[:, None],
        t_eval=times,
        method="tsit5",
        backend=each_backend,
    )
    np.testing.assert_allclose(solution.ys, np.minimum(times, switches[:, None]), rtol=1e-13)


def test_an_ensemble_may_be_empty(each_backend):
    options = {"method": "tsit5", "t_eval": [1], "backend": each_backend}
    solution = lt.ode.ensemble(lambda t, y, p: y, (0, 1), np.ones((0, 3)), **options)
    assert (solution.ys.shape, solution.steps.shape) == ((0, 1, 3), (0,))


def test_new_numbers_trace_nothing_but_a_changed_closure_does():
    scale = 1.0

    def decay(t, y, rate):
        return -scale * rate * y

    def solved(end, rate, **options):
        event = lt.ode.Event(half)
        options |= {"t_eval": [end / 9], "stops": [end / 3], "events": event, "backend": "numpy"}
        return lt.ode.solve(decay, (0, end), 1.0, rate, method="tsit5", **options)

    def half(t, y, rate):
        return y - 0.5

    solved(1, 1.0)
    before = lt.cache_info().traces
    solution = solved(2.5, 2.0, rtol=1e-8, atol=0, max_steps=1e4)
    assert lt.cache_info().traces == before
    assert solution.t_end == pytest.approx(np.log(2) / 2, rel=1e-7)
    scale = 3.0
    assert solved(1, 1.0).t_end == pytest.approx(np.log(2) / 3, rel=1e-5)


def test_a_callable_objects_attributes_are_followed():
    class Decay:
        def __init__(self):
            self.size, self.rate = 2, 1.0

        def __call__(self, t, y, p):
            return -self.rate * y * lt.ones(self.size)

    model, options = Decay(), {"method": "tsit5", "backend": "numpy"}
    for rate, rhs in (1.0, model), (2.0, model), (3.0, model.__call__):
        model.rate = rate
        y_end = lt.ode.solve(rhs, (0, 0.1), [1, 1], **options).y_end
        np.testing.assert_allclose(y_end, np.exp(-0.1 * rate), rtol=1e-6)


@pytest.mark.full
def test_every_argument_may_be_on_the_device():
    given = [[0, 1], [0, 2]], [1, 1], [1, 2], [0.5, 0.2], [0.5]
    spans, y0, p, stops, times = lt.to_device([np.array(x, float) for x in given], "cuda-sim")
    options = {"over": ("t_span", "y0", "p"), "method": "tsit5", "backend": "cuda-sim"}
    solution = lt.ode.ensemble(
        lambda t, y, k: -k * y, spans, y0, p, stops=stops, t_eval=times, **options
    )
    assert list(solution.status) == ["success"] * 2
    np.testing.assert_allclose(lt.to_host(solution.y_end), np.exp([-1, -4]), rtol=1e-5)
    np.testing.assert_allclose(lt.to_host(solution.ys), np.exp([[-0.5], [-1]]), rtol=1e-5)


def test_a_solve_of_tensors_stays_lazy():
    rate = lt.tensor("rate", ())
    solution = lt.ode.solve(lambda t, y, k: -k * y, (0, 1), 1.0, rate, method="tsit5")
    outputs = solution.y_end, solution.status == "success"
    y_end, reached = lt.function([rate], outputs, backend="numpy")(2.0)
    assert reached and y_end == pytest.approx(np.exp(-2), rel=1e-5)
