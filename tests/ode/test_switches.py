"""What is narrow or sudden in a right-hand side is found, with the default settings."""

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.special import erf, i0e, sici

import lazytensor as lt
from tests.ode.problems import dosed

FULL = pytest.mark.full
TIMES = np.array([3, 7.5, 20])
RISE = np.arcsin(0.9999)


def sampled(cases, *names):
    return [pytest.param(name, marks=[FULL] * (name not in names)) for name in cases]


def looped(t):
    def add(k, total):
        return total + lt.where(
            (t >= lt.asarray(TIMES)[k]) & (t < lt.asarray(TIMES)[k] + 0.01), 1, 0
        )

    return lt.fori_loop(0, len(TIMES), add, 0)


def branched(t):
    return lt.cond(t > 5, lambda: lt.cond(t < 5.01, lambda: 1.0, lambda: 0.0), lambda: 0.0)


# Whether the dose is on, when it starts, and how long it lasts.
SCHEDULES = {
    "window": (lambda t: (t >= 5) & (t < 6), [5], 1),
    "distance": (lambda t: abs(t - 5) < 1e-5, [5 - 1e-5], 2e-5),
    "square": (lambda t: (t - 5) ** 2 < 1e-6, [4.999], 0.002),
    "spike": (lambda t: np.exp(-(((t - 5) / 0.01) ** 2)) > np.exp(-1), [4.99], 0.02),
    "periodic": (lambda t: t % 8 < 0.01, [0, 8, 16], 0.01),
    "once": (lambda t: t % np.inf < 0.01, [0], 0.01),
    "sine": (lambda t: np.sin(t) > 0.9999, RISE + 2 * np.pi * np.arange(4), np.pi - 2 * RISE),
    "times": (lambda t: np.sum((t >= TIMES) & (t < TIMES + 0.01)), TIMES, 0.01),
    "signs": (lambda t: (np.sign(t - 5) - np.sign(t - 5.01)) / 2, [5], 0.01),
    "table": (lambda t: lt.asarray(np.eye(49)[11])[(2 * t).astype(int)], [5.5], 0.5),
    "search": (lambda t: np.searchsorted(np.array([5, 5.01]), t) == 1, [5], 0.01),
    "loop": (looped, TIMES, 0.01),
    "branches": (branched, [5], 0.01),
}


@pytest.mark.parametrize("name", sampled(SCHEDULES, "window", "periodic", "times", "branches"))
def test_a_dose_after_a_rest_arrives(name):
    is_on, starts, length = SCHEDULES[name]
    options = {"method": "tsit5", "backend": "numpy"}
    solution = lt.ode.solve(lambda t, y, p: 100 * is_on(t) - 0.1 * y, (0, 24), 0.0, **options)
    assert solution.y_end == pytest.approx(dosed(starts, length, 24), rel=1e-5)


@pytest.mark.parametrize("method", ["tsit5", pytest.param("auto", marks=FULL)])
def test_each_member_meets_its_own_switches_in_its_own_direction(method, each_backend):
    def infusion(t, y, start):
        return lt.where((t >= start) & (t < start + 1), 100.0, 0.0) - 0.1 * y

    spans, starts = np.array([[0, 24], [0, 24], [24, 0], [0, 4]]), np.array([5, 0, 5, 5])
    y0, options = (
        np.array([0, 0, dosed([5], 1, 24), 0]),
        {"method": method, "backend": each_backend},
    )
    solution = lt.ode.ensemble(infusion, spans, y0, starts, over=("t_span", "y0", "p"), **options)
    expected = [dosed([5], 1, 24), dosed([0], 1, 24), 0, 0]
    np.testing.assert_allclose(solution.y_end, expected, rtol=1e-5, atol=1e-4)


