"""Transforms, sorts, products and factorisations that the CPU's compiled loop calls itself."""

import ctypes
import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import lazytensor as lt
from codegen.backends.cpu import blas, launch, machine
from codegen.backends.cpu.routines import native
from tests.helpers import assert_close, assert_same, integers, uniform


@pytest.fixture(params=[1, 3])
def team(request, monkeypatch):
    """Of this many members, among which even small calls are shared. No call may pause."""
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", str(request.param))
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")
    monkeypatch.setattr(native, "WORK_PER_MEMBER", 1)
    monkeypatch.delattr(launch.HostCall, "run")


def noise(shape, dtype, seed=0):
    real = uniform(shape, seed=seed)
    return (real + 1j * uniform(shape, seed=seed + 9) if dtype[0] == "c" else real).astype(dtype)


def agree(calls, compare=assert_close):
    """Each is a function of a namespace and an array, and the array. All share one program."""
    functions, arrays = zip(*calls, strict=True)

    def every(xp, arrays):
        return [function(xp, x) for function, x in zip(functions, arrays, strict=True)]

    found = lt.jit(lambda arrays: every(lt, arrays), backend="cpu")(arrays)
    for actual, expected in zip(found, every(np, arrays), strict=True):
        compare(actual, expected)


LENGTHS = 1, 2, 6, 31, 32, 37, 62, 64, 75, 131, 210, 262, 961, 1009, 4096


@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_every_kind_of_length_and_layout(team, kind, dtype):
    rng, calls = np.random.default_rng(0), []
    for n in *LENGTHS, 3 * 8192:
        for before, after in [((), ()), ((3,), ()), ((), (2,)), ((5,), (7,))][
            : 4 if n < 1000 else 3
        ]:
            is_real = kind == "rfft" or (kind != "irfft" and rng.random() < 0.3)
            shape = (*before, n // 2 + 1 if kind == "irfft" else n, *after)
            x = noise(shape, dtype if is_real else f"c{2 * int(dtype[1])}")
            options = n, len(before), str(rng.choice(["backward", "ortho", "forward"]))
            calls.append((lambda xp, x, o=options: getattr(xp.fft, kind)(x, *o), x))
    agree(calls)


@pytest.mark.parametrize("shape", [(64, 64), (131, 34), (3, 128), (128, 3), (5, 41, 33)])
def test_transforms_over_several_axes(team, shape):
    def back(xp, x):
        return xp.fft.irfftn(x, shape, tuple(range(len(shape))))

    real, spectrum = noise(shape, "f8"), noise((*shape[:-1], shape[-1] // 2 + 1), "c16")
    forward = [lambda xp, x: xp.fft.rfftn(x), lambda xp, x: xp.fft.ifftn(x)]
    agree([(back, spectrum), *((function, real) for function in forward)])


def test_a_real_signal_has_exactly_real_ends_and_ignores_what_it_cannot_have(team):
    for n in 64, 262, 37, 131:
        found = lt.jit(lt.fft.rfft, backend="cpu")(uniform(n))
        assert found[0].imag == 0 and (n % 2 or found[-1].imag == 0)
        expected, found.imag[0] = np.fft.irfft(found, n), np.nan
        assert_close(lt.jit(lambda x, n=n: lt.fft.irfft(x, n), backend="cpu")(found), expected)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "u8", "i1", "u2", "?"])
def test_sorts_and_stable_orders(team, dtype):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 256, (4, 600 * np.dtype(dtype).itemsize), "u1")
    x = bits < 100 if dtype == "?" else bits.view(dtype)
    x[1] = rng.choice(x[1, :20], 600)
    if x.dtype.kind == "f":  # some differ only in their last bits, and some tie with other bits
        x[2] = 1 + rng.integers(0, 40, 600) * np.finfo(dtype).eps
        x[2, ::7] = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf], 86)
    elif dtype != "?":
        x[2, 2:] = rng.integers(0, 50, 598)
    x[3] = x[3, 0]
    calls = [(lambda xp, x: xp.argsort(x, stable=True), x), (lambda xp, x: xp.sort(x), x)]
    agree(calls, np.testing.assert_array_equal)


DTYPES = ["f8", "c8", *(pytest.param(x, marks=pytest.mark.full) for x in ("f4", "c16"))]


