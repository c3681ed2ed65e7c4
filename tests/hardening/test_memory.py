"""Too little memory, very large arrays, and long lives."""

import gc
import os
import sys

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cpu import machine
from tests.helpers import assert_same, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_a_call_that_needs_too_much_says_how_much_and_changes_nothing(backend):
    state = lt.shared(np.arange(3.0), backend=backend)
    huge = state.sum() + lt.zeros((10**6, 10**6))
    step = lt.function([], huge, {state: state + 1}, backend=backend)
    with pytest.raises(MemoryError, match=r"8,000\.00 GB|7\.28 TiB|8,000,000,000,\d+ bytes"):
        step()
    assert_same(state.get(), np.arange(3.0))


def test_arrays_that_fit_only_one_at_a_time_are_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 20_000_000)
    f = lt.jit(lambda x: [x + k for k in range(1, 4)], backend="cpu")
    with pytest.raises(MemoryError, match="24000000 bytes"):
        f(np.zeros(10**6))


def test_a_function_works_again_once_there_is_memory():
    source = """
        import resource, numpy as np, lazytensor as lt
        f = lt.jit(lambda x: x + lt.zeros(10**8, "int8"), backend="cpu")
        first = f(1)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size + 5 * 10**7, limits[1]))
        try:
            f(2)
        except MemoryError as error:
            print("0.10 GB" in str(error))
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(first[-1], f(3)[-1])
    """
    assert run_python(source).split() == ["True", "1", "3"]


@pytest.mark.full
@pytest.mark.skipif(machine.memory_bytes() < 12e9, reason="needs 7 GB")
def test_arrays_of_more_than_two_to_the_31_elements_index_correctly():
    rows, columns = 2**16 + 3, 2**15 + 1
    count = rows * columns
    x = np.zeros(count, np.int8)
    marked = np.array([5, 2**31 - 1, 2**31 + 7, count - 1])
    x[marked] = 1, 2, 9, 3

    @lt.jit(backend="cpu")
    def look(x, places, k):
        grid = x.reshape(rows, columns)
        folds = x.sum(), x.argmax(), x[::-1].argmax(), grid.sum(axis=0), grid.max(axis=1)
        return *folds, x[places], x[k], grid.T[-1], lt.dynamic_slice(x, (k,), (2,))

    grid = x.reshape(rows, columns)
    folds = np.int64(15), marked[2], count - 1 - marked[2], grid.sum(axis=0), grid.max(axis=1)
    picks = x[marked], x[marked[2]], grid[:, -1], x[marked[2] :][:2]
    assert_same(look(x, marked, int(marked[2])), [*folds, *picks])

    shifted = lt.jit(lambda x, i: lt.roll(x, 2).at[i].add(10), backend="cpu")(x, marked[2:3])
    assert np.count_nonzero(shifted) == 5
    assert shifted[[1, 7, 2**31 + 1, 2**31 + 7, 2**31 + 9]].tolist() == [3, 1, 2, 10, 9]


def holdings():
    gc.collect()
    with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
        return {
            "bytes": int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
            "libraries": len({line.split("/")[-1] for line in maps if "/lt-" in line}),
            "threads": len(os.listdir("/proc/self/task")),
            "files": len(os.listdir("/proc/self/fd")),
        }


def call_often(backend, count):
    f = lt.jit(lambda x, k: lt.fori_loop(0, 2, lambda _, y: y + y[k], x), backend=backend)
    for k in range(count):
        try:
            f(np.ones(600), 600 if k % 100 == 99 else k % 600)
        except IndexError:
            assert k % 100 == 99


def compile_many(backend, count):
    for k in range(count):
        assert lt.jit(lambda x, k=k: x * lt.asarray(k), backend=backend)(np.ones(2))[0] == k


def growth(work, backend, count):
    work(backend, max(count // 20, 3))
    before = holdings()
    work(backend, count)
    return {name: now - before[name] for name, now in holdings().items()}


@pytest.mark.parametrize(
    ("work", "backend", "count"),
    [
        ("call_often", "cpu", 100_000),
        ("compile_many", "cpu", 15),
        pytest.param("call_often", "numpy", 100_000, marks=pytest.mark.full),
        pytest.param("call_often", "cuda-sim", 5000, marks=pytest.mark.full),
        pytest.param("compile_many", "cpu", 1000, marks=pytest.mark.full),
        pytest.param("compile_many", "numpy", 1000, marks=pytest.mark.full),
        pytest.param("compile_many", "cuda-sim", 30, marks=pytest.mark.full),
    ],
)
def test_nothing_leaks(work, backend, count):
    source = f"""
        from tests.hardening.test_memory import *
        grown = growth({work}, {backend!r}, {count})
        print(grown.pop("bytes"), grown)
    """
    nbytes, others = run_python(source).split(maxsplit=1)
    assert others == str({"libraries": 0, "threads": 0, "files": 0})
    assert int(nbytes) < 2**20
