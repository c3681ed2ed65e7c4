"""The functions that SciPy has, and the derivatives of formulas that choose between branches."""

import numpy as np
import pytest
import scipy.special as sp

import lazytensor as lt
from lazytensor._ops.special_calls import SLOPES
from tests.helpers import assert_close, assert_same, assert_within_ulps, eager, uniform

inf, nan = np.inf, np.nan
ROWS = np.array(
    [[0, -40, -50], [1000, 1000, 3], [-1e3, -1e3, -inf], [-inf] * 3, [inf, 1, 2], [nan, 1, 2]]
)
WEIGHTS = np.array([0.0, -2.0, 1.0])


def softmax_family(xp, x, b):
    return (
        [xp.logsumexp(row) for row in x],
        xp.logsumexp(x, (0, 1), keepdims=True),
        xp.logsumexp(x[:4], 1, abs(b)),
        xp.logsumexp(x[:3], -1, b, return_sign=True),
        xp.softmax(x, 1),
        xp.softmax(x[1:3]),
        xp.log_softmax(x, 1),
    )


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
def test_the_softmax_family_is_scipys_at_extremes(dtype, backend):
    x, b = ROWS.astype(dtype), WEIGHTS.astype(dtype)
    actual = lt.jit(lambda x, b: softmax_family(lt, x, b), backend=backend)(x, b)
    assert_close(actual, eager(lambda _: softmax_family(sp, x, b)))


def test_scipys_ufuncs_stay_lazy(backend):
    def program(_, x, p):
        pairs = [f(p[:, None], p - shift) for f, shift in ((sp.xlogy, 0), (sp.xlog1py, 1))]
        return sp.expit(x), sp.log_expit(x), sp.logit(p), sp.expm1(p), *pairs

    x = np.array([-inf, -800, -30, -1, 0, 1e-9, 30, 800, inf, nan])
    p = np.array([0, 1e-9, 0.2, 0.5 + 1e-9, 0.9, 1, nan])
    actual, expected = lt.jit(program, backend=backend)(None, x, p), eager(program, x, p)
    assert_within_ulps(actual[:4], expected[:4], 8)
    assert_close(actual[4:], expected[4:])
    with pytest.raises(NotImplementedError, match="airy is not supported"):
        sp.airy(lt.asarray(x))


@pytest.mark.parametrize(
    "dtype", ["f8", *(pytest.param(x, marks=pytest.mark.full) for x in ("f4", "i2", "?"))]
)
def test_error_gamma_and_bessel_functions_are_scipys(backend, dtype):
    def program(_, x):
        return [getattr(sp, name)(x) for name in SLOPES], sp.erf(x[1]), sp.gamma(x[:0])

    x = np.array([-30, -1.5, -1, 0, 1e-9, 0.3, 1, 7, 200, *[inf, nan] * ("f" in dtype)], dtype)
    assert_close(lt.jit(program, backend=backend)(None, x), eager(program, x))
    with pytest.raises(NotImplementedError, match="erf is supported for real values"):
        sp.erf(lt.asarray([1j]))


@pytest.mark.parametrize("name", SLOPES)
def test_their_first_two_derivatives_are_the_central_differences(name):
    x, step, function = np.array([-2.5, -0.4, 0.3, 0.9, 4.0]), 1e-6, getattr(sp, name)
    x = np.append(x, [0.0] * (name in ("j0", "j1", "i0", "i1")))
    x, value = x[np.isfinite(function(x))], function
    for _ in range(2):
        difference = (value(x + step) - value(x - step)) / (2 * step)
        function = lt.grad(function)
        value = lt.jit(lt.vmap(function), backend="numpy")
        np.testing.assert_allclose(value(x), difference, rtol=1e-6, atol=1e-8)


def test_a_special_function_serves_members_that_loop(backend):
    def inverse(y):
        def newton(x):
            return x - (sp.erf(x) - y) / lt.grad(sp.erf)(x)

        return lt.while_loop(lambda x: abs(sp.erf(x) - y) > 1e-14, newton, 0 * y)

    y = np.linspace(-0.9, 0.99, 21)
    assert_close(lt.jit(lt.vmap(inverse), backend=backend)(y), sp.erfinv(y))


