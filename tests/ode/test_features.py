"""Samples, events, stops and step limits, in both directions of time."""

import numpy as np
import pytest
from scipy.special import dawsn

import lazytensor as lt
from lazytensor.ode import Event


def rotation(t, y, p):
    return [y[1], -y[0]]


def circle(t):
    return np.stack([np.sin(t), np.cos(t)], -1)


def test_samples_follow_each_members_span_and_are_nan_outside_it(each_backend):
    spans = np.array([[0, 3], [3, 0], [1, 2.2], [2.5, -1], [1, 1]])
    times = np.array([0, 0.5, 1, 1, 1.01, 1.02, 2.5, 3])
    options = {"over": ("y0", "t_span"), "method": "tsit5", "backend": each_backend}
    starts = circle(spans[:, 0])
    for order in times, times[::-1].copy():
        solution = lt.ode.ensemble(rotation, spans, starts, t_eval=order, **options)
        is_within = (spans.min(1)[:, None] <= order) & (order <= spans.max(1)[:, None])
        expected = np.where(is_within[..., None], circle(order), np.nan)
        np.testing.assert_allclose(solution.ys, expected, atol=5e-6)
        np.testing.assert_array_equal(solution.t_end, spans[:, 1])
        assert solution.success.all()


def test_samples_change_no_step_and_are_exact_at_the_ends():
    plain, sampled, empty = (
        lt.ode.solve(rotation, (0, 1), [0.1, 1], t_eval=times, method="tsit5", backend="numpy")
        for times in (None, np.linspace(0, 1, 50), [])
    )
    assert plain.ys is None and plain.steps == sampled.steps
    np.testing.assert_array_equal(sampled.ys[[0, -1]], [[0.1, 1], plain.y_end])
    assert empty.ys.shape == (0, 2)


def test_events_are_found_in_order_up_to_a_terminal_one_in_either_direction(each_backend):
    events = [
        Event(lambda t, y, p: y[0], terminal=False),
        Event(lambda t, y, p: y[1], direction=-1, terminal=False),
        Event(lambda t, y, p: abs(t) - p),
    ]
    solution = lt.ode.ensemble(
        rotation,
        (0, np.array([20, -20, 2, np.inf])),
        [0, 1],
        np.array([3.14, 7, 5, 13]),
        over=("t_span", "p"),
        method="tsit5",
        events=events,
        max_events=3,
        t_eval=[3, 3.141],
        backend=each_backend,
    )
    pi, nan = np.pi, np.nan
    expected = [
        [[nan, nan, nan], [pi / 2, nan, nan], [3.14, nan, nan]],
        [[-pi, -2 * pi, nan], [-pi / 2, nan, nan], [-7, nan, nan]],
        [[nan, nan, nan], [pi / 2, nan, nan], [nan, nan, nan]],
        [[pi, 2 * pi, 3 * pi], [pi / 2, 5 * pi / 2, nan], [13, nan, nan]],
    ]
    np.testing.assert_allclose(solution.t_events, expected, atol=1e-5)
    np.testing.assert_allclose(solution.y_events, circle(np.array(expected)), atol=1e-5)
    assert solution.event_counts.tolist() == [[0, 1, 1], [2, 1, 1], [0, 1, 0], [4, 2, 1]]
    assert (solution.status == "event").tolist() == [True, True, False, True]
    assert solution.success.all()
    np.testing.assert_allclose(solution.t_end, [3.14, -7, 2, 13], rtol=1e-14)
    np.testing.assert_allclose(solution.y_end, circle(solution.t_end), atol=1e-5)
    np.testing.assert_allclose(solution.ys[0], circle(np.array([3, nan])), atol=1e-5)


def test_crossings_within_one_step_flat_ones_and_jumps_are_located():
    events = [
        Event(lambda t, y, p: (y - 0.2) * (y - 0.7), terminal=False),
        Event(lambda t, y, p: (y - 0.4) ** 7, terminal=False),
        Event(lambda t, y, p: np.where(t < 0.6, 1, -1), terminal=False),
        Event(lambda t, y, p: t - 0.5, terminal=False),  # where two pieces of the step meet
    ]
    options = {"events": events, "max_events": 2, "dt": 1, "backend": "numpy"}
    solution = lt.ode.solve(lambda t, y, p: 1, (0, 1), 0, **options)
    assert solution.steps == 1
    expected = [[0.2, 0.7], [0.4, np.nan], [0.6, np.nan], [0.5, np.nan]]
    np.testing.assert_allclose(solution.t_events, expected, rtol=1e-13)


def test_the_three_roots_of_a_cubic_are_found_however_long_the_step(each_backend):
    def slope(t, y, p):
        return 3 * t * t - 28 * t + 61

    options = {"events": Event(lambda t, y, p: y, terminal=False), "backend": each_backend}
    for steps in {"method": "tsit5"}, {"dt": 10}:
        solution = lt.ode.solve(slope, (0, 10), -84.0, max_events=4, **options, **steps)
        np.testing.assert_allclose(solution.t_events, [[3, 4, 7, np.nan]], rtol=1e-10)


