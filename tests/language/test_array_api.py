"""What the array API standard adds to NumPy's names. Its own test suite checks the rest."""

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import DTYPES, assert_same, compiled, integers


def test_code_written_for_any_namespace_compiles(backend):
    def ranked(x):
        xp = x.__array_namespace__()
        order = xp.argsort(x, axis=-1, stable=True)
        ranks = xp.arange(x.shape[-1], dtype=x.dtype, device=x.device)
        return xp.cumulative_sum(xp.take_along_axis(x, order, axis=-1) * ranks, axis=-1)

    x = integers((2, 5))
    assert_same(lt.jit(ranked, backend=backend)(x), ranked(x))


def test_a_descending_sort_keeps_the_order_of_ties(backend):
    def program(xp, x):
        return xp.sort(x, descending=True), xp.argsort(x, axis=0, descending=True)

    x = integers((9, 4), np.int8) % 3
    assert_same(compiled(backend, program, x), (-np.sort(-x), np.argsort(-x, 0, stable=True)))


def test_the_namespace_describes_itself():
    info, x = lt.__array_namespace_info__(), lt.zeros(2, "float32")
    assert x.__array_namespace__(api_version=lt.__array_api_version__) is lt
    assert set(info.dtypes().values()) == set(DTYPES)
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.default_dtypes()["real floating"] == lt.ones(1).dtype
    assert info.devices() == [info.default_device()] == [x.to_device(x.device).device]
    assert lt.finfo(x).eps == 2.0**-23 and lt.iinfo(x.astype("int8")).max == 127
    with pytest.raises(ValueError, match=r"'2099\.12'"):
        x.__array_namespace__(api_version="2099.12")
    with pytest.raises(ValueError, match="backend="):
        x.to_device("cuda")


def test_dlpack_exports_a_copy():
    x = lt.from_dlpack(np.arange(3.0))
    exported = np.from_dlpack(x)
    x[0] = 7
    assert_same((exported, np.from_dlpack(x)), (np.arange(3.0), np.array([7.0, 1, 2])))


def test_a_length_follows_a_shared_value():
    x = lt.shared(np.array([1.0, 0, 1]))
    positions = lt.argwhere(x > 0)
    x.set(np.array([0.0, 1, 0]))
    assert_same(lt.evaluate(positions), np.array([[1]]))
    with pytest.raises(TypeError, match="shared value"):
        lt.repeat(x, x.astype(int))
