"""Derivatives are accurate where the state's own steps would not do, and across switches."""

import numpy as np
import pytest

import lazytensor as lt
from tests.ode.problems import dosed
from tests.ode.test_gradients import both_modes, complex_step

FULL = pytest.mark.full


def end(rhs, t_span, y0, p=None, **options):
    return lt.ode.solve(rhs, t_span, y0, p, **{"method": "tsit5"} | options).y_end


def spring(t, y, force):
    return [y[1], force - y[0]]


def until(t, y, time):
    return lt.where(t < time, -2 * y, 0)


def faster_below(t, y, level):
    return lt.where(y > level, -y, -3 * y)


def case(name, ours, exact, x, is_sampled=False):
    return pytest.param(ours, exact, np.array(x, float), id=name, marks=[FULL] * (not is_sampled))


CASES = [
    case(
        "at rest, by p",
        lambda x: end(spring, (0, 30), [0, 0], x[0])[0],
        lambda x: x[0] * (1 - np.cos(30)),
        [0],
        is_sampled=True,
    ),
    case(
        "at rest, by y0",
        lambda x: end(spring, (0, 30), x, 1e5)[0],
        lambda x: x[0] * np.cos(30) + x[1] * np.sin(30),
        [1e5, 0],
    ),
    case(
        "by a captured zero beside a huge value",
        lambda x: end(lambda t, y, p: x[0] * np.cos(50 * t) + x[1], (0, 1), 1e9),
        lambda x: x[0] * np.sin(50) / 50 + x[1],
        [0, 1e9],
    ),
    case(
        "by the height of a pulse that has none",
        lambda x: end(lambda t, y, p: p * np.exp(-(((t - 5) / 0.003) ** 2)), (0, 24), 1.0, x[0]),
        lambda x: x[0] * 0.003 * np.sqrt(np.pi),
        [0],
    ),
    case(
        "at rest and stiff",
        lambda x: end(
            lambda t, y, p: -1e6 * (y - p * np.sin(t)),
            (0, 2),
            0.0,
            x[0],
            method="auto",
            max_steps=99,
        ),
        lambda x: x[0] * np.sin(2),
        [0],
    ),
    case(
        "by the time of a switch",
        lambda x: end(until, (0, 2), 1.0, x[0]),
        lambda x: np.exp(-2 * x[0]),
        [0.7],
        is_sampled=True,
    ),
    *(
        case(
            name,
            lambda x, o=o: end(until, (0, 2), 1.0, x[0], **o),
            lambda x: np.exp(-2 * x[0]),
            [0.7],
        )
        for name, o in {
            "a switch on a fixed stop": {"stops": [0.7]},
            "a switch among fixed steps": {"dt": 0.05},
            "a switch with a stiff method": {"method": "rodas5p"},
        }.items()
    ),
    case(
        "a switch, backwards in single precision",
        lambda x: end(until, (2, 0), np.float32(1), x[0]),
        lambda x: np.exp(2 * x[0]),
        [0.7],
    ),
    case(
        "by a period and a length",
        lambda x: end(lambda t, y, p: 100 * (t % p[0] < p[1]) - 0.1 * y, (0, 30), 0.0, x),
        lambda x: dosed(x[0] * np.arange(4), x[1], 30),
        [8, 0.5],
    ),
    case(
        "by dose times, where one dose ends as the next begins",
        lambda x: end(
            lambda t, y, p: 100 * np.sum((t >= x) & (t < x + 0.5)) - y / 10, (0, 30), 0.0
        ),
        lambda x: dosed(x, 0.5, 30),
        [3, 3.5, 20],
    ),
    case(
        "by levels that two states reach at once",
        lambda x: end(faster_below, (0, 2), [1, 1], x) @ np.array([1.0, 2]),
        lambda x: np.exp(-6) / x**2 @ [1, 2],
        [0.5, 0.5],
    ),
    case(
        "by levels behind a matrix",
        lambda x: end(lambda t, y, p: np.array([[1, 2], [0, 0]]) @ (y > p) + 1, (0, 1), [0, 0], x)[
            0
        ],
        lambda x: 4 - x[0] - 2 * x[1],
        [0.2, 0.7],
    ),
    case(
        "through a slide",
        lambda x: end(lambda t, y, p: p[1] * ((y < p[0]) & (t < 40)) - 0.1 * y, (0, 50), 10.0, x),
        lambda x: x[0] / np.e,
        [20, 5],
    ),
    case(
        "by a rival in an argmax",
        lambda x: end(lambda t, y, p: np.argmax(lt.stack([p, t])), (0, 2), 0.0, x[0]),
        lambda x: 2 - x[0],
        [0.7],
    ),
    case(
        "by the time of a branch cut",
        lambda x: end(lambda t, y, p: np.arctan2(p - t, -1), (0, 2), 0.0, x[0]),
        lambda x: 1.5 * np.pi * x[0],
        [1],
    ),
    case(
        "through a kink",
        lambda x: end(lambda t, y, p: np.clip(-y, -p, p), (0, 3), 2.0, x[0]),
        lambda x: x[0] * np.exp(2 / x[0] - 4),
        [1],
    ),
]


