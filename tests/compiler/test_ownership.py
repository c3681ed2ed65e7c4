"""Writes happen in place wherever an order allows it, and `explain` names the copies that stay."""

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, uniform


def exchange(i, a, b):
    """Each array is read for a write into the other, and summed before its own."""
    total, new_a = lt.sum(b), a.at[i].set(b[i + 1])
    return new_a, b.at[i].set(new_a[i + 2] + a[i] + total)


def lagging(i, a, b):
    return a.at[i].set(b[i]), b.at[i].set(lt.sum(a * a.at[i].set(b[i])))


def looped(step):
    return lambda a, b: lt.fori_loop(0, 20, lambda i, state: step(i, *state), (a, b))


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(("step", "copies"), [(exchange, 0), (lagging, 1)])
def test_only_a_needed_copy_stays_and_is_reported(step, copies, target):
    a, b = np.round(uniform((2, 100)) * 2) / 1024
    run = lt.jit(looped(step), backend=target)
    np.testing.assert_allclose(run(a, b), lt.jit(looped(step), backend="numpy")(a, b), rtol=1e-12)
    reported = [line for line in str(run.explain(a, b)).split("\n") if "copies a whole" in line]
    assert len(reported) == copies
    assert all("test_ownership.py:" in x and "its old value is needed too" in x for x in reported)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_one_thread_runs_a_scalar_nest_between_kernels(threads, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", threads)

    def sweeps(loop, table, n):
        def cell(i, j, state):
            t, total = state[0].copy(), state[1]
            t[i, j] = t[i - 1, j] + t[i, j - 1] % 7
            return t, total + t[i, j]

        def sweep(_, state):
            t, total = loop(1, n, lambda i, s: loop(1, n, lambda j, s: cell(i, j, s), s), state)
            return (t + total) % 11, total

        return loop(0, 3, sweep, (table, np.int64(0)))

    def plain(low, high, step, state):
        for i in range(low, high):
            state = step(i, state)
        return state

    table = np.arange(400).reshape(20, 20)
    run = lt.jit(lambda *given: sweeps(lt.fori_loop, *given), backend="cpu")
    assert_same(run(table, 20), sweeps(plain, table, 20))
    nest = run.explain(table, 20).source.partition("goto wait")[2].rpartition("done")[0]
    assert nest.rpartition("goto wait")[2].count("lt_barrier") == 0 and bool(nest) == (
        threads == "3"
    )
    with pytest.raises(IndexError, match=r"test_ownership.py:\d+"):
        run(table, 21)
