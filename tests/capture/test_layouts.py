"""Arrays reach Python laid out as NumPy's are, so that the same later writes show."""

import copy
import ctypes
import enum
import time
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import blas
from scipy.signal import convolve2d

import lazytensor as lt
from tests.capture.agreement import same

CUBE = np.arange(1.0, 211.0).reshape(5, 6, 7)
MATRICES = {
    "by rows": CUBE[0],
    "by columns": np.asfortranarray(CUBE[0]),
    "strided columns": np.asfortranarray(CUBE[:, 0].repeat(2, 0))[:6, ::-1],
    "broadcast": np.broadcast_to(CUBE[0, 0], (6, 7)),
}


def elementwise(a):
    return np.sin(a), -a, abs(a.T), 2 * a.T + 1, a + np.ones((6, 7)), a * a[0], a > 3, a.T**2


def copies(a):
    return (
        *(a.copy(), a.T.copy(), np.copy(a), np.array(a.T), a.astype("f4"), copy.deepcopy(a)),
        *(np.zeros_like(a), np.ones_like(a.T), np.ascontiguousarray(a) * 2, a.copy(order="F")),
        *(np.zeros((2, 3), order="F") + 1, np.ones((2, 3), float, "F"), np.exp(a.T.copy())),
    )


def views(a):
    return (
        *(a[1:, ::2] * 2, a.T[5:] * 2, a[:, None] * 2, a.reshape(7, 6) * 2, a.T.T * 2),
        *(a.reshape(3, 14, order="F") * 2, np.flip(a.T) * 2, np.split(a, 2)[1] * 2),
        np.array(np.broadcast_to(a[0], (9, 7))),
    )


def functions(a):
    return (
        *(a[:, [3, 0, 5]], a[[1, 2]], a.T @ a, np.where(a > 3, a, 0), a.T.clip(2, 9)),
        *(np.roll(a, 1, 0), np.sort(a.T), a.cumsum(0), np.diff(a.T), np.vstack([a, a])),
        *(np.fft.fft(a.T), np.pad(a, 1), scipy.linalg.cholesky(a.T @ a + np.eye(7))),
    )


def corners(a):
    kept = np.zeros((4, 3), order="F")
    kept.shape = 4, 3
    return (
        *(np.pad(np.rot90(a), 1), np.delete(a.T[::-1], 1, 0), np.ones((4, 3), "F"), kept),
        *(a[:, np.arange(7) % 2 == 0].T * 2, np.diff(a.T, 3, 0), np.c_[a.T, a.T]),
        sum(np.stack([a, a]).T),
    )


def writes(a):
    rows, columns = np.zeros((7, 6)), np.zeros((7, 6), order="F")
    rows[:] = a.T
    columns += a.T.copy()
    return rows, rows * 2, columns, columns * 2


def paths(a):
    kept, chosen = a * 1, a.T * 2 if a[0, 0] > 0 else a.T * 3
    while kept.max() > 1e-3:
        kept = kept / 2
    return kept, chosen


def axes(a):
    cube = np.stack([a, a, a]).transpose(1, 2, 0)
    return cube * 2, cube.sum(1), np.moveaxis(cube, 0, 2) + 1, np.exp(-cube).mT * 2


def windows(a):
    lags, patches = sliding_window_view(a[0], 3), sliding_window_view(a, (2, 3))
    return lags * 2, np.sin(lags.T), patches * 2, patches.T * 2


def iterated(a):
    cube = np.stack([a, a, a]).T * 2
    return (
        *(x.T * 2 for x in reversed(cube)),
        *(x.T + y.T for x, y in zip(cube, cube, strict=True)),
        *(x.T * 2 for x in map(np.sin, cube.mT)),
    )


def applied(a):
    return (
        *(np.apply_along_axis(np.cumsum, 0, a), np.apply_along_axis(np.diag, -1, a).T * 2),
        np.fromfunction(lambda i, j: i + j, (4, 5)).T * 2,
        np.piecewise(a.T, [a.T > 9], [np.sin, 0]),
        np.apply_over_axes(np.max, np.stack([a, a]).T, 0).T * 2,
    )


def others(a):
    wide = np.tile(a, (5, 5))
    return copy.copy({"n": 3, "u": a * 2})["u"], convolve2d(wide, wide[:9, :9], "valid").T * 2


