"""Python's numbers are weak run-time values."""

import enum

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_like_numpy, assert_same, uniform, without_source


def test_a_new_number_never_traces_or_compiles_again(backend):
    f = lt.jit(lambda a, k, x, z: (a * x + k, z * 2), backend=backend)
    a = uniform(5, np.float32)
    f(a, 1, 1.0, 1j)
    before = lt.cache_info()
    for k, x, z in (0, 0.0, 0j), (-7, 0.1, 2 + 1j), (2**40, np.inf, -1j):
        assert_same(f(a, k, x, z), (a * x + k, z * 2))
    assert lt.cache_info() == before


def test_numbers_adapt_to_arrays_and_stay_weak_under_operators(backend):
    def program(xp, a, small, k, x, z):
        weak = a * x, a + k, a * z, small + k, small * x, small < 1000 * k, xp.where(a > 0, a, x)
        return *weak, a * (x / k - 1), a * -abs(x), small * (k // 2), a * k**2, a * z.imag, k, x, z

    assert_like_numpy(backend, program, uniform(5, np.float32), np.int8([1, 127]), 3, 0.1, 2j)


def test_named_functions_and_numpy_scalars_are_strong(backend):
    def program(xp, a, x, strong, zero_d):
        named = a * xp.sqrt(x), a * xp.add(x, 1), a * xp.asarray(x), a * xp.maximum(2.0, 3)
        return *named, a * strong, a * zero_d, a * (strong + x), a * np.float64(0.1)

    assert_like_numpy(backend, program, uniform(5, np.float32), 0.1, np.float64(0.3), np.array(3))


def test_operators_between_numbers_follow_python(backend):
    def program(xp, k, x):
        return k / 2, k // -2, k % -2, x // 2, k**-1, (k > 0) + (x > 0), (k > 0) & (x > 9), round(x)

    assert_like_numpy(backend, program, 4, 6.5)


def test_a_loop_index_is_weak(backend):
    def program(a, small):
        return lt.fori_loop(0, 3, lambda i, c: (c[0] + i / 2, c[1] + i), (a, small))

    actual = lt.jit(program, backend=backend)(np.zeros(2, "f4"), np.zeros(2, "u1"))
    assert_same(actual, (np.float32([1.5, 1.5]), np.uint8([3, 3])))


def test_an_integer_that_the_array_cannot_hold_raises_overflow_error(backend):
    f = lt.jit(lambda a, k: a + k, backend=backend)
    assert_same(f(np.uint8([1]), 255), np.uint8([0]))
    for k in 256, -1:
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            f(np.uint8([1]), k)


def test_an_integer_argument_must_fit_64_bits():
    with pytest.raises(OverflowError, match="argument `k`"):
        lt.jit(lambda k: k + 1.0, backend="numpy")(2**63)


def test_a_number_is_known_to_differ_from_a_string():
    f = lt.jit(lambda step: 1.0 if step in ("auto", None) else step * 2, backend="numpy")
    assert (f("auto"), f(None), f(3.0)) == (1, 1, 6)


def test_booleans_strings_none_and_functions_are_static():
    class Mode(enum.Enum):
        HALF = 0.5

    @lt.jit(backend="numpy")
    def f(a, negate, name, limit, then, mode):
        a = getattr(lt, name)(-a if negate else a) * mode.value
        return then(a if limit is None else lt.minimum(a, limit))

    a = uniform(4)
    assert_same(f(a, True, "floor", None, abs, Mode.HALF), abs(np.floor(-a) / 2))
    assert_same(f(a, False, "floor", None, abs, Mode.HALF), abs(np.floor(a) / 2))
    assert_same(
        f(a, False, "sign", 0.1, np.square, Mode.HALF), np.minimum(np.sign(a) / 2, 0.1) ** 2
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda a, n: lt.zeros(n),
        lambda a, n: a.reshape(n, -1),
        lambda a, n: a.sum(axis=n),
        lambda a, n: a[::n],
        lambda a, n: lt.arange(n),
        lambda a, n: lt.repeat(a, n),
        lambda a, n: lt.pad(a, n),
        without_source(lambda a, n: a if n > 0 else -a),
        lambda a, n: [a for _ in range(n)],
        lambda a, n: lt.scan(lambda c, _: (c, c), a, length=n),
    ],
)
def test_a_number_that_decides_the_program_must_be_named_static(use):
    a = np.arange(4.0).reshape(2, 2)
    with pytest.raises(TypeError, match=r"(?s)test_scalars\.py:\d+.*static="):
        lt.jit(use, backend="numpy")(a, 1)
    static = lt.jit(use, backend="numpy", static="n")
    assert_same(static(a, 1), lt.evaluate(use(lt.asarray(a), 1), backend="numpy"))
