"""A write reaches the caller's array however that lies in memory, and whoever else may hold it."""

import threading
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

import lazytensor as lt
from codegen.backends.cuda.sim.device import SimDevice
from tests.helpers import assert_same

VIEWS = {
    "rows": lambda a: a,
    "columns": lambda a: a.T,
    "permuted": lambda a: a.transpose(1, 0, 2),
    "strided columns": lambda a: a.T[::2],
    "reversed columns": lambda a: a.T[::-1],
}


def update(u):
    for k in range(3):
        u[0, k % 2] += u[1, 0]
    return u.sum(0)


@pytest.fixture
def bystander():
    """A second thread, as a notebook always has."""
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    yield
    done.set()
    thread.join()


def check(make, view, backend="numpy"):
    got, want = make(), make()
    assert_same(lt.compile(update, backend=backend, strict=True)(view(got)), update(view(want)))
    assert got.tolist() == want.tolist()


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
@pytest.mark.parametrize("view", VIEWS)
def test_any_layout_and_byte_order(view, dtype, request):
    cube = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    check(cube.copy, VIEWS[view])
    check(lambda: np.ndarray(cube.shape, dtype, bytearray(cube.tobytes())), VIEWS[view])
    request.getfixturevalue("bystander")
    check(cube.copy, VIEWS[view])


def test_columns_beside_a_thread_on_each_back_end(backend, bystander):
    check(np.arange(24.0).reshape(2, 3, 4).copy, VIEWS["columns"], backend)


def test_windows_that_share_elements_are_written_by_python():
    def add(windows):
        for i in range(3):
            windows[i] += 1

    line = np.zeros(4)
    with pytest.warns(RuntimeWarning, match="overlaps itself"):
        lt.compile(add, backend="numpy")(sliding_window_view(line, 2, writeable=True))
    assert line.tolist() == [1, 2, 2, 1]


class DeviceView:
    """Stands for a CuPy view, of which a program reads a dense copy."""

    def __init__(self, array):
        self.array = array

    def __getattr__(self, name):
        return getattr(self.array, name)

    def __dlpack_device__(self):
        return 12, 0

    def __setitem__(self, key, value):
        self.array[key] = value.get()

    def __iadd__(self, value):
        self.array += value
        return self

    def __imul__(self, value):
        self.array *= value
        return self


@pytest.fixture
def device_views(monkeypatch):
    def extend(name, of_view):
        plain = getattr(SimDevice, name)

        def method(device, x):
            return of_view(x.array) if isinstance(x, DeviceView) else plain(device, x)

        monkeypatch.setattr(SimDevice, name, method)

    extend("adopt", lambda array: lt.to_device(np.ascontiguousarray(array), "cuda-sim"))
    extend("address", lambda array: array.ctypes.data)


@pytest.mark.parametrize("pick", [lambda a: (a[:, 0], a[3]), lambda a: (a[::-1, 1], a[0])])
def test_strided_views_on_a_device_that_overlap(device_views, pick):
    def both(column, row):
        column += 1
        row *= 10

    got, want = np.ones((4, 4)), np.ones((4, 4))
    with pytest.warns(RuntimeWarning, match="overlaps another"):
        lt.compile(both)(*map(DeviceView, pick(got)))
    both(*pick(want))
    assert_same(got, want)


@pytest.mark.filterwarnings("ignore:.*runs in Python")
def test_a_flattened_view_on_a_device_is_a_copy_only_if_it_has_gaps(device_views):
    @lt.compile
    def add(x):
        flat = x.ravel()
        flat += 1

    dense, wide = np.zeros((4, 2)), np.zeros((4, 4))
    add(DeviceView(dense))
    add(DeviceView(wide[:, :2]))
    assert dense.all() and not wide.any()


def agree(function, make, strict=False):
    """In the result, and in the arrays that it was given."""
    got, want = make(), make()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = lt.compile(function, backend="numpy", strict=strict)(*got)
    assert np.array_equal(result, function(*want))
    pairs = zip(got, want, strict=True)
    assert all(np.array_equal(a, b) for a, b in pairs if isinstance(b, np.ndarray))


def centred(a, b):
    if a.dtype != np.float64 or a[1:].dtype.isnative:
        a = a.astype(np.float64)
    a -= a.mean()
    return a


def converted_copy(a, b):
    own = a.copy()
    np.asarray(own, float)[0] += 1
    own.astype(float, copy=False)[1] += 1
    return own * own.dtype.isnative + own


def converted_choice(a, b):
    x = np.asarray(a if a[0] > 0 else b, float)
    x += 1
    return x


def test_a_conversion_to_the_other_byte_order_copies():
    def poke(a, b):
        np.asarray(a, b.dtype)[0] = 9
        return a

    agree(poke, lambda: (np.ones(3), np.ones(3, ">f8")))


@pytest.mark.parametrize("function", [centred, converted_copy, converted_choice])
def test_code_that_asks_for_the_byte_order(function):
    agree(function, lambda: list(np.arange(6, dtype=">f8").reshape(2, 3)), function is centred)


def chosen_column(a, b):
    c = a if a.sum() > b.sum() else b
    old = c.ravel()
    c += 1
    return c - old


def swapped_columns(a, b):
    for _ in range(int(a[1]) + 99):
        a, b = b, a
    a.ravel()[0] = 99
    return b


def chosen_stride(a, b):
    whole = np.concatenate([a, b])
    part = whole[::2] if a[0] == 0 else whole[:3]
    np.ascontiguousarray(part)[0] = 99
    return whole


@pytest.mark.parametrize("function", [chosen_column, swapped_columns, chosen_stride])
def test_a_strided_vector_stays_so_where_paths_meet(function):
    agree(function, lambda: list(np.arange(6.0).reshape(3, 2).T))


@pytest.mark.parametrize("kind", ["coo", "dia", "csr"])
def test_a_sparse_matrix_sees_writes_to_the_array_that_it_shares(kind):
    def doubling(matrix, values, x):
        for _ in range(3):
            values *= 2
            x = matrix @ x
        return x

    def make():
        matrix = scipy.sparse.eye_array(3, format=kind)
        return matrix, matrix.data[...], np.ones(3)

    agree(doubling, make)


def test_a_returned_view_keeps_the_bounds_that_it_was_taken_with():
    def take(a, k):
        window = a[k : k + 2, k:]
        k += 2
        return window

    agree(take, lambda: (np.arange(32.0).reshape(8, 4), np.array(1)))


def test_two_mappings_of_one_file(tmp_path):
    def count(a, b):
        for i in range(1, len(a)):
            a[i] = b[i - 1] + 1

    first = np.memmap(tmp_path / "file", float, "w+", shape=12)[:6]
    with pytest.warns(RuntimeWarning, match="overlaps another"):
        lt.compile(count, backend="numpy")(first, np.memmap(tmp_path / "file", float, "r"))
    assert first.tolist() == list(range(6))
    a, b = (np.memmap(tmp_path / "file", float, "r+", offset, 6) for offset in (48, 0))
    with warnings.catch_warnings(action="error"):
        lt.compile(count, backend="numpy")(a, b)
    assert a.tolist() == list(range(6))


def test_a_memmap_is_known_as_one(tmp_path):
    def kinds(a):
        return [isinstance(a, np.memmap), type(a) is np.ndarray, isinstance(a[1:], np.memmap)]

    agree(kinds, lambda: [np.memmap(tmp_path / "file", float, "w+", shape=3)])
    agree(kinds, lambda: [np.ones(3)], strict=True)