@pytest.mark.parametrize(("ours", "exact", "x"), CASES)
def test_a_derivative_is_accurate_in_both_modes(ours, exact, x):
    gradient, along_ones = both_modes(ours, x, "numpy")
    expected = complex_step(exact, x)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-9)
    assert along_ones == pytest.approx(expected.sum(), rel=1e-4)


@FULL
def test_each_members_derivative_has_the_term_of_its_own_switch(each_backend):
    def total(levels):
        return lt.ode.ensemble(
            faster_below, (0, 2), 1.0, levels, over="p", method="tsit5"
        ).y_end.sum()

    levels = np.array([0.3, 0.8, 0.01])
    gradient = lt.jit(lt.grad(total), backend=each_backend)(levels)
    np.testing.assert_allclose(gradient, -2 * np.exp(-6) / levels**3 * [1, 1, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("steps", "backend"),
    [
        pytest.param(np.array([3, 1030]), "numpy", marks=FULL),
        pytest.param(np.array([3, 1024, 2100, 7200, 13000]), "cpu", marks=FULL),
        pytest.param(np.array([3, 1024, 3100]), "cuda-sim", marks=FULL),
    ],
)
def test_reverse_mode_goes_through_any_number_of_steps(steps, backend):
    ends, times = steps / 64, np.array([0.02, 15, 16.05, 32])

    def total(pitch):
        def rhs(t, y, p):
            return 1j * pitch * y

        options = {"over": "t_span", "dt": 1 / 64, "t_eval": times}
        solution = lt.ode.ensemble(rhs, (0, ends), 1 + 0j, **options)
        return (
            solution.y_end.real.sum() + lt.where(times < ends[:, None], solution.ys.real, 0).sum()
        )

    reached = np.concatenate([ends, *(times[times < end] for end in ends)])
    expected = -np.sum(reached * np.sin(reached))
    assert lt.jit(lt.grad(total), backend=backend)(1.0) == pytest.approx(expected, rel=1e-7)


@FULL
@pytest.mark.parametrize("second", [lt.hessian, lambda f: lt.grad(lt.grad(f))])
def test_second_derivatives_pass_through_a_long_solve_a_switch_and_an_event(second, uncompiled):
    def swing(pitch):
        return end(lambda t, y, k: [y[1], -k * k * y[0]], (0, 150), [1, 0], pitch)[0]

    def fall(height):
        ground = lt.ode.Event(lambda t, y, p: y[0])
        options = {"events": ground, "method": "tsit5"}
        return lt.ode.solve(lambda t, y, p: [y[1], -2], (0, 9), [height, 0], **options).t_end

    assert second(swing)(1.0) == pytest.approx(-(150**2) * np.cos(150), rel=1e-4)
    assert second(lambda x: end(until, (0, 2), 1.0, x))(0.7) == pytest.approx(
        4 / np.e**1.4, rel=1e-4
    )
    assert second(fall)(1.0) == pytest.approx(-0.25, rel=1e-9)


@FULL
def test_a_rule_that_only_reverse_mode_can_use_still_gives_a_gradient(uncompiled):
    clipped = lt.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, cotangent: (lt.clip(cotangent, -9, 9),))
    gradient = lt.grad(lambda k: end(lambda t, y, k: -clipped(k * y), (0, 1), 1.0, k))(1.0)
    assert gradient == pytest.approx(-1 / np.e, rel=1e-5)


@FULL
def test_a_jacobian_of_many_samples_by_one_parameter_takes_forward_mode():
    times = np.linspace(0, 30, 200)

    def samples(force):
        return lt.ode.solve(spring, (0, 30), [0, 0], force, t_eval=times, method="tsit5").ys[:, 0]

    jacobian = lt.jit(lt.jacobian(samples), backend="numpy")
    np.testing.assert_allclose(jacobian(0.0), 1 - np.cos(times), atol=1e-5)
    # Reverse mode would sweep once for each sample, with a cotangent for all of them.
    assert "(200, 200" not in jacobian.explain(0.0).source
