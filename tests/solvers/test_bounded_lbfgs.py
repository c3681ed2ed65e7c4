"""`lbfgs` within bounds finds what SciPy's L-BFGS-B does."""

import numpy as np
import pytest
import scipy.optimize

import lazytensor as lt
from lazytensor.solvers import lbfgs
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("uncompiled")


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@compiled_only_in_full
def test_it_is_scipys_in_about_as_many_steps(backend):
    x0, bounds = np.zeros(20), [(-1, 0.8), (0.2, None)] * 10
    x0[1::2] = 0.2
    expected = scipy.optimize.minimize(
        rosenbrock, x0, jac=scipy.optimize.rosen_der, bounds=bounds, tol=1e-15
    )
    result = lbfgs(rosenbrock, x0, bounds=bounds, backend=backend)
    assert result.status == "converged" and result.iterations < 2 * expected.nit
    assert_close(result.x, expected.x, double=1e-6)


def test_many_unknowns_are_those_of_nnls():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(300, 200)), rng.normal(size=300)
    result = lbfgs(lt.loss.LeastSquares(A, b), np.zeros(200), bounds=(0, np.inf))
    assert result.status == "converged"
    assert_close(result.x, scipy.optimize.nnls(A, b)[0], double=1e-6)


@pytest.mark.parametrize(
    "bounds",
    [
        [(-1, 0.5), (0, 2)],
        ([-1, 0], [0.5, 2]),
        scipy.optimize.Bounds([-1, 0], [0.5, 2]),
        lt.prox.Box(np.array([-1, 0]), np.array([0.5, 2])),
    ],
    ids=["pairs", "sides", "Bounds", "Box"],
)
def test_bounds_may_come_in_any_form(bounds):
    result = lbfgs(rosenbrock, np.zeros(2), bounds=bounds, tol=0, max_iter=30)
    assert_close(result.x, np.array([0.5, 0.25]), double=1e-8)


def test_bad_bounds_are_named():
    with pytest.raises(ValueError, match="two ways"):
        lbfgs(rosenbrock, np.zeros(2), bounds=[[-1, 0.5], [0, 2]])
    with pytest.raises(ValueError, match=r"x0\[0\] is 0.0, outside its bounds"):
        lbfgs(rosenbrock, np.zeros(3), bounds=(1, 2))


def test_a_bound_takes_over_the_derivative():
    def total(target, most):
        return lbfgs(lambda x: np.sum((x - target) ** 2), np.zeros(3), bounds=(-1, most)).x.sum()

    slopes = lt.grad(total, (0, 1))(np.array([0.5, 2, -3]), 1.0)
    assert_close(slopes, (np.array([1.0, 0, 0]), 1.0), double=1e-8)
