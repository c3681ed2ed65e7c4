"""One binary for the sizes of a program, with the bits that a binary for each would give."""

import warnings

import numpy as np
import pytest
import scipy.sparse

import lazytensor as lt
from benchmarks.starts import chambolle
from codegen.backends.cuda import nvrtc
from codegen.emit import sizes
from codegen.emit.sizes import with_table
from tests.capture.length_cases import a_window_whose_radius_is_rounded
from tests.helpers import assert_close, assert_same, uniform


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZYTENSOR_CACHE_DIR", str(tmp_path))
    before = lt.cache_info().compiles
    return lambda: lt.cache_info().compiles - before


def test_images_of_many_sizes_share_a_binary_and_cause_no_warning(compilations):
    solve, rng = lt.compile(chambolle, backend="cpu", strict=True), np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        for _ in range(12):
            image = uniform(tuple(rng.integers(70, 400, 2)))
            assert_close(solve(image, 0.1, 3), chambolle(image, 0.1, 3))
    assert compilations() <= 3


def descent(a, b):
    x = np.zeros(a.shape[1])
    for _ in range(5):
        x -= a.T @ (a @ x - b) / len(b)
    return x


def test_folds_with_other_rows_and_nonzeros_share_a_binary(compilations):
    solve = lt.jit(descent, backend="cpu")
    with warnings.catch_warnings(action="error"):
        for rows in range(1000, 1120, 10):
            a = scipy.sparse.random_array((rows, 300), density=0.02, format="csr", rng=rows)
            assert_close(solve(a, uniform(rows)), descent(a, uniform(rows)))
    assert compilations() == 2


def test_programs_that_share_a_binary_keep_their_own_sizes(fusing, compilations):
    def centred(xp, x):
        return x - xp.roll(x, 1).mean(), xp.argmax(x)

    function = lt.jit(lambda x: centred(lt, x), backend=fusing)
    for n in (5001, 5101, 5205, 5305) * 2:
        assert_close(function(uniform(n)), centred(np, uniform(n)))
    assert compilations() == 2


def test_short_axes_stay_specialised():
    norms = lt.jit(lambda x: lt.sqrt((x * x).sum(axis=1)), backend="cpu")
    sources = [norms.explain(np.ones(shape)).source for shape in [(900, 3), (900, 4), (950, 3)]]
    assert [sizes.TABLE in each for each in sources] == [False, False, True]
    assert "* 3" in sources[2]


PROGRAMS = [
    lambda x: (x.sum(), x.sum(axis=0), (x * x).sum(axis=1), x.T.std(axis=0)),
    lambda x: lt.fori_loop(0, 9, lambda _, u: (lt.roll(u, 1, 0) + lt.roll(u, -1, 1)) / 2.1, x),
    lambda x: (lt.diff(x, axis=1, append=0) ** 2).sum() + lt.cumsum(x, axis=1)[::2, 1::3],
    lambda x: lt.tanh(x[:, :24] @ x[:24, :20]).T @ x[:, :9],
    lambda x: x.T.ravel()[::-1] * (lt.arange(x.size) % 37) + lt.fft.rfft2(x).real.max(),
    lt.vmap(lambda row: lt.while_loop(lambda s: s < 9, lambda s: s + 2 + row[0], row[1])),
]


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.full)])
@pytest.mark.parametrize("shape", [(301, 135), pytest.param((47, 1030), marks=pytest.mark.full)])
def test_general_code_gives_the_same_bits(fusing, shape, dtype, monkeypatch):
    def results(largest_fixed):
        monkeypatch.setenv("LAZYTENSOR_LARGEST_FIXED", largest_fixed)
        return lt.jit(lambda x: [f(x) for f in PROGRAMS], backend=fusing)(uniform(shape, dtype))

    assert_same(results(""), results("32"))


def test_the_table_is_found_in_machine_code_for_a_gpu(compilations, monkeypatch):
    pytest.importorskip("cuda.pathfinder")
    monkeypatch.setenv("LAZYTENSOR_LARGEST_FIXED", "32")
    source = lt.jit(lambda x: x[1:] * 0.3, backend="cuda-sim").explain(uniform(5000)).source
    cubin, table = nvrtc.compile_cubin(source, 90, fastmath=False), bytes(range(24))
    assert cubin.read_bytes().count(sizes.MARK) == 1
    patched = with_table(cubin.read_bytes(), table)
    assert patched.index(table) == cubin.read_bytes().index(sizes.MARK)
    assert len(patched) == cubin.stat().st_size and compilations() == 1


def test_a_loop_after_a_break_is_compiled_for_every_size():
    @lt.compile(backend="cpu")
    def rows(a, x):
        a = a.tocsr().sorted_indices()
        y = np.zeros(a.shape[0])
        for i in range(a.shape[0]):
            own = slice(a.indptr[i], a.indptr[i + 1])
            y[i] = a.tocsr().data[own] @ x[a.indices[own]]
        return y

    for k in range(8):
        a = scipy.sparse.random_array((300, 50), density=0.1 + k / 100, format="csr", rng=k)
        before = lt.cache_info().traces
        assert_close(rows(a, uniform(50)), a @ uniform(50))
        assert lt.cache_info().traces > before


def test_a_window_has_its_own_size_although_its_radius_is_rounded():
    function, image = lt.compile(a_window_whose_radius_is_rounded, strict=True), uniform((64, 64))
    assert "up to" not in str(function.explain(image, 3))


def test_kernels_that_differ_only_in_a_size_stay_apart(fusing, compilations):
    """In hexadecimal, some of these sizes read like the names of buffers."""
    function = lt.jit(lambda x, y: (x * x, y * y), backend=fusing)
    for n in 0x1001, 0x10A1, 0x10A3:
        x, y = uniform(n), uniform(n + 1, seed=1)
        assert_same(function(x, y), (x * x, y * y))