def test_fixed_steps_are_cut_at_a_switch_and_keep_to_their_grid():
    def infusion(t, y, p):
        return 100 * ((t >= 5.03) & (t < 5.04)) - 0.1 * y

    solution = lt.ode.solve(infusion, (0, 24), 0.0, dt=0.5, backend="numpy")
    assert solution.y_end == pytest.approx(dosed([5.03], 0.01, 24), rel=1e-8)
    assert solution.steps == 48 + 2


# A shape of x, which is the time or a state that follows it, and its area.
PULSES = {
    "bell": (lambda x: np.exp(-(((x - 5.3) / 1e-3) ** 2)), 1e-3 * np.sqrt(np.pi)),
    "resonance": (lambda x: 1 / (1 + ((x - 5.3) / 1e-3) ** 2), 1e-3 * np.pi),
    "tent": (lambda x: np.maximum(0, 1 - abs(x - 5.3) / 0.01), 0.01),
    "arch": (lambda x: 1e4 * np.maximum(0, (x - 5.3) * (5.32 - x)), 0.04 / 3),
    "window": (lambda x: lt.where((x > 5.3) & (x < 5.31), 1.0, 0), 0.01),
    "table": (lambda x: np.interp(x, [0, 5.3, 5.31, 5.32, 24], [0, 0, 1, 0, 0]), 0.01),
}
RAMPS = np.tanh, erf, lambda x: 2 * lt.sigmoid(x)


@pytest.mark.parametrize("of_state", [False, pytest.param(True, marks=FULL)])
@pytest.mark.parametrize("name", sampled(PULSES, "bell", "resonance", "tent"))
def test_a_narrow_pulse_is_not_passed_over(name, of_state):
    shape, area = PULSES[name]

    def rhs(t, y, p):
        return [1, shape(y[0] if of_state else t)]

    solution = lt.ode.solve(rhs, (0, 24), [0, 0.01], method="tsit5", backend="numpy")
    assert solution.y_end[1] - 0.01 == pytest.approx(area, rel=2e-4)


# Functions of x = (t - 5.3) / 0.01, and their areas in x.
PEAKS = {
    "greatest": (lambda x: np.max(lt.stack([0 * x, 1 - x**2])), 4 / 3),
    "least": (lambda x: np.maximum(0, np.min(lt.stack([x, 2 - x]))), 1),
    "nearest": (lambda x: np.exp(-np.min((x - 100 * np.arange(12)) ** 2)), 12 * np.sqrt(np.pi)),
    "distance": (lambda x: np.exp(-np.sum((x * np.ones(2)) ** 2)), np.sqrt(np.pi / 2)),
    "expanded": (lambda x: np.exp(2 * x - x * x - 1), np.sqrt(np.pi)),
    "hollow": (lambda x: x**2 * np.exp(-(x**2)), np.sqrt(np.pi) / 2),
    "synapse": (lambda x: np.maximum(x, 0) * np.exp(-np.maximum(x, 0)), 1),
    "power": (lambda x: np.cos(x / 1000) ** 1_000_000, np.sqrt(2 * np.pi)),
    "periodic": (lambda x: np.exp(1e4 * (np.cos(x / 100) - 1)), 3 * 200 * np.pi * i0e(1e4)),
    "last of many": (lambda x: np.eye(9)[8] @ np.exp(-((x - 5 * np.arange(9)) ** 2)), np.pi**0.5),
    "flank": (
        lambda x: lt.where(x < -0.2, 1 / (1 + x**2) ** 4, 0),
        quad(lambda x: (1 + x**2) ** -4, -np.inf, -0.2)[0],
    ),
}


