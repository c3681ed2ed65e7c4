"""`lt.compile` under Ctrl-C, threads and forks, and when the cache, memory or a rank fails."""

import contextlib
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lazytensor as lt
from lazytensor._compile import compiled, writes
from tests.conftest import compiled_only_in_full
from tests.dist.launch import launch
from tests.helpers import assert_same, run_python

FULL = pytest.mark.full


def interrupted(f, *args, by=signal.SIGINT):
    timer = threading.Timer(0.3, os.kill, (os.getpid(), by))
    timer.start()
    try:
        return f(*args)
    finally:
        timer.cancel()


def count_to(u, limit):
    while u[0] != limit:
        u += 1


@compiled_only_in_full
def test_ctrl_c_undoes_a_whole_call_but_for_what_it_printed(backend, capsys):
    @lt.compile(backend=backend, strict=True)
    def f(u, state, limit):
        state.noise = state.rng.random()
        state.limits.append(limit)
        print("counting")
        count_to(u, limit)

    u, state = np.zeros(9), SimpleNamespace(noise=0.0, limits=[], rng=np.random.default_rng(0))
    first, second = np.random.default_rng(0).random(2)
    f(u, state, 3.0)
    with pytest.raises(KeyboardInterrupt):
        interrupted(f, u, state, -1.0)
    assert (u[0], state.noise, state.limits) == (3, first, [3])
    f(u, state, 5.0)
    assert (u[0], state.noise, state.limits) == (5, second, [3, 5])
    assert capsys.readouterr().out == "counting\n" * 3


@compiled_only_in_full
def test_ctrl_c_undoes_only_the_running_part_of_a_split_call(backend):
    @lt.compile(backend=backend)
    def f(u, v, roots, limit):
        count_to(u, 2)
        roots.append(np.roots(u[:2]))
        count_to(v, limit)

    f(np.zeros(9), np.zeros(9), [], 3.0)
    u, v, roots = np.zeros(9), np.zeros(9), []
    with pytest.raises(KeyboardInterrupt):
        interrupted(f, u, v, roots, -1.0)
    assert (u[0], roots, v[0]) == (2, [-1], 0)


@compiled_only_in_full
def test_threads_keep_their_own_arguments_and_generators_from_the_first_call(backend):
    def walk(x, rng):
        for _ in range(3):
            x += rng.integers(9, size=5)

    def work(f, seed):
        x, rng = np.zeros(5), np.random.default_rng(seed)
        for _ in range(10):
            f(x, rng)
        return x

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(work, [lt.compile(walk, backend=backend, strict=True)] * 6, range(6)))
    assert_same(found, [work(walk, seed) for seed in range(6)])


def test_a_loop_that_catches_ctrl_c_keeps_what_it_has_done():
    def f(u):
        try:
            while u[0] >= 0:
                u += 1
        except KeyboardInterrupt:
            return u[0]

    with pytest.warns(RuntimeWarning, match="KeyboardInterrupt"):
        assert interrupted(lt.compile(f, backend="numpy"), np.zeros(9)) > 0


