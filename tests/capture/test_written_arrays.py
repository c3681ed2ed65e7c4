"""A write reaches the caller's array however that lies in memory, and whoever else may hold it."""

import threading

import numpy as np
import pytest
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