@pytest.mark.parametrize("name", sampled(PEAKS, "greatest", "hollow"))
def test_a_peak_is_found_however_it_is_written(name):
    shape, area = PEAKS[name]
    options = {"method": "tsit5", "backend": "numpy"}
    solution = lt.ode.solve(lambda t, y, p: shape((t - 5.3) / 0.01), (0, 24), 0.01, **options)
    assert solution.y_end - 0.01 == pytest.approx(0.01 * area, rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "area", "count"),
    [
        (lambda x: 1.0 * (abs(x) < 1), 2, 400),
        pytest.param(lambda x: np.exp(-(x**2)), np.sqrt(np.pi), 400, marks=FULL),
        pytest.param(lambda x: np.exp(-(x**2)), np.sqrt(np.pi), 3, marks=FULL),
    ],
)
def test_doses_that_a_loop_adds_up_arrive_however_many_it_has(shape, area, count, each_backend):
    times = 5.3 + 7 * np.arange(count)

    def rhs(t, y, amount):
        def add(k, total):
            return total + amount * shape((t - lt.asarray(times)[k]) / 1e-3)

        return lt.fori_loop(0, count, add, 0.0)

    solution = lt.ode.solve(rhs, (0, 15), 1.0, 1e3, method="tsit5", backend=each_backend)
    assert solution.y_end == pytest.approx(1 + 2 * area, rel=1e-4)


@FULL
@pytest.mark.parametrize("centre", [0, 3])
def test_the_rounding_beside_a_zero_over_zero_is_no_barrier(centre):
    def rate(x):
        return (1 - np.cos(x)) / x**2

    duration = 2 * quad(lambda x: 1 / rate(x), 0, 1)[0]
    options = {"method": "tsit5", "backend": "numpy"}
    solution = lt.ode.solve(lambda t, y, p: -rate(y - centre), (0, duration), centre + 1, **options)
    assert solution.y_end == pytest.approx(centre - 1, rel=1e-5)


BARRIERS = {
    "saturating": lambda t, y, k: -y / (k + y),
    "fed": lambda t, y, k: 0.5 - 1.5 * y / (k + y),
    "cooperative": lambda t, y, k: -(y**2) / (k**2 + y**2),
    "shifted": lambda t, y, k: -(y + 0.5) / (k + (y + 0.5)),
}


@pytest.mark.parametrize("tolerances", [{}, pytest.param({"rtol": 1e-3, "atol": 1e-3}, marks=FULL)])
@pytest.mark.parametrize("name", sampled(BARRIERS, "saturating"))
def test_no_barrier_is_too_thin_to_stop_the_state(name, tolerances, each_backend):
    widths = np.array([1e-5, 1e-9, 1e-12, 1e-14, 1e-15, 1e-20])
    options = {"over": "p", "max_steps": 400, "backend": each_backend, **tolerances}
    solution = lt.ode.ensemble(BARRIERS[name], (0, 3), 1.0, widths, **options)
    assert solution.success[:3].all()
    np.testing.assert_allclose(solution.y_last, -0.5 * (name == "shifted"), atol=1e-3)


@FULL
def test_a_barrier_of_some_dozen_units_in_the_last_place_stops_the_state():
    widths = np.geomspace(3e-15, 1e-11, 200)
    options = {"over": "p", "max_steps": 400, "backend": "cpu"}
    solution = lt.ode.ensemble(BARRIERS["shifted"], (0, 3), 1.0, widths, **options)
    np.testing.assert_allclose(solution.y_last, -0.5, atol=1e-3)


@FULL
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["saturating", "cooperative"])
def test_a_barrier_at_the_limit_of_the_states_precision_is_never_leapt(name, dtype):
    def rhs(t, y, p):
        return [BARRIERS[name](t, y[0] - p[1], p[0]), 1]

    for place in np.array([-0.5, -0.3, 0.01], dtype):
        widths = np.geomspace(1e-2, 1e4, 20_000, dtype=dtype) * abs(np.spacing(place))
        # The second state passes zero there, so that it resolves what the first cannot.
        y0, options = np.array([1, place - 1], dtype), {"max_steps": 400, "backend": "cpu"}
        solution = lt.ode.ensemble(rhs, (0, 3), y0, (widths, place), over="p", **options)
        np.testing.assert_allclose(solution.y_last[:, 0], place, atol=1e-3)
        assert solution.success[-1000:].mean() > 0.8