def _hermitian(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype) * a.shape[-1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (4,)])
def test_products_and_solves(team, dtype, batch):
    a, b = noise((*batch, 70, 70), dtype), noise((*batch, 70, 53), dtype, 1)
    mixed = _hermitian(a)[..., ::-1, :].copy()
    agree([
        (lambda xp, x: x[0] @ x[1], (a, b)),
        (lambda xp, x: x[1].mT @ x[0].mT, (a, b)),
        (lambda xp, x: xp.linalg.solve(*x), (mixed, b)),
        (lambda xp, x: xp.linalg.solve(*x), (mixed, b[..., :1].copy())),
        (lambda xp, x: xp.linalg.cholesky(x), _hermitian(a)),
    ])  # fmt: skip


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("registers", [(32, 64), (16, 32)])
def test_products_of_any_shape_and_layout(team, dtype, registers, monkeypatch):
    monkeypatch.setattr(machine, "registers", lambda: machine.Registers(*registers))
    monkeypatch.setattr(machine, "own_cache_bytes", lambda: 1 << 18)
    ways = [
        lambda xp, x: x[0] @ x[1],
        lambda xp, x: x[0] @ x[2].mT,
        lambda xp, x: x[3].mT @ x[1],
        lambda xp, x: x[3].mT @ x[2].mT,
        lambda xp, x: (x[0] @ x[0].mT, x[1].mT @ x[1]),
    ]
    rng, calls = np.random.default_rng(0), []
    for m, n, k in [(2, 2, 300), (17, 97, 5), *rng.integers(10, [120, 300, 600], (6, 3))]:
        shapes = (m, k), (k, n), (n, k), (k, m)
        given = [integers((2, *shape), dtype, seed) for seed, shape in enumerate(shapes)]
        calls += [(way, given) for way in ways]
    agree(calls, assert_same)


def test_vectors_in_single_precision_have_the_signs_of_numpy(team):
    calls = [lambda xp, x: tuple(xp.linalg.eigh(x)), lambda xp, x: tuple(xp.linalg.svd(x))]
    agree([(call, noise((30, 20, 20), dtype)) for call in calls for dtype in ("f4", "c8")])


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("shape", [(2, 19, 19), (90, 11), (3, 11, 40), (1, 12)])
def test_decompositions_have_the_signs_of_numpy(team, dtype, shape):
    def eigh(xp, x):
        return [tuple(xp.linalg.eigh(x, side)) for side in "LU"], xp.linalg.eigvalsh(x)

    def others(xp, x):
        factors = [tuple(xp.linalg.qr(x, mode)) for mode in ("reduced", "complete")]
        vectors = [tuple(xp.linalg.svd(x, is_full)) for is_full in (False, True)]
        return factors, vectors, xp.linalg.qr(x, "r"), xp.linalg.svdvals(x)

    x = noise(shape, dtype)
    agree([(eigh, noise((*shape[:-1], shape[-2]), dtype)), (others, x)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_triangle_and_its_transpose(team, dtype):
    a, b = _hermitian(noise((45, 45), dtype)) / 60, noise((45, 50), dtype, 1)
    a[0, 1] = 0.3
    ways = list(itertools.product("NT", (False, True), (False, True)))

    def solved(module, a, b):
        factors = module.lu_factor(a[::-1])
        by_factors = [module.lu_solve(factors, b, trans) for trans in (0, 1)]
        return by_factors, [module.solve_triangular(a, b, *way) for way in ways]

    found = lt.jit(lambda a, b: solved(lt.linalg, a, b), backend="cpu")(a, b)
    assert_close(found, solved(scipy.linalg, a, b))


def test_a_loop_of_library_calls_allocates_nothing(team):
    @lt.compile(backend="cpu", strict=True)
    def iterate(a, x, steps):
        for _ in range(steps):
            m = a + np.diag(x * x)
            x = np.linalg.solve(m, np.sort(x)) + np.linalg.cholesky(m)[-1] + np.linalg.eigh(m)[0]
            x = np.sin(np.fft.irfft(np.fft.rfft(x) / 2))[np.argsort(x)]
        return x

    given = _hermitian(uniform((40, 40))), uniform(40)
    assert_close(iterate(*given, 2), iterate.__wrapped__(*given, 2))
    peaks = []
    for steps in 0, 0, 50:
        tracemalloc.start()
        iterate(*given, steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + given[0].nbytes / 4


def _blas_threads():
    return {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}


@pytest.mark.skipif(not blas.thread_controls(), reason="needs OpenBLAS with threads of its own")
def test_blas_has_no_threads_while_ours_share_a_product_and_gets_them_back(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "2")
    monkeypatch.setattr(machine, "registers", lambda: machine.Registers(16, 32))
    count, seen = ctypes.CFUNCTYPE(ctypes.c_int)(blas.thread_controls()[0]), []
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
    gemm = signature(blas.function("gemm", np.dtype("f8")))
    spy = signature(lambda *arguments: seen.append(count()) or gemm(*arguments))
    monkeypatch.setattr(blas, "function", lambda *_: ctypes.cast(spy, ctypes.c_void_p).value)
    a, function = uniform((800, 800)), lt.jit(lambda a: lt.tanh(a @ a), backend="cpu")
    with threadpoolctl.threadpool_limits(2):
        before = _blas_threads()
        assert_close(function(a), np.tanh(a @ a))
        assert seen == [1, 1] and _blas_threads() == before
    assert "2 threads" in str(function.explain(a))


def test_a_large_factorisation_keeps_the_threads_of_blas(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "2")
    a, function = _hermitian(uniform((900, 900))), lt.jit(lt.linalg.cholesky, backend="cpu")
    assert "one thread" in str(function.explain(a))
    assert_close(function(a), scipy.linalg.cholesky(a, lower=True))


def test_sharing_a_call_gives_the_same_bits_each_time(team):
    function = lt.jit(lambda a: lt.fft.fft2(lt.linalg.solve(a @ a.T, a)), backend="cpu")
    assert_same(function(uniform((90, 200))), function(uniform((90, 200))))
