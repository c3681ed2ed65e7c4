"""Where a derivative exists it is given, whatever the chain rule meets on the way."""

import numpy as np
import pytest
import scipy.special

import lazytensor as lt
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, uniform

P = np.array([0.0, 0.25, 0.75])
GOOD = P > 0
GAPPY = np.where(GOOD, 2.0, np.nan)
TABLE = np.where(GOOD[:, None], uniform((3, 3)), np.nan)


@compiled_only_in_full
@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.0])
def test_an_exponent_has_its_derivative_where_the_power_is_computed_exactly(backend, exponent):
    x = np.array([0.3, 2.0])
    slopes = lt.jit(lt.grad(lambda x, b: lt.sum(x**b), (0, 1)), backend=backend)(x, exponent)
    assert_close(slopes, (exponent * x ** (exponent - 1), np.sum(x**exponent * np.log(x))))


def twice(step, x):
    return lt.fori_loop(0, 2, lambda _, y: step(y), x)


def by_hand(slope):
    return np.r_[0, slope(P[1:])]


UNCHOSEN = {
    "entropy": (lambda p: lt.where(p > 0, p * lt.log(p), 0), by_hand(lambda p: np.log(p) + 1)),
    "other side": (
        lambda p: lt.where(p == 0, 1, lt.sin(p) / p),
        by_hand(lambda p: np.cos(p) / p - np.sin(p) / p**2),
    ),
    "nested": (
        lambda p: lt.where(p < 1, lt.where(p > 0, p**-0.5, 0), lt.log(p - 1)),
        by_hand(lambda p: -0.5 * p**-1.5),
    ),
    "select": (lambda p: lt.select([p > 0], [lt.sqrt(p)]), by_hand(lambda p: 0.5 / np.sqrt(p))),
    "maximum": (lambda p: lt.maximum(lt.log(p), -9), by_hand(np.reciprocal)),
    "max": (lambda p: lt.max(lt.sqrt(p)), [0, 0, 0.5 / np.sqrt(0.75)]),
    "slice": (lambda p: lt.log(p)[1:], by_hand(np.reciprocal)),
    "two reads": (lambda p: lt.log(p)[1] + lt.log(p)[2], by_hand(np.reciprocal)),
    "mask": (lambda p: ((p - GAPPY) ** 2)[GOOD], by_hand(lambda p: 2 * (p - 2))),
    "run-time mask": (lambda p: lt.log(p)[p > 0].sum(), by_hand(np.reciprocal)),
    "overwritten": (lambda p: lt.log(p).at[0].set(0), by_hand(np.reciprocal)),
    "sum's where": (lambda p: lt.sum(lt.log(p), where=p > 0), by_hand(np.reciprocal)),
    "nansum": (lambda p: lt.nansum((p - GAPPY) ** 2), by_hand(lambda p: 2 * (p - 2))),
    "rows": (lambda p: lt.where(GOOD, (TABLE * p).sum(1), 0), TABLE[1:].sum(0)),
    "product": (lambda p: lt.where(GOOD, TABLE @ p, 0), TABLE[1:].sum(0)),
    "shared": (lambda p: lt.where(P > 1, lt.log(p[0]) * P, p), np.ones(3)),
    "library": (
        lambda p: lt.where(p > 0, scipy.special.erf(lt.log(p)), 0),
        by_hand(lambda p: 2 / np.sqrt(np.pi) * np.exp(-(np.log(p) ** 2)) / p),
    ),
    "complex": (
        lambda p: lt.where(p > 0, abs((1 + 1j) / p), 0),
        by_hand(lambda p: -(2**0.5) / p**2),
    ),
    "around a loop": (
        lambda p: lt.where(p > 0, twice(lt.sqrt, p), 0),
        by_hand(lambda p: 0.25 * p**-0.75),
    ),
    "within a loop": (
        lambda p: twice(lambda y: lt.where(p > 0, y, 0), lt.log(p)),
        by_hand(np.reciprocal),
    ),
    "around members": (
        lambda p: lt.where(p > 0, lt.vmap(lambda y: twice(lt.sqrt, y))(p), 0),
        by_hand(lambda p: 0.25 * p**-0.75),
    ),
    "before a branch": (
        lambda p: lt.cond(p[0] > 0, lambda y: y, lambda y: p, lt.log(p)),
        np.ones(3),
    ),
}


