"""Other libraries' array types, and NumPy's arrays in unusual layouts."""

import operator

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

import lazytensor as lt
from tests.helpers import assert_same

pytestmark = pytest.mark.usefixtures("uncompiled")
A = np.arange(24.0).reshape(2, 3, 4)


class Duck(NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return "mine"

    def __array_function__(self, function, types, args, kwargs):
        return "mine"


class Convertible(Duck):
    def __array__(self, dtype=None, copy=None):
        return A


class Declining(Convertible):
    def __array_ufunc__(self, *args, **options):
        return NotImplemented

    __array_function__ = __array_ufunc__


class Table(Convertible):
    __pandas_priority__ = 3000


CALLS = [
    operator.add,
    operator.lt,
    operator.imul,
    np.hypot,
    np.nextafter,
    lambda t, other: np.concatenate([t, other]),
    lambda t, other: np.where(t > 3, t, other),
]


@pytest.mark.parametrize("call", [*CALLS, np.gcd, np.union1d, lambda t, x: np.sin(t, out=x)])
@pytest.mark.parametrize("kind", [Duck, Convertible])
def test_a_tensor_defers_to_another_array_type(call, kind):
    assert call(lt.asarray(A), kind()) == call(A, kind()) == "mine"


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", [Declining, Table])
def test_a_type_that_cannot_take_a_tensor_is_data(call, kind):
    assert_same(lt.jit(lambda t: call(t, kind()))(A + 1), call(A + 1, A))


def test_a_tensor_cannot_be_had_without_a_copy():
    with pytest.raises(ValueError, match="copy"):
        np.asarray(lt.asarray(A), copy=False)


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_a_host_array_needs_only_dlpack():
    data = A.copy()
    other, x = OnlyDLPack(data), lt.tensor("x", A.shape)
    calls = lt.jit(lambda x: 2 * x), lt.function([x], 2 * x), lambda x: lt.asarray(x, "f8") * 2
    for call in *calls, lambda x: lt.asarray(A) + x:
        assert_same(call(other), 2 * A)
    borrowed = lt.asarray(other, copy=False)
    data += 1
    assert_same(borrowed, A + 1)


LAYOUTS = {
    "rows": lambda: A.copy(),
    "columns": lambda: A.copy("F"),
    "permuted": lambda: A.swapaxes(0, 1).copy().swapaxes(0, 1),
    "strided": lambda: A.repeat(2, axis=2)[..., ::2],
    "strided columns": lambda: A.repeat(2, axis=2).copy("F")[..., ::2],
}
PERMUTED = LAYOUTS["permuted"]()


@pytest.mark.parametrize(
    ("derived", "accepted"),
    [
        ("x", {"rows"}),
        ("2 * x", {"rows", "strided"}),
        ("xp.fft.fft(x)", {"rows", "strided"}),
        ("xp.sort(x)", {"rows", "strided"}),
        ("(2 * x).copy()", set(LAYOUTS)),
        ("x.copy('F') + 1", set()),
        ("xp.zeros_like(x.T) + 1", set()),
        ("xp.asarray(PERMUTED) + 1", set()),
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_write_through_a_reshape_is_numpys_or_raises(derived, accepted, layout):
    def written(xp, x):
        y = eval(derived, {"xp": xp, "x": x, "PERMUTED": PERMUTED})
        y.reshape(-1)[1] = 77
        return y

    def symbolic(array):
        x = lt.tensor("x", A.shape)
        return lt.function([x], written(lt, x))(array)

    for call in lt.jit(lambda x: written(lt, x)), symbolic:
        if layout in accepted:
            assert_same(call(LAYOUTS[layout]()), written(np, LAYOUTS[layout]()))
        else:
            with pytest.raises(ValueError, match="through a reshape"):
                call(LAYOUTS[layout]())
