"""The solvers copy a right-hand side many times, which is not a loop of the user's."""

import math
import warnings

import pytest

import lazytensor as lt


@pytest.mark.full
def test_a_gradient_through_jumps_brings_no_warning_of_unrolling():
    def end(push):
        def rhs(t, y, p):
            return [y[1], -y[0] - push * lt.sign(y[1]) - 0.1 * lt.sign(y[0] - 0.5)]

        return lt.ode.solve(rhs, (0, 0.1), [1.0, 1.0], method="rodas5p").y_end[0]

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "This line repeats")
        found = lt.jit(lt.grad(end), backend="numpy")(0.2)
    assert found == pytest.approx(math.cos(0.1) - 1, rel=1e-5)