def test_derivatives_are_exact_at_ties_and_extremes(backend):
    def derivatives(x):
        functions = lt.logsumexp, lambda x: lt.sigmoid(x).sum(), lambda x: lt.log_softmax(x)[0]
        return [lt.grad(f)(x) for f in functions], lt.hessian(lt.logsumexp)(x)

    x = np.array([800.0, 800.0, 0.0, -800.0, 799.0])
    p = sp.softmax(x)
    expected = [p, sp.expit(x) * sp.expit(-x), np.eye(5)[0] - p], np.diag(p) - np.outer(p, p)
    assert_close(lt.jit(derivatives, backend=backend)(x), expected)


def test_sinc_is_smooth_at_zero():
    derivatives = lt.jit(lambda x: (lt.grad(lt.sinc)(x), lt.hessian(lt.sinc)(x)), backend="numpy")
    assert_close(derivatives(0.0), (0.0, -(np.pi**2) / 3))


KNOTS = np.linspace(-0.8, 0.8, 6)
HOLES = np.array([0, nan, 0, 0, nan, 0])
COMPOSITES = {
    "interp": lambda xp, x: xp.interp(x, KNOTS + x / 50, x**2),
    "median": lambda xp, x: xp.median(x.reshape(2, 3), 1) + xp.median(x),
    "quantile": lambda xp, x: xp.quantile(x, x[:2] ** 2),
    "nan": lambda xp, x: xp.stack([f(x + HOLES) for f in (xp.nanstd, xp.nanmax, xp.nanmedian)]),
    "convolve": lambda xp, x: xp.convolve(xp.tile(x, 4), xp.tile(x, 3))[::5] * xp.correlate(x, x),
    "cumprod": lambda xp, x: xp.vander(x, 3) + xp.cumprod(x)[:, None],
    "gradient": lambda xp, x: xp.gradient(x, KNOTS + x / 50, edge_order=2),
    "einsum": lambda xp, x: xp.einsum("ii,ij,j->j", xp.outer(x, x), xp.outer(x, x), x),
    "pad": lambda xp, x: xp.pad(x, 2, "linear_ramp") * xp.pad(x, 2, "mean"),
    "histogram": lambda xp, x: xp.histogram(x, KNOTS, weights=x)[0] + xp.roll(x, x.argmax())[1:],
    "cov": lambda xp, x: xp.corrcoef(x, x**3) + xp.average(x, weights=x**2),
    "complex max": lambda xp, x: xp.abs(xp.max(x + 1j * x**2) + xp.sort(x * 1j)),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_function_differentiates_and_batches(name):
    function, xs, step = COMPOSITES[name], uniform((2, 6), seed=3), 1e-6

    def differences(x):
        columns = [function(np, x + h) - function(np, x - h) for h in step * np.eye(x.size)]
        return np.stack(columns, -1) / (2 * step)

    jacobians = lt.jit(lt.vmap(lt.jacobian(lambda x: function(lt, x))), backend="numpy")
    assert_close(jacobians(xs), np.stack([differences(x) for x in xs]), double=1e-7)


def test_integers_count_as_float64():
    k = np.arange(3, dtype=np.int8)
    actual = lt.evaluate(lt.sigmoid(k), lt.softmax(k), backend="numpy")
    assert_close(actual, (sp.expit(k * 1.0), sp.softmax(k * 1.0)))
    assert_same(lt.evaluate(lt.logsumexp(k[:0]), backend="numpy"), -inf)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f4"])
def test_scipys_ufuncs_have_scipys_dtypes(dtype):
    def program(_, x):
        singles = sp.log1p, sp.expm1, sp.cbrt, sp.exp2, sp.expit, sp.log_expit, sp.logit
        pairs = [f(first, x) for f in (sp.xlogy, sp.xlog1py) for first in (2, 2.0, True, x)]
        return [f(x) for f in singles], pairs

    x = np.array([1, 3], dtype)
    assert_close(lt.jit(program, backend="numpy")(None, x), eager(program, x))


def test_a_gradient_varies_with_coordinates_that_are_evenly_spaced():
    at, y, step = np.arange(5.0), uniform(5), 1e-6
    columns = [np.gradient(y, at + h) - np.gradient(y, at - h) for h in step * np.eye(5)]
    jacobian = lt.jit(lt.jacobian(lambda x: lt.gradient(y, x)), backend="numpy")
    assert_close(jacobian(at), np.stack(columns, -1) / (2 * step), double=1e-7)
