"""Sorts, transforms, scans and scatters, at sizes that take each of their paths on a GPU."""

import shutil

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cuda.routines import sorting
from codegen.backends.toolchain import Compiler
from tests.helpers import assert_close, assert_same, compiled, integers

FULL = pytest.mark.full


def kernels(function, *arguments):
    return lt.jit(lambda *x: function(lt, *x), backend="cuda-sim").explain(*arguments)


@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(x, marks=FULL) for x in ("f8", "i1", "u8", "?"))]
)
def test_sorts_are_stable_and_put_every_nan_last(dtype, gpu, simulator, monkeypatch):
    def sorts(xp, *arrays):
        return [(xp.sort(x), xp.argsort(x, stable=True)) for x in arrays]

    rng = np.random.default_rng(0)
    shapes = (29,), (70, 33), (2, 1024), (1025,), (3, 2500), (5000,)
    arrays = [rng.integers(-40, 40, shape).astype(dtype) for shape in shapes]
    for x in arrays if dtype[0] == "f" else ():
        x.flat[::7], x.flat[::11], x.flat[::13] = np.nan, np.copysign(np.nan, -1), np.inf
    for reverse in False, True:
        monkeypatch.setattr(simulator, "reverse", reverse)
        before = simulator.counters.library_calls
        assert_same(compiled(gpu, sorts, *arrays), sorts(np, *arrays))
        assert simulator.counters.library_calls == before