def test_a_time_limit_ends_the_call_and_does_not_start_it_again():
    def expire(*_):
        raise TimeoutError

    f, u = lt.compile(count_to, backend="numpy"), np.zeros(9)
    f(u, 3.0)
    handler = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeoutError):
            interrupted(f, u, 1e6, by=signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert u[0] == 3


def test_ctrl_c_waits_until_all_results_are_stored(monkeypatch):
    @lt.compile(backend="numpy", strict=True)
    def f(u, v, state):
        u += 1
        v += 1
        state.steps += 1

    store = writes.store
    monkeypatch.setattr(
        writes, "store", lambda *args: (store(*args), signal.raise_signal(signal.SIGINT))
    )
    u, v, state = np.zeros(3), np.zeros(3), SimpleNamespace(steps=0)
    with pytest.raises(KeyboardInterrupt):
        f(u, v, state)
    assert (u[0], v[0], state.steps) == (1, 1, 1)


@pytest.mark.parametrize("make", [np.zeros, lambda n: [0.0] * n, lambda n: {}])
def test_threads_that_fill_different_items_lose_no_write(make):
    @lt.compile(backend="numpy", strict=True)
    def fill(out, k):
        print(end="")
        out[k] = k + 1.0

    out, barrier = make(3), threading.Barrier(3)
    meeting = SimpleNamespace(write=lambda _: barrier.wait(60))  # all have read, and none stored
    with contextlib.redirect_stdout(meeting), ThreadPoolExecutor(3) as pool:
        list(pool.map(fill, [out] * 3, range(3)))
    assert [out[k] for k in range(3)] == [1, 2, 3]


def test_threads_that_make_their_first_calls_at_once_share_one_trace(monkeypatch):
    f, before = lt.compile(count_to, backend="numpy"), lt.cache_info().traces
    capture = compiled.capture
    monkeypatch.setattr(compiled, "capture", lambda *a, **k: time.sleep(0.2) or capture(*a, **k))
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(f, us := np.zeros((24, 9)), [3.0] * 24))
    assert (us == 3).all() and lt.cache_info().traces == before + 1


@FULL
def test_a_child_forked_while_other_threads_trace_and_run_can_do_both():
    source = """
        import os, signal, threading, warnings, numpy as np, lazytensor as lt
        from tests.capture.test_faults import count_to
        warnings.simplefilter("ignore", DeprecationWarning)
        f = lt.compile(count_to, backend="cpu", strict=True)
        def counted(size):
            f(u := np.zeros(size), 3.0)
            return int(u[-1])
        def fork():
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(counted(10**6) + counted(7))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        counted(10**6)
        fork()
        threading.Thread(target=f, args=(np.zeros(10**6), -1.0), daemon=True).start()
        threading.Thread(target=lambda: [counted(n) for n in range(10, 999)], daemon=True).start()
        for _ in range(4):
            threading.Event().wait(0.1)
            fork()
        os._exit(0)
    """
    assert run_python(source, LAZYTENSOR_NUM_THREADS="3").split() == ["6"] * 5


@FULL
def test_a_torn_or_unusable_cache_costs_only_a_compilation(tmp_path):
    source = """
        import numpy as np, lazytensor as lt
        from tests.capture.test_faults import count_to
        lt.compile(count_to, backend="cpu", strict=True)(u := np.zeros(9), 3.0)
        print(u[-1], lt.cache_info().compiles)
    """

    def run(folder):
        return run_python(source, LAZYTENSOR_CACHE_DIR=str(folder))

    assert run(tmp_path) == "3.0 1"
    for file in tmp_path.iterdir():
        os.truncate(file, file.stat().st_size // 2)
    assert [run(tmp_path), run(tmp_path), run(file)] == ["3.0 1", "3.0 0", "3.0 1"]


@compiled_only_in_full
def test_a_call_that_finds_no_memory_changes_nothing(backend):
    @lt.compile(backend=backend, strict=True)
    def f(u, rng):
        u += rng.random()
        return u.sum() + np.zeros((10**6, 10**6))

    u, rng = np.zeros(3), np.random.default_rng(0)
    with pytest.raises(MemoryError):
        f(u, rng)
    assert not u.any() and rng.random() == np.random.default_rng(0).random()


def rank_one_fails(how):
    @lt.compile
    def f(x, k):
        for _ in range(3):
            x = x / lt.dist.allreduce(x.sum())
            x[k] += 1
        return x

    fails = lt.dist.rank() == 1
    f(np.ones(3), 0)
    if fails and how == "exits":
        sys.exit(0)
    f(np.ones(3), 5 * fails)
    lt.dist.allgather(0)
    print("SURVIVED")


@FULL
@pytest.mark.parametrize(("how", "words"), [("exits", "is exiting"), ("indexes", "out of bounds")])
def test_a_rank_that_fails_ends_the_job(how, words):
    job = launch(2, rank_one_fails, how, timeout=60)
    assert job.returncode != 0
    assert words in job.stdout and "SURVIVED" not in job.stdout
