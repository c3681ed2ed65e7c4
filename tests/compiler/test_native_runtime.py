"""The life of native code: compiled once, interruptible, and safe among threads and processes."""

import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cuda import driver
from tests.helpers import assert_same, integers, run_python

SOLVE = """
    import numpy as np, lazytensor as lt
    def solve(u):
        return lt.fori_loop(0, 20, lambda _, u: (lt.roll(u, 1, axis=0) + lt.max(u)) % 7, u)
    f, u = lt.jit(solve, backend="cpu"), np.ones((512, 512), np.int32)
"""


def test_a_forked_child_starts_threads_of_its_own():
    source = """
    import os, signal
    f(u)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(f(u)[0, 0]))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(SOLVE + source, LAZYTENSOR_NUM_THREADS="3") == "4"


@pytest.mark.parametrize("size", [1, 100_000])
def test_an_endless_loop_lets_python_run_and_can_be_interrupted(size, backend, monkeypatch):
    monkeypatch.setattr(driver, "FIRST_FUEL", 100_000)  # the usual guess is for a real GPU

    def count_to(x, limit):
        return lt.while_loop(lambda x: lt.max(x) != limit, lambda x: x + 1, x)

    f, x = lt.jit(count_to, backend=backend), np.zeros(size)
    assert_same(f(x, 3), x + 3)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        f(x, -1)
    assert_same(f(x, 5), x + 5)


def test_many_threads_may_call_one_function(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "3")

    def solve(u):
        return lt.fori_loop(0, 30, lambda _, u: lt.roll(u, 1, axis=0) / lt.sum(u) + 0.1, u)

    f, inputs = lt.jit(solve, backend="cpu"), [integers((300, 300), seed=k) for k in range(24)]
    assert "on 3 threads" in str(f.explain(inputs[0]))
    alone = [f(u) for u in inputs]
    with ThreadPoolExecutor(6) as pool:  # those that find the team busy run alone, to the same bits
        assert_same(list(pool.map(f, inputs)), alone)


def test_a_loop_allocates_nothing():
    f = lt.jit(
        lambda u, n: lt.fori_loop(0, n, lambda _, u: u - lt.mean(u) + u[::-1], u), backend="cpu"
    )
    u = np.ones(1000)
    assert "alloc" not in f.explain(u, 1).source

    def peak(iterations):
        tracemalloc.start()
        f(u, iterations)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    f(u, 1)
    assert peak(20_000) < peak(1) + u.nbytes // 4


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    f, u = lt.jit(lambda u, k: u + k, backend="cpu"), np.zeros(123_457)
    first = f(u, 1)
    address, corner = first.ctypes.data, first[-3:]
    del first
    later = [f(u, k) for k in (2, 3)]
    assert_same([corner, *later], [np.ones(3), u + 2, u + 3])
    del corner
    assert f(u, 4).ctypes.data == address


def test_an_empty_view_of_a_donated_array_is_not_taken_for_the_result(backend):
    x = np.arange(10.0)
    result = lt.jit(lambda _, x: x + 1, donate=1, backend=backend)(x[:0], x)
    assert_same(result, np.arange(1.0, 11))


def test_branches_nest_deeply_and_then_are_refused_by_name(backend):
    def chain(x, depth):
        return lt.cond(x > depth, lambda: x - depth, lambda: chain(x, depth - 1)) if depth else x

    f = lt.jit(chain, static="depth", backend=backend)
    assert f(20.5, 60) == 0.5
    with pytest.raises(RecursionError, match="nested more than 64 deep"):
        f(20.5, 200)