@FULL
@pytest.mark.skipif(not shutil.which("clang++"), reason="only clang checks pointers as they form")
def test_a_run_without_a_partner_points_inside_its_tile(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    sorting._kernels.cache_clear()
    x = integers((66, 33))
    assert_same(lt.jit(lambda x: lt.sort(x), backend="cuda-sim")(x), np.sort(x))


@FULL
@pytest.mark.skipif(not shutil.which("clang++"), reason="gcc optimises long kernels too")
def test_a_long_kernel_is_simulated_without_optimisation(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    monkeypatch.setattr("codegen.backends.cuda.sim.kernel._LONG_SOURCE", 0)
    flags, load = [], Compiler.load

    def recorded(compiler, source, given, *rest, **options):
        flags.extend(given if "SIM_EXPORT" in source else ())
        return load(compiler, source, given, *rest, **options)

    monkeypatch.setattr(Compiler, "load", recorded)
    x = 30 * np.eye(5) + 1j * integers((3, 5, 5))
    assert_close(lt.jit(lambda x: lt.linalg.inv(x), backend="cuda-sim")(x), np.linalg.inv(x))
    assert [flag for flag in flags if flag.startswith("-O")][-1] == "-O0"  # the last one counts


@pytest.mark.parametrize("dtype", ["c16", pytest.param("c8", marks=FULL)])
def test_transforms_over_any_axes_match_numpy(dtype, gpu):
    def transforms(xp, x):
        fft = xp.fft
        return [
            fft.fftn(x),
            fft.ifft(x, axis=1, norm="ortho"),
            fft.rfftn(x.real, axes=(3, 0)),
            fft.rfftn(x.imag[:, :, None], axes=(0, 1, 2)),
            fft.irfftn(x, axes=(0, 1, 2, 3)),  # of a spectrum that no real signal has
            fft.irfftn(x, (5, 7), (3, 1), norm="forward"),
            fft.irfft(x[..., :2]),
            fft.irfft2(x[..., :1], (4, 1)),
        ]

    x = (integers((3, 4, 4, 5)) + 1j * integers((3, 4, 4, 5), seed=1)).astype(dtype)
    for ours, theirs in zip(compiled(gpu, transforms, x), transforms(np, x), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=100 * np.finfo(dtype).eps * abs(theirs).max())


@pytest.mark.parametrize("dtype", ["f8", pytest.param("i1", marks=FULL)])
def test_long_running_folds_match_numpy(dtype, gpu):
    def folds(xp, line, rows, columns):
        sums = xp.cumsum(line), xp.cumsum(rows, 1), xp.cumsum(columns, 0), xp.cumsum(rows.T, 0)
        return *sums, xp.maximum.accumulate(line), xp.cumsum(line[:100]), xp.cumsum(line[::-2])

    arrays = [integers(shape, dtype) for shape in [(20_011,), (3, 5000), (700, 40)]]
    assert_same(compiled(gpu, folds, *arrays), folds(np, *arrays))
    assert kernels(lambda xp, x: xp.cumsum(x), arrays[0]).kernels_per_iteration == 3


def test_a_zero_ends_a_running_product_that_would_overflow(gpu):
    x = np.full(9000, 20, "f4")
    x[3] = 0
    assert_same(compiled(gpu, lambda xp, x: xp.cumprod(x), x), np.cumprod(x))


def scattered(xp, target, index, values):
    if xp is np:
        added, greatest, written = (target.copy() for _ in range(3))
        np.add.at(added, index, values), np.maximum.at(greatest, index, values)
        written[index] = values
        return added, greatest, written
    at = target.at[index]
    return at.add(values), at.max(values), at.set(values)


@pytest.mark.parametrize(
    ("shape", "count", "is_sorted"),
    [
        ((16,), 20_001, False),
        ((700,), 900, False),
        pytest.param((5, 3), 3000, False, marks=FULL),
        pytest.param((4, 40), 1001, False, marks=FULL),
        ((9000,), 5000, True),
    ],
)
def test_scatters_match_numpy_and_sort_only_for_a_large_target(shape, count, is_sorted, gpu):
    index = np.random.default_rng(0).integers(-shape[0], shape[0], count)
    arrays = integers(shape), index, integers((count, *shape[1:]), seed=1)
    assert_same(compiled(gpu, scattered, *arrays), scattered(np, *arrays))
    assert ("library sort" in str(kernels(scattered, *arrays))) == is_sorted


def test_scans_and_scatters_in_independent_iterations(gpu):
    def each_row(index, out):
        for i in range(len(index)):
            out[i] = 0
            np.add.at(out[i], index[i], np.cumsum(index[i] * 1.0))

    def totals(index):
        return lt.zeros(9).at[index].add(lt.cumsum(index * 1.0))

    index, expected = abs(integers((12, 4100), "i8")) % 9, np.zeros((12, 9))
    each_row(index, expected)
    lt.compile(each_row, backend=gpu, strict=True)(index, found := np.ones((12, 9)))
    assert_same(found, expected)
    rows = lt.jit(lambda index: lt.scan(lambda _, row: (0, totals(row)), 0, index)[1], backend=gpu)
    assert_same((rows(index), lt.jit(lt.vmap(totals), backend=gpu)(index)), (expected, expected))


def test_a_scatters_sums_repeat(simulator, monkeypatch):
    rng, results = np.random.default_rng(0), []
    arrays = np.zeros(16), rng.integers(0, 16, 20_001), rng.normal(size=20_001)
    for reverse in False, True:
        monkeypatch.setattr(simulator, "reverse", reverse)
        results.append(compiled("cuda-sim", scattered, *arrays))
    assert_same(*results)
    assert_close(results[0], scattered(np, *arrays))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_wraps_into_a_narrow_integer_as_in_numpy(dtype, gpu):
    def casts(xp, x):
        return [x.astype(kind) for kind in ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8")]

    x = np.array([-1, -1.5, -200, 255.9, 256, 70_000, -70_000, 0.5], dtype)
    expected = [np.trunc(x).astype("i8").astype(each.dtype) for each in casts(np, abs(x))]
    assert_same(compiled(gpu, casts, x), expected)


@pytest.mark.parametrize(
    ("a", "b", "is_library"),
    [
        ((65536, 64), (64, 64), True),
        ((4096, 32, 32), (4096, 32, 32), True),
        ((65536, 4), (4, 32), False),
        ((65536, 3, 3), (65536, 3, 3), False),
    ],
)
def test_products_with_much_arithmetic_go_to_cublas(a, b, is_library):
    plan = kernels(lambda xp, a, b: a @ b, np.empty(a, "f4"), np.empty(b, "f4"))
    assert ("library product" in str(plan)) == is_library