def strides(arrays):
    return [[step for step, n in zip(x.strides, x.shape, strict=True) if n > 1] for x in arrays]


def check(function, a, backend):
    got, want = lt.compile(function, backend=backend, strict=True)(a), function(a)
    assert same(got, want)
    assert strides(got) == strides(want)


@pytest.mark.parametrize("layout", MATRICES)
@pytest.mark.parametrize(
    "function",
    [
        *(elementwise, copies, views, functions, corners, writes, paths, axes),
        *(windows, iterated, applied, others),
    ],
)
def test_new_arrays_have_numpys_layout(function, layout):
    check(function, MATRICES[layout], "numpy")


def test_each_back_end_writes_that_layout(backend):
    check(paths, MATRICES["by columns"], backend)


def test_what_follows_from_paths_that_differ_is_in_c_order():
    def either(a):
        chosen, line = a.T * 2 if a[0, 0] > 0 else a * 2, [a.T * k for k in range(20)]
        while line[0].sum() < 1e3:
            line = [a + line[-1] + 1] + [x + 1 for x in line[:-1]]
        return chosen.T * 2, line[0].T * 2

    got = lt.compile(either, backend="numpy", strict=True)(np.ones((4, 4)))
    assert same(got, either(np.ones((4, 4)))) and all(x.flags.c_contiguous for x in got)


def chosen(a, turns):
    return (a.T if turns.sum() % 2 else a) * 2


def turned(a, turns):
    for _ in range(int(turns.sum())):
        a = a.T + 1
    return np.sqrt(a)


def written(make, a, turns):
    table = make(a, turns)
    table.ravel()[1] = -1
    table.T.reshape(-1)[2] = -2
    return table


def written_by_rows(make, a, turns):
    table = make(a, turns)
    table.reshape(-1)[1] += 1
    return table


def flattened(make, a, turns):
    table = make(a, turns)
    return table.ravel("K"), table.flatten("A")


@pytest.mark.parametrize("make", [chosen, turned])
@pytest.mark.parametrize("use", [written, written_by_rows, flattened])
def test_what_shows_a_layout_that_depends_on_the_path_is_left_to_python(make, use):
    a, compiled = np.arange(160_000.0).reshape(400, 400), lt.compile(use, backend="numpy")
    with pytest.warns(RuntimeWarning, match="runs in Python, because .*layout"):
        for turns in np.ones(31), np.ones(30):
            assert same(compiled(make, a, turns), use(make, a, turns))


def test_layouts_are_found_without_making_large_arrays():
    def large(a):
        if a[0, 0] < 0:
            a[0] = np.pad(a, 5000).sum() + np.tile(a.T, (2000, 2000)).reshape(7, -1).sum()

    tracemalloc.start()
    try:
        lt.compile(large, backend="numpy", strict=True)(np.ones((6, 7)))
        made = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert made < 2**24


def test_finding_layouts_prints_nothing_and_calls_no_function_of_the_users(capfd):
    class Step(enum.Enum):
        DOUBLE = 1

        def __call__(self, x, axis):
            print("called")
            return x * 2

    def fitted(x):
        covariance = np.polyfit(x, np.sin(5 * x), 2, cov=True)[1]
        return np.apply_over_axes(Step.DOUBLE, covariance, 0)

    lt.compile(fitted, backend="numpy", strict=True)(np.linspace(0, 1, 20))
    ctypes.CDLL(None).fflush(None)  # LAPACK complains through C's buffer
    assert capfd.readouterr() == ("called\n", "")


def test_a_write_in_python_through_a_reshape_reaches_what_a_part_made():
    def cleared(a):
        table = np.sin(a.T)
        time.time()
        table.T.reshape(-1)[:5] = 0
        table.ravel()[5:] = 0  # a copy
        return table

    a, compiled = np.ones((400, 500)), lt.compile(cleared, backend="numpy")
    for _ in range(2):
        assert same(compiled(a), cleared(a))


def test_blas_writes_in_place_to_an_array_made_in_fortran_order():
    def made(x):
        table = np.zeros((4, 3), order="F")
        for _ in range(100):
            table += x
        return table

    table = lt.compile(made, backend="numpy", strict=True)(np.arange(3.0))
    blas.dger(1.0, np.ones(4), np.ones(3), a=table, overwrite_a=1)
    assert same(table, made(np.arange(3.0)) + 1)
