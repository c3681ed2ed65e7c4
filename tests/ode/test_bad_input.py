"""What cannot be solved is refused by name, at the caller's line."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor.ode import Event
from tests.helpers import assert_names_line

GOOD = {"rhs": lambda t, y, p: -y, "t_span": (0, 1), "y0": np.ones(2), "backend": "numpy"}


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"rhs": 3}, TypeError, "rhs must be a function"),
        ({"rhs": lambda t, y, p: None}, TypeError, "returned None"),
        ({"rhs": lambda t, y, p: y[0]}, ValueError, r"shape \(\) for a state of shape \(2,\)"),
        ({"rhs": lambda t, y, p: 1j * y}, TypeError, "Make y0 complex"),
        ({"t_span": np.linspace(0, 1, 5)}, ValueError, "pair of times"),
        ({"t_span": 1}, ValueError, "pair of times"),
        ({"t_span": (0, np.nan)}, ValueError, "t_span's end"),
        ({"y0": {"x": 1}}, TypeError, "y0 must be an array"),
        ({"y0": []}, ValueError, "nothing to solve"),
        ({"method": "RK45"}, ValueError, "one of 'auto', 'tsit5'"),
        ({"rtol": -1}, ValueError, "rtol must be zero or more"),
        ({"atol": [1, 1, 1]}, ValueError, "does not fit a state"),
        ({"dt": -0.1}, ValueError, "dt must be positive"),
        ({"dt": 0.1, "max_step": 1}, ValueError, "dt fixes every step"),
        ({"max_steps": 0}, ValueError, "max_steps must be"),
        ({"t_eval": [0, 1, 0.5]}, ValueError, "ascending or descending"),
        ({"t_eval": [0, 2]}, ValueError, "beyond t_span"),
        ({"t_eval": 0.5}, ValueError, r"shape \(times,\)"),
        ({"stops": [np.nan]}, ValueError, "free of NaN"),
        ({"events": [lambda t, y, p: y[0]]}, TypeError, "Wrap a function"),
        ({"events": Event(lambda t, y, p: y[0] > 0), "dt": 1}, ValueError, "changes sign"),
        ({"events": Event(lambda t, y, p: y), "dt": 1}, ValueError, "one real number"),
        ({"backend": "gpu"}, ValueError, "gpu"),
    ],
)
def test_solve_refuses(change, kind, message):
    with pytest.raises(kind, match=message) as caught:
        lt.ode.solve(**GOOD | change)  # here
    assert_names_line(caught.value, test_solve_refuses)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"over": ("y",)}, "must name some of"),
        ({"p": np.ones(5)}, "y0 has 2, p has 5"),
        ({"over": "p"}, "no argument has any"),
        ({"t_span": np.ones((2, 2))}, 'name "t_span" in over='),
    ],
)
def test_ensemble_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        lt.ode.ensemble(**GOOD | change)


def test_an_event_refuses_a_direction_that_is_no_sign():
    with pytest.raises(ValueError, match="-1, 0 or 1"):
        Event(lambda t, y, p: y, direction="up")


def test_a_tolerance_beyond_the_precision_is_raised_with_a_warning():
    with pytest.warns(RuntimeWarning, match="beyond float32") as caught:
        solution = lt.ode.solve(**GOOD | {"y0": np.float32(1)}, rtol=1e-12, method="tsit5")
    assert caught[0].filename == __file__
    assert solution.y_end == pytest.approx(np.exp(-1), rel=1e-6)
