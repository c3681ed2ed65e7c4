"""Every ufunc, on the values where implementations part ways."""

import itertools
import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import DTYPES, assert_like_numpy, assert_same, assert_within_ulps, compiled

UFUNCS = {getattr(np, name) for name in lt.__all__ if isinstance(getattr(np, name, 0), np.ufunc)}
NAMES = sorted(ufunc.__name__ for ufunc in UFUNCS if not ufunc.signature and ufunc.nout == 1)
ROUNDED = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "power", "float_power"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "logaddexp", "logaddexp2"),
}
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}
USUAL = "bool", "int8", "uint64", "float32", "float64"


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = [0, 1, 2, 3, 7, bits - 1, bits, 100, high - 1, high, -1, -2, -7, low + 1, low]
        return np.array([x for x in values if x >= low], dtype)
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 1e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 20, 89]
    positive = np.array([*values, 710, 1e9, info.max, np.inf], dtype)
    return np.concatenate([positive, -positive, [dtype.type(np.nan)]])


def numpy_result(name, *operands):
    """None where NumPy refuses, or gives float16."""
    try:
        with np.errstate(all="ignore"):
            result = getattr(np, name)(*operands)
    except TypeError:
        return None
    return result if result.dtype in DTYPES else None


def operands(name, x, y):
    if getattr(np, name).nin == 1:
        # NumPy's integer reciprocal of zero is a cast of infinity.
        return (x | 1,) if name == "reciprocal" and x.dtype.kind in "iu" else (x,)
    return x, (y & 127 if name == "power" and y.dtype.kind == "i" else y)


def assert_as_promised(name, actual, expected):
    if name.startswith("logaddexp"):
        # The larger operand and the correction may cancel, in NumPy too.
        near_zero = np.abs(expected) < 1
        assert_within_ulps(
            np.where(near_zero, actual + 2, actual),
            expected + 2 * near_zero.astype(expected.dtype),
            4,
        )
    elif name in ROUNDED:
        assert_within_ulps(actual, expected, 4)
    else:
        assert_same(actual, expected, zero_signs=name not in EITHER_ZERO)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(x, id=x.name, marks=[] if x.name in USUAL else pytest.mark.full)
        for x in DTYPES
        if x.kind != "c"
    ],
)
def test_every_ufunc_on_every_pair_of_special_values(dtype, backend):
    x, y = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    expected = {name: numpy_result(name, *operands(name, x, y)) for name in NAMES}
    names = [name for name in NAMES if expected[name] is not None]
    results = compiled(
        backend, lambda xp, x, y: [getattr(xp, n)(*operands(n, x, y)) for n in names], x, y
    )
    wrong = []
    for name, actual in zip(names, results, strict=True):
        try:
            assert_as_promised(name, actual, expected[name])
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong


@pytest.mark.parametrize("name", NAMES)
def test_a_ufunc_promotes_or_refuses_every_mix_of_types_as_numpy_does(name):
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    for values in itertools.product([*arrays, True, 1, 1.0, 1j], repeat=getattr(np, name).nin):
        expected = numpy_result(name, *values)
        tensors = [lt.asarray(x) if isinstance(x, np.ndarray) else x for x in values]
        if expected is None:
            with pytest.raises(TypeError, match=r"test_ufuncs\.py:\d+"):
                getattr(lt, name)(*tensors)
        else:
            assert getattr(lt, name)(*tensors).dtype == expected.dtype, values


def test_operators_and_their_reflected_and_augmented_forms(backend):
    def program(xp, a, b):
        symbols = "+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"
        forms = [*symbols[:6], *symbols[7:], "<", "<=", ">", ">=", "==", "!="]
        scope = {"a": a, "b": b, "c": np.arange(1, 4)}
        results = [eval(f"{x} {op} {y}", scope) for op in forms for x, y in ("ab", "5b", "cb")]
        for symbol in [x for x in symbols if x != "/"]:
            exec(f"t = a.copy(); t {symbol}= b", scope)
            results.append(scope["t"])
        return *results, a**b, 2**b, -a, +a, ~a, abs(a), divmod(a, b), divmod(7, b)

    assert_like_numpy(backend, program, np.array([-7, 0, 9]), np.array([2, 3, 4]))


def test_integers_of_any_two_types_compare_by_value(backend):
    dtypes = [np.dtype(name) for name in ("int8", "uint8", "int32", "int64", "uint64")]

    def program(xp, *arrays):
        return [(a[:, None] < b, a[:, None] == b) for a, b in itertools.combinations(arrays, 2)]

    assert_like_numpy(backend, program, *map(special_values, dtypes))


def test_every_cast(backend):
    def program(xp, *arrays):
        return [a.astype(dtype) for a in arrays for dtype in DTYPES]

    def sample(dtype):
        if dtype.kind in "fc":  # within the range of every integer
            return np.resize([0.0, -0.0, 0.1, 0.99, 1.5, 126.9, -0.9], 15).astype(dtype)
        return np.resize(special_values(dtype), 15)

    assert_like_numpy(backend, program, *map(sample, DTYPES))


def test_powers_that_numpy_computes_exactly_are_exact(backend):
    def program(xp, a, two, half):
        return a**2, a**2.0, a**0.5, a**-1, a**1, a**0, a**two, a**half

    assert_like_numpy(backend, program, special_values(np.dtype("f8")), 2, 0.5)


def test_out_and_dtype_options(backend):
    def program(xp, a, k):
        out = xp.zeros((2, 3), "float32")
        assert xp.add(a, k, out=out) is out
        xp.negative(a, out[1])
        return out, xp.multiply(k, k, dtype="float32"), np.subtract(a, 1, out=a)

    assert_like_numpy(backend, program, np.arange(3.0), np.int8([100, 2, 3]))


def test_there_are_no_floating_point_warnings(backend):
    def program(xp, a):
        return 1 / a, xp.sqrt(a - 1), (a + 2) * 1e308 * 10, xp.float32(1) * (a + 1e300).astype("f4")

    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        results = compiled(backend, program, np.zeros(3))
    assert [np.isfinite(x).any() for x in results] == [False] * 4


def test_multiply_and_add_are_rounded_apart_unless_fastmath(backend):
    a = np.full(64, 1 + 2.0**-30)
    arguments = a, a, a * a
    assert_same(lt.jit(lambda a, b, c: a * b - c, backend=backend)(*arguments), np.zeros(64))
    fast = lt.jit(lambda a, b, c: a * b - c, backend=backend, fastmath=True)
    assert set(fast(*arguments)) <= {0.0, 2.0**-60}


def test_an_operand_that_opts_out_of_ufuncs_handles_the_operator():
    class Scaled(list):
        __array_ufunc__ = None

        def __rmul__(self, factor):
            return "scaled"

    assert np.ones(1) * Scaled([1]) == lt.ones(1) * Scaled([1]) == "scaled"