@compiled_only_in_full
@pytest.mark.parametrize("name", UNCHOSEN)
def test_what_is_not_chosen_contributes_nothing(name, backend):
    function, expected = UNCHOSEN[name]
    gradient = lt.jit(lt.grad(lambda p: lt.sum(function(p))), backend=backend)
    assert_close(gradient(P), np.array(expected, float))


def test_second_derivatives_pass_a_guard_in_either_order(backend):
    def entropy(p):
        return lt.sum(lt.where(p > 0, p * lt.log(p), 0))

    def both(p):
        return lt.hessian(entropy)(p), lt.grad(lambda p: lt.grad(entropy)(p).sum())(p)

    expected = by_hand(np.reciprocal)
    assert_close(lt.jit(both, backend=backend)(P), (np.diag(expected), expected))


def test_what_is_chosen_is_never_cleared(uncompiled):
    def slope(function):
        return lt.grad(lambda p: lt.sum(lt.where(p < 1, function(p), 0)))(P)[0]

    assert slope(lt.sqrt) == np.inf
    assert np.isnan(slope(lambda p: lt.cos(lt.sqrt(p))))  # and not 0, as it is -1/2
    assert np.isnan(slope(lambda p: p * GAPPY))


@pytest.mark.parametrize(
    "square",
    [
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: lt.sqrt(x @ x) ** 2,
        lambda x: lt.sum(abs(x) ** 2),
        lambda x: lt.sum(abs(1j * x) ** 2),
        lambda x: lt.square(lt.hypot(x[0], x[1])),
    ],
)
def test_a_squared_length_is_smooth_at_zero(square, uncompiled):
    assert_close(lt.grad(square)(np.zeros(2)), np.zeros(2))
    assert_close(lt.hessian(square)(np.zeros(2)), 2 * np.eye(2))
    assert_close(lt.jvp(square, (P[1:],), (np.ones(2),))[1], np.float64(2))


@pytest.mark.parametrize(
    "length",
    [np.linalg.norm, np.std, lambda x: np.linalg.norm(x, 3), lambda x: np.sqrt(np.mean(x**2))],
)
def test_smooth_functions_of_a_length_have_no_slope_at_zero(length, uncompiled):
    for function in lambda x: length(x) ** 3, lambda x: lt.cos(length(x)):
        assert_close(lt.grad(function)(np.zeros(3)), np.zeros(3))
        assert lt.jvp(function, (np.zeros(3),), (P,))[1] == 0


def test_a_matrix_of_distances_has_a_gradient_despite_its_diagonal(uncompiled):
    x = uniform((4, 2))
    d = x[:, None] - x
    expected = 2 * (d / (np.linalg.norm(d, axis=2) + np.eye(4))[..., None]).sum(1)
    assert_close(lt.grad(lambda x: lt.sqrt(((x[:, None] - x) ** 2).sum(2)).sum())(x), expected)


@pytest.mark.parametrize("again", [lambda x, y: lt.tanh(x), lambda x, y: y.copy(), lambda x, y: +y])
def test_a_gradient_by_one_of_two_equal_values_is_refused(again, uncompiled):
    x = lt.tensor("x", (3,))
    hidden = lt.tanh(x)
    slope = lt.grad(lt.sum(2 * hidden.astype(float) + 5 * hidden), hidden)
    assert_close(lt.function([x], slope)(P), np.full(3, 7.0))
    twin = again(x, hidden)
    with pytest.raises(ValueError, match="computed twice or copied"):
        lt.grad(lt.sum(2 * hidden + 5 * twin), twin)


def test_a_row_that_where_leaves_out_of_a_matrix_product_may_hold_nan(uncompiled):
    rows, w = np.array([[1.0, 2, 3], [np.nan, 1, 1], [2, 1, 0]]), np.arange(9.0).reshape(3, 3)
    is_used = np.outer([1, 0, 1], [1, 0, 1]) > 0
    gradient = lt.grad(lambda w: lt.where(is_used, (rows @ w) ** 2, 0).sum())(w)
    np.testing.assert_allclose(gradient, 2 * rows[::2].T @ (is_used[::2] * (rows[::2] @ w)))