@pytest.mark.parametrize(
    ("level", "roots"),
    [
        (lambda y: (y - 0.53) ** 2 - 1e-12, [0.53 - 1e-6, 0.53 + 1e-6]),
        (lambda y: np.exp(-(((y - 0.53) / 1e-3) ** 2)) - 1 / np.e, [0.529, 0.531]),
        (lambda y: np.cos(100 * y), np.pi * (np.arange(32) + 0.5) / 100),
        (lambda y: y * (1e-4 - y), [1e-4]),
    ],
)
def test_every_root_within_one_step_is_found(level, roots):
    event = Event(lambda t, y, p: level(y), terminal=False)
    options = {"events": event, "max_events": len(roots), "dt": 1, "backend": "numpy"}
    solution = lt.ode.solve(lambda t, y, p: 1, (0, 1), 0, **options)
    assert solution.event_counts == len(roots)
    np.testing.assert_allclose(solution.t_events[0], roots, rtol=1e-9)


def test_a_ball_bounces_by_starting_again_at_each_event():
    ground = Event(lambda t, y, p: y[0], direction=-1)

    def flight(state, _):
        t, y = state
        options = {"events": ground, "method": "tsit5"}
        solution = lt.ode.solve(lambda t, y, p: [y[1], -2], (t, np.inf), y, **options)
        return (solution.t_end, solution.y_end * np.array([1, -0.5])), solution.t_end

    bounces = lt.jit(lambda y: lt.scan(flight, (0.0, y), length=4)[1], backend="numpy")
    np.testing.assert_allclose(bounces(np.array([1.0, 0])), [1, 2, 2.5, 2.75], rtol=1e-12)


@pytest.mark.parametrize("method", ["tsit5", pytest.param("rodas5p", marks=pytest.mark.full)])
def test_steps_land_on_stops_and_see_each_side_of_a_jump_alone(method, each_backend):
    def pulses(t, y, p):
        return np.where((t >= 1) & (t <= 1.001), 1000, 0) + np.where((t > 2) & (t < 3), 2 * t, 0)

    spans = np.array([[0, 5], [5, 0], [1, 3], [3, 1.001]])
    stops = [3, 1, 9, 1.001, 2, 2, -4]
    options = {"over": "t_span", "method": method, "stops": stops, "backend": each_backend}
    solution = lt.ode.ensemble(pulses, spans, 0.0, **options)
    np.testing.assert_allclose(solution.y_end, [6, -6, 6, -5], rtol=1e-11)
    assert not solution.rejected.any()


def test_fixed_steps_keep_to_their_grid_around_a_stop():
    def solved(end, **options):
        start = np.float32([0, 1])
        return lt.ode.solve(rotation, (0, end), start, dt=0.01, backend="numpy", **options)

    assert solved(2).steps == solved(-2).steps == solved(1.995).steps == 200
    assert solved(0.2, stops=[0.05, 0.123]).steps == 21
    np.testing.assert_allclose(solved(-0.5).y_end, circle(-0.5), atol=1e-6)


@pytest.mark.full
def test_max_step_keeps_a_narrow_pulse_from_being_stepped_over():
    def pulse(t, y, p):
        return np.exp(-(((t - 3) / 0.02) ** 2))

    options = {"method": "tsit5", "first_step": 0.01, "backend": "numpy"}
    solution = lt.ode.solve(pulse, (0, 4), 0.0, max_step=0.1, **options)
    assert solution.y_end == pytest.approx(0.02 * np.sqrt(np.pi), rel=1e-5)
    first = lt.ode.solve(pulse, (0, 4), 0.0, max_step=0.1, max_steps=1, **options)
    assert first.t_end == 0.01


@pytest.mark.parametrize("unit", [1e-18, 1e12])
def test_the_unit_of_time_does_not_matter(unit):
    options = {"method": "tsit5", "atol": 0, "backend": "numpy"}
    solution = lt.ode.solve(
        lambda t, y, k: [-k * y[0], k * y[0]], (0, unit), [1, 0], 1 / unit, **options
    )
    np.testing.assert_allclose(solution.y_end, [np.exp(-1), 1 - np.exp(-1)], rtol=1e-6)


def test_two_pairs_are_refused_as_spans_because_they_read_two_ways():
    with pytest.raises(ValueError, match="could be two spans"):
        lt.ode.ensemble(rotation, ([0, 0], [1, 2]), [0, 1], over="t_span")


@pytest.mark.parametrize("method", ["rodas5p", "rosenbrock23"])
@pytest.mark.full
def test_stiff_methods_leave_a_point_without_derivatives(method, each_backend):
    def rough(t, y, p):
        return [1 - np.sqrt(y[0]), np.sqrt(t) - y[1], 1 - y[2] * lt.linalg.norm(y[2:])]

    solution = lt.ode.solve(
        rough, (0, 1), np.zeros(3), rtol=1e-4, method=method, backend=each_backend
    )
    root = np.sqrt(solution.y_end[0])
    reached = [-2 * (root + np.log(1 - root)), *solution.y_end[1:]]
    np.testing.assert_allclose(reached, [1, 1 - dawsn(1), np.tanh(1)], rtol=2e-3)


def test_numbers_of_any_kind_share_a_program():
    def decay(t, y, p):
        return -y

    options = {"method": "tsit5", "backend": "numpy"}
    lt.ode.solve(decay, (0.0, 1.0), 1.0, **options)
    traces = lt.cache_info().traces
    solution = lt.ode.solve(decay, np.array([0, 2]), 3, rtol=np.float64(1e-7), **options)
    assert lt.cache_info().traces == traces
    assert solution.y_end == pytest.approx(3 * np.exp(-2))