@FULL
def test_rounding_about_a_centre_at_which_the_state_rests_is_no_barrier():
    def pair(t, y, coupling):
        pull = coupling * (y[0] - y[1]) / (1 + (y[0] - y[1]) ** 2)
        return [np.cos(t) - pull, np.cos(t) + pull]

    couplings = np.linspace(0.3, 3, 200)
    solution = lt.ode.ensemble(pair, (0, 200), [1.0, 2], couplings, over="p", backend="cpu")
    np.testing.assert_allclose(solution.y_end, 1.5 + np.sin(200), atol=1e-4)
    assert solution.rejected.mean() < 1


@FULL
@pytest.mark.parametrize("ramp", RAMPS)
def test_a_pulse_between_two_steep_ramps_is_not_passed_over(ramp):
    def rhs(t, y, p):
        return ramp((t - 5.3) / 1e-3) - ramp((t - 5.31) / 1e-3)

    solution = lt.ode.solve(rhs, (0, 24), 0.01, method="tsit5", backend="numpy")
    assert solution.y_end == pytest.approx(0.03, rel=1e-4)


def test_no_step_is_longer_than_a_tenth_of_the_span_unless_that_is_asked_for():
    def hidden(t, y, p):
        return lt.callback(lambda t: np.exp(-(((t - 13) / 0.3) ** 2)), t, t, pure=True)

    options = {"method": "tsit5", "backend": "numpy"}
    solution = lt.ode.solve(hidden, (0, 24), 1.0, **options)
    assert solution.y_end == pytest.approx(1 + 0.3 * np.sqrt(np.pi), rel=1e-5)
    options |= {"first_step": 1, "max_step": np.inf}
    assert lt.ode.solve(lambda t, y, p: 1, (0, 24), 1.0, **options).steps < 5


@pytest.mark.parametrize(
    ("rate", "y0"),
    [
        (lambda y: y / (1e-6 + y), 10.0),
        (lambda y: y**2 / (1e-12 + y**2), 10.0),
        pytest.param(lambda y: y / (1e-10 + y), 10.0, marks=FULL),
        pytest.param(lambda y: y / (1e-6 + y), np.float32(10), marks=FULL),
        pytest.param(lambda y: y / (1e-6 + y), np.linspace(10, 10.5, 8), marks=FULL),
        pytest.param(lambda y: 1 / (1 + 1e-6 / y), 10.0, marks=FULL),
    ],
)
@FULL
def test_a_saturated_rate_stops_where_its_substrate_runs_out(rate, y0, each_backend):
    solution = lt.ode.solve(lambda t, y, p: -rate(y), (0, 30), y0, backend=each_backend)
    np.testing.assert_allclose(solution.y_end, 0, atol=1e-9)


@FULL
def test_a_denominator_may_pass_zero_only_where_the_quotient_stays_finite():
    options = {"method": "tsit5", "backend": "numpy"}
    removable = lt.ode.solve(lambda t, y, p: np.sin(t) / t, (-5, 5.3), 0.0, **options)
    assert removable.y_end == pytest.approx(sici(5)[0] + sici(5.3)[0], rel=1e-6)
    pole = lt.ode.solve(lambda t, y, p: 1e-6 / (1 - t), (0, 3), 1.0, **options)
    assert not pole.success and pole.t_end == pytest.approx(1)


@FULL
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_neuron_passes_the_zeros_of_its_rates_denominators(dtype):
    def hodgkin_huxley(t, y, p):
        v, m, h, n = y
        gates = (
            (m, 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18)),
            (h, 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10))),
            (n, 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), np.exp(-(v + 65) / 80) / 8),
        )
        current = 10 - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4)
        return [current, *(opens * (1 - x) - closes * x for x, opens, closes in gates)]

    y0 = [-65, 0.05, 0.6, 0.32]
    expected = solve_ivp(hodgkin_huxley, (0, 40), y0, args=(None,), rtol=1e-10, atol=1e-12)
    solution = lt.ode.solve(hodgkin_huxley, (0, 40), np.array(y0, dtype), backend="numpy")
    np.testing.assert_allclose(solution.y_end, expected.y[:, -1], rtol=1e-4)


