"""Roots are found where there are any, and nothing else is called one."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import lazytensor as lt
from lazytensor.solvers import ConvergenceWarning, find_root, root
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("uncompiled")


def bratu(u):
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + np.exp(u)


def badly_scaled(x):
    """Powell's, as is the next: problems 3 and 13 of Moré, Garbow and Hillstrom (1981)."""
    return [1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001]


def singular(x):
    return [x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2]


@compiled_only_in_full
@pytest.mark.parametrize(("fun", "x0"), [(badly_scaled, [0, 1]), (bratu, np.zeros(20))])
def test_a_root_is_scipys(backend, fun, x0):
    result = root(fun, x0, backend=backend)
    assert result.status == "converged"
    np.testing.assert_allclose(result.x, scipy.optimize.root(fun, x0, tol=1e-13).x, rtol=1e-9)


@pytest.mark.parametrize(
    ("fun", "x0", "expected"),
    [
        (lambda x: [1e20 * (x[0] + x[1] - 3), 1e-20 * (x[0] ** 2 - x[1] + 1)], [5, 5], [1, 2]),
        (lambda x: [np.exp(x[0]) - x[1], x[0] + x[1] - 1], [50, 0], [0, 1]),
        (singular, [3, -1, 0, 1], [0, 0, 0, 0]),
        (np.arctan, 30, [0]),
    ],
    ids=["units", "far start", "singular at the root", "Newton diverges"],
)
def test_a_hard_root_is_found(fun, x0, expected):
    result = root(fun, x0)
    assert result.status == "converged"
    np.testing.assert_allclose(result.x, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (lambda x: x**2 + 1e-6, 1),
        (lambda x: np.exp(-x), 300),
        (lambda x: [x[0] + x[1] - 1, x[0] + x[1] - 2], [0, 0]),
    ],
    ids=["minimum", "asymptote", "singular"],
)
def test_a_system_with_no_root_stalls(fun, x0):
    with pytest.warns(ConvergenceWarning, match="not a root"):
        assert root(fun, x0).status == "stalled"


def test_a_system_must_be_square():
    with pytest.raises(ValueError, match="2 real equations for 3 unknowns"):
        root(np.diff, np.ones(3))


@compiled_only_in_full
def test_each_root_of_a_vmap_has_its_own_status_and_derivative(backend):
    def solved(c):
        result = root(lambda x: [x[0] ** 2 - c, x[1] - x[0] ** 3], [1, 1])
        return result.x[1], result.status

    c = np.array([4.0, -1.0, 9.0])
    slopes, status = lt.jit(lt.vmap(lt.grad(solved, has_aux=True)), backend=backend)(c)
    assert (status == "converged").tolist() == [True, False, True]
    assert_close(slopes, np.array([3, np.nan, 4.5]), double=1e-9)


@compiled_only_in_full
def test_each_bracket_gives_its_root_or_its_own_failure(backend):
    c = np.array([[1e-30, 0.5], [1e4, 1e9]])
    with pytest.warns(ConvergenceWarning, match="1 of 4"):
        result = find_root(lambda x, c: x * np.exp(x) - c, (0, 10), args=(c,), backend=backend)
    assert (result.status == "diverged").tolist() == [[False, False], [False, True]]
    expected = np.where(c < 1e9, scipy.special.lambertw(c).real, np.nan)
    np.testing.assert_allclose(result.x, expected, rtol=2e-15)


@pytest.mark.parametrize(
    ("f", "bracket", "expected"),
    [
        (np.cos, (3, 0), np.pi / 2),
        (np.cos, np.float32([0, 3]), np.float32(np.pi / 2)),
        (np.log, (0, 5), 1.0),
        (np.sin, (0, 1), 0.0),
        (lambda x: np.cbrt(x - 0.3), (0, 1), 0.3),
        (lambda x: np.tanh(1e9 * (x - 0.3)), (0, 1), 0.3),
    ],
    ids=["reversed", "float32", "infinite end", "root at an end", "vertical", "steep"],
)
def test_a_bracket_closes_on_its_root(f, bracket, expected):
    result = find_root(f, bracket)
    assert result.status == "converged"
    assert_close(result.x, expected, double=2e-15, single=5e-7)


def test_interpolation_takes_as_few_steps_as_brents_method():
    calls = scipy.optimize.brentq(np.cos, 0, 3, xtol=1e-15, full_output=True)[1].function_calls
    assert find_root(np.cos, (0, 3)).iterations <= calls


@pytest.mark.parametrize("f", [np.tan, lambda x: np.sign(x - 1.3) + x - 1.2], ids=["pole", "jump"])
def test_a_change_of_sign_is_not_enough(f):
    with pytest.warns(ConvergenceWarning, match="pole or a jump"):
        assert find_root(f, (1, 2)).status == "stalled"


def test_ends_of_one_sign_are_named():
    with pytest.warns(ConvergenceWarning, match="opposite signs"):
        assert np.isnan(find_root(np.cos, (0, 1)).x)


def test_a_bracketed_root_has_derivatives():
    def cube_root(c):
        return find_root(lambda x: x**3 - c, (0, 10)).x

    assert np.isclose(lt.grad(cube_root)(8.0), 1 / 12)
    assert np.isclose(lt.hessian(cube_root)(8.0), -1 / 144)
