"""Assignment to `.shape`, functions that NumPy calls, and `math`, against Python itself."""

import math

import numpy as np
import pytest
from numpy import r_

import lazytensor as lt
from tests.capture.agreement import same
from tests.capture.test_compile import agree, outcome, strictly
from tests.helpers import assert_same


def matrix():
    return (np.arange(12.0).reshape(3, 4) - 4,)


def flattened_grids(m):
    i, j = np.mgrid[0:3, 0:4]
    c = m + 1j
    i.shape = j.shape = c.shape = len(m) * 4
    for k in range(9):
        c[k] += i[k] * j[k]
    return i, j, c


def views_keep_their_shapes(m):
    x = m * 2
    held, row, columns = [x], x[1], x.T
    x.shape = 2, -1
    row[0] = 50
    x[1, 0] = 60
    columns[3] += 1
    return held[0], row, columns, x[0]


def view_of_an_argument(m):
    rows = m[1:]
    first = rows[0]
    rows.shape = 8
    rows[1] = 70
    return rows, first, rows[2:]


def made_in_a_loop(m):
    for k in range(9):
        x = m + k
        x.shape += (1,)
        x.shape = 4, 3
        m += x[:3, :1]
    return r_[m[0], 1]


@pytest.mark.parametrize(
    "function", [flattened_grids, views_keep_their_shapes, view_of_an_argument, made_in_a_loop]
)
def test_a_shape_is_assigned(function, backend):
    agree(function, strictly(function, backend), matrix)
    jitted = lt.jit(lambda m: function(m.copy()), backend="numpy")
    assert same(jitted(*matrix()), function(*matrix()))


def test_views_still_share_memory_once_they_are_returned():
    for function in views_keep_their_shapes, view_of_an_argument:
        expected, results = function(*matrix()), strictly(function)(*matrix())
        expected[0][...] = results[0][...] = -1
        assert same(results, expected)


def test_a_tensor_takes_a_shape():
    results = views_keep_their_shapes(lt.asarray(*matrix()))
    assert_same(lt.evaluate(results, backend="numpy"), views_keep_their_shapes(*matrix()))
    for tensor in lt.asarray(*matrix()).T, lt.shared(np.ones(12)):
        with pytest.raises(AttributeError, match=r"test_numpy_forms.py:\d+"):
            tensor.shape = 12


def reshapes_an_argument(m):
    m.shape = m.shape[::-1]


def reshapes_in_a_branch(m):
    x = m + 1
    if m[0, 0] < 0:
        x[0] = 0
        x.shape = 12
    return x


def reshapes_a_carry(m):
    x = first = m + 1
    for _ in range(100):
        x.shape = 12
        x = x.reshape(3, 4) + 1
    return first


def reshapes_what_may_be_another(m):
    x, y = m + 1, m + 2
    z = x if m[0, 0] < 0 else y
    x.shape = 12
    return z


def reshapes_a_twin(m):
    x = m + 1
    y = np.ascontiguousarray(x)
    x.shape = 12
    return y + 1


def reshapes_a_transpose(m):
    x = m.T + 1
    x.shape = 12
    return x


def lines_append(m):
    seen = []
    return np.apply_along_axis(lambda v: (seen.append(1), v.sum())[1], 0, m), len(seen)


def lines_are_written(m):
    def clear(v):
        v[0] = 0
        return v.sum()

    return np.apply_along_axis(clear, 0, m)


def lines_write_outside(m):
    total = np.zeros(3)
    return np.apply_along_axis(lambda v: np.add(total, v, out=total), 0, m), total


def lines_count(m):
    count = 0

    def number(v):
        nonlocal count
        count += 1
        return v * count

    return np.apply_along_axis(number, 1, m)


def lines_draw(m):
    rng = np.random.default_rng(0)
    return np.apply_along_axis(lambda v: v + rng.random(), 0, m)


def pieces_write(m):
    calls = np.zeros(1)
    return np.piecewise(m, [m > 99], [lambda t: (calls.fill(1), t)[1]]), calls


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        *(reshapes_an_argument, reshapes_in_a_branch, reshapes_a_carry, reshapes_a_twin),
        *(reshapes_what_may_be_another, reshapes_a_transpose, pieces_write),
        *(lines_append, lines_are_written, lines_write_outside, lines_count, lines_draw),
    ],
)
def test_what_cannot_be_kept_right_stays_in_python(function):
    agree(function, lt.compile(function, backend="numpy"), matrix)
    with pytest.raises(lt.NotCompiledError):
        strictly(function)(*matrix())


@pytest.mark.parametrize(
    "same_array",
    [
        *(np.atleast_2d, np.real, np.asarray, np.squeeze, lambda x: x.squeeze()),
        *(lambda x: np.broadcast_arrays(x, 1)[0], lambda x: np.atleast_1d(x, 1)[0]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_array_that_numpy_hands_back_takes_the_shape_too(same_array):
    def function(m):
        x = m + 1
        y = same_array(x)
        x.shape = 12
        return y + 1

    agree(function, lt.compile(function, backend="numpy"), matrix)


def exact_numbers(n, x):
    divisors = math.gcd(n, 84), math.gcd(n), math.lcm(n, 10, -n), math.lcm(0, n)
    return *divisors, math.frexp(x), math.modf(x), math.ldexp(x, n), math.nextafter(x, 0)


def special_numbers(x):
    return math.erf(x), math.erfc(x), math.lgamma(x), math.gamma(abs(x))


def test_math_gives_python_s_numbers(backend):
    exact, special = strictly(exact_numbers, backend), strictly(special_numbers, backend)
    for n, x in (-18, -2.5), (0, 1e-310), (7, -math.inf), (35, math.nan):
        assert repr(exact(n, x)) == repr(exact_numbers(n, x))
    for x in -2.5, 0.3, 20.0, -math.inf:
        assert same(special(x), special_numbers(x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda n, x: math.ldexp(x, n),
        lambda n, x: math.lcm(n, n + 1, n + 3),
        lambda n, x: math.gcd(n, x),
        lambda n, x: math.gcd(n, 2**70),
        lambda n, x: math.gamma(x),
        lambda n, x: math.lgamma(x),
    ],
)
def test_math_fails_or_grows_as_in_python(function):
    results = [outcome(f, (2**30, -2.0)) for f in (function, lt.compile(function, backend="numpy"))]
    assert repr(results[0]) == repr(results[1])


def test_a_loop_of_special_functions_of_numbers_compiles():
    def total(n):
        result = 0.0
        for k in range(n):
            result += math.erf(k / n)
        return result

    compiled = lt.compile(total, backend="cpu")
    assert same(compiled(100), total(100))
    assert not compiled.explain(100).breaks