@FULL
def test_a_branch_need_not_be_defined_beyond_its_switch():
    def rhs(t, y, p):
        return lt.where(t < 1, 1 + np.sqrt(1 - t), 0)

    solution = lt.ode.solve(rhs, (0, 5), 0.0, method="tsit5", backend="numpy")
    assert solution.y_end == pytest.approx(5 / 3, rel=1e-5)


@FULL
def test_friction_turns_a_block_back_and_then_holds_it(each_backend):
    def block(t, y, friction):
        return [y[1], -y[0] - friction * np.sign(y[1])]

    options = {"method": "tsit5", "backend": each_backend}
    solution = lt.ode.solve(block, (0, 30), [0.95, 0], 0.15, t_eval=np.pi * np.arange(5), **options)
    # Each swing is twice the friction shorter, until the spring is too weak.
    np.testing.assert_allclose(solution.ys[:, 0], [0.95, -0.65, 0.35, -0.05, -0.05], atol=1e-6)
    assert solution.steps < 200


@pytest.mark.parametrize(
    ("rhs", "y0", "expected"),
    [
        (lambda t, y, p: 5 * (y < lt.where(t < 20, 20, 18)) - 0.1 * y, 10.0, 18),
        (lambda t, y, p: 5 * ((y < 20) & (t < 40)) - 0.1 * y, 10.0, 20 / np.e),
        (lambda t, y, p: t / 10 - np.sign(y), 0.0, 80),
    ],
)
@FULL
def test_a_slide_ends_when_its_surface_moves_or_a_side_lets_go(rhs, y0, expected):
    solution = lt.ode.solve(rhs, (0, 50), y0, method="tsit5", backend="numpy")
    assert solution.y_end == pytest.approx(expected, rel=1e-6)
    assert solution.steps < 100


@FULL
def test_two_slides_at_once_are_left_to_the_error_control_and_have_no_derivative():
    def rooms(targets):
        def rhs(t, y, p):
            return 5 * (y < targets) - 0.1 * y

        return lt.ode.solve(rhs, (0, 5), [10, 10], method="tsit5", rtol=1e-5).y_end

    targets = np.array([20.0, 21])
    ends, slopes = lt.jit(lambda x: lt.jvp(rooms, (x,), (x,)), backend="cpu")(targets)
    np.testing.assert_allclose(ends, targets, rtol=1e-3)
    assert np.isnan(slopes).all()


@FULL
def test_a_source_that_moves_across_a_grid_does_not_cost_a_step_for_each_cell():
    cells = np.linspace(0, 1, 5000)

    def rhs(t, y, p):
        return np.maximum(0, 1 - abs(cells - t) / 0.2)

    solution = lt.ode.solve(rhs, (-0.2, 1.2), np.ones(5000), rtol=1e-5, backend="numpy")
    np.testing.assert_allclose(solution.y_end, 1.2, rtol=1e-3)
    assert solution.steps < 200


@FULL
def test_a_network_is_not_searched_for_switches():
    def source(activation):
        def end(weights):
            def rhs(t, y, p):
                return activation(weights @ y) @ weights

            return lt.ode.solve(rhs, (0, 1), [1, 1], method="tsit5").y_end

        return lt.jit(end, backend="numpy").explain(np.ones((16, 2))).source

    loops = source(np.sin).count("in map(")
    for activation in lt.nn.relu, lt.nn.elu, lt.nn.softplus, lt.nn.silu, lt.nn.gelu:
        assert source(activation).count("in map(") == loops > 0
    assert source(np.sign).count("in map(") > loops
