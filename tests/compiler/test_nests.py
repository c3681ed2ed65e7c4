"""Independent iterations run together, dependent ones in order, and work follows lengths."""

import os
import re
import signal
import threading

import numpy as np
import pytest

import lazytensor as lt
from tests.capture import nest_fuzzer
from tests.fuzz import sanitizers
from tests.helpers import assert_close, assert_same, uniform


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "2")


def checked_plan(function, *arguments, backend="cpu"):
    """Having compared its result and its writes with Python's."""
    compiled = lt.compile(function, backend=backend, strict=True)
    ours, theirs = ([np.copy(x) if np.ndim(x) else x for x in arguments] for _ in range(2))
    assert_close((compiled(*ours), ours), (function(*theirs), theirs))
    return compiled.explain(*arguments)


def smooth(u):
    out = u.copy()
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    return out


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_stencil_in_scalar_loops_becomes_one_kernel(target):
    plan = checked_plan(smooth, uniform((40, 50)), backend=target)
    assert plan.kernels_per_iteration == 1 and "loop" not in str(plan).partition("It runs")[0]


def test_a_recurrence_runs_across_its_independent_outer_loop():
    def filtered(x):
        for row in range(len(x)):
            level = 0.0
            for t in range(x.shape[1]):
                level += (x[row, t] - level) / (2 + level * level)
                x[row, t] = level
        return x

    assert re.search(
        r"(?s)loop for 100 iterations.* 64: ", str(checked_plan(filtered, uniform((64, 100))))
    )


def triangle(a, x):
    y = np.zeros(len(a))
    for i in range(len(a)):
        y[i] = np.exp(a[i, :i]) @ x[:i]
    return y


def test_rows_of_different_lengths_are_dealt_to_threads_and_stop_at_their_length():
    plan = str(checked_plan(triangle, uniform((400, 400)), uniform(400)))
    assert (
        "dealt to 2 threads" in plan
        and "(up to 400): " in plan
        and " 400: " not in plan.partition("dealt")[2]
    )


def test_explain_names_the_dependence_that_keeps_a_loop_in_order():
    def running(x):
        for k in range(1, len(x)):
            last = x[k - 1]
            x[k] += last
        return x

    line = running.__code__.co_firstlineno + 3
    wanted = rf"in order, as one may read at \S+ what another writes at test_nests.py:{line}"
    assert re.search(wanted, str(checked_plan(running, uniform(100))))


def test_a_sum_in_a_loop_is_rounded_as_python_rounds_it():
    def total(x):
        s = 0.0
        for k in range(len(x)):
            s += x[k] / 3 / 7 / 11 / 13 / 17 / 19
        return s

    x = uniform(5000) * 10.0 ** np.random.default_rng(0).integers(-12, 12, 5000)
    assert re.search(r"5000: 6 divide", str(checked_plan(total, x)))
    assert lt.compile(total, backend="cpu")(x) == total(x)


def test_the_interior_of_clipped_windows_has_no_gather():
    def blurred(x, radius):
        out = np.zeros(len(x))
        for i in range(len(x)):
            for k in range(max(i - radius, 0), min(i + radius + 1, len(x))):
                out[i] += x[k]
        return out

    for radius in 0, 3, 99, 1000:
        plan = str(checked_plan(blurred, uniform(300), radius))
        assert re.search(r"\d+\)?: add", plan) and "gather" not in plan


def test_an_element_that_an_inner_loop_updates_is_stored_once():
    def longest(table):
        for i in range(1, len(table)):
            for k in range(i):
                table[i] = max(table[i], table[k] + k % 3)
        return table

    assert re.search(r"\(up to \d+\): .*max", str(checked_plan(longest, np.arange(200) % 17)))


def test_a_matrix_that_is_read_down_its_columns_is_transposed_once():
    def outer_sums(c, a):
        for i in range(len(c)):
            for k in range(a.shape[1]):
                c[i, : i + 1] += a[i, k] * a[: i + 1, k]
        return c

    assert "50x70: copy" in str(checked_plan(outer_sums, uniform((70, 70)), uniform((70, 50))))


def test_an_index_from_data_may_turn_out_to_count_from_the_end():
    def picked(x, where):
        total = 0.0
        for k in where:
            total += x[k]
        return total

    x, compiled = uniform(9), lt.compile(picked, backend="cpu", strict=True)
    for where in np.arange(9), np.arange(-9, 0):
        assert compiled(x, where) == picked(x, where)
    with pytest.raises(IndexError):
        compiled(x, np.arange(-10, -1))


@pytest.mark.parametrize("length", [2, 3, 7, 16, 27])
def test_short_rows_are_sorted_without_a_library(length):
    x = np.round(uniform((50, length)) * 9)
    x[::3, 0], x[::4, -1] = np.nan, -np.inf
    compiled = lt.jit(lt.sort, backend="cpu")
    assert_same(compiled(x), np.sort(x), zero_signs=False)  # whose order NumPy leaves open
    assert "library" not in str(compiled.explain(x))


def test_ctrl_c_reaches_an_iteration_on_another_thread():
    def spin(x):
        for i in range(len(x)):
            while x[i, : i + 1].sum() > 0:
                x[i, 0] += 1

    compiled, x = lt.compile(spin, backend="cpu", strict=True), np.zeros((300, 300))
    compiled(x)
    assert "dealt" in str(compiled.explain(x))
    x[-1] = 1
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert x.sum() == 300


def test_run_time_lengths_differentiate_and_batch(backend):
    def cost(x, n):
        return np.sum(np.cumsum(x[1:n]) ** 2) + np.sort(x[x > 0])[0] + x[:n][::-1] @ x[-n:]

    xs, ns, h = uniform((3, 7)) - 0.3, np.array([2, 7, 4]), 1e-6 * np.eye(7)
    xs[:, 0] = 1
    slopes = [
        [(cost(x + d, n) - cost(x - d, n)) / 2e-6 for d in h] for x, n in zip(xs, ns, strict=True)
    ]
    values, gradients = lt.jit(lt.vmap(lt.value_and_grad(cost)), backend=backend)(xs, ns)
    assert_close(values, np.array(list(map(cost, xs, ns))))
    assert np.allclose(gradients, slopes, atol=1e-6)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(k, marks=pytest.mark.full) for k in range(8, 60))]
)
def test_a_random_nest_agrees(seed):
    way = ("cpu", "cpu", "cpu", "numpy", "cpu", "cuda-sim", "thread", "address")[seed % 8]
    if way in sanitizers.SANITIZERS and not sanitizers.is_usable(way):
        pytest.skip(f"the {way} sanitizer does not work here")
    nest_fuzzer.check(seed, way)


def test_two_versions_of_an_array_stay_apart_in_a_branch():
    def mixed(a, c, b):
        for i in range(len(a)):
            t = a.copy()
            if c[i] > 0.5:
                a[i] = 2.0
            else:
                t[i] = np.exp(c[i])
            b[i] = t[i] + 10 * a[i]

    checked_plan(mixed, *np.random.default_rng(0).random((3, 256)))


def test_a_running_maximum_may_be_complex():
    def largest(z):
        best = z[0]
        for i in range(len(z)):
            best = np.maximum(best, z[i])
        return best

    checked_plan(largest, uniform(256) + 1j)


def steps_then_lookup(x, table, out):
    for i in range(len(x)):
        v, k = x[i], 0
        while v < 100.0:
            v, k = v * 1.01 + np.sin(v) * 1e-3, k + 1
        out[i] = table[k]


def overrunning_sums(x, starts, out):
    for i in range(len(out)):
        total, at = 0.0, starts[i]
        for _ in range(10**13 + starts[0]):
            total, at = total + x[at], at + 1
        out[i] = total


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (steps_then_lookup, np.r_[1.0, 90, 0, np.full(253, 90)], np.zeros(50)),
        (overrunning_sums, np.ones(256), np.arange(256)),
    ],
)
def test_an_error_does_not_wait_for_work_that_python_would_never_reach(function, first, second):
    with pytest.raises(IndexError):
        lt.compile(function, backend="cpu", strict=True)(first, second, np.zeros(256))


def test_a_long_loop_is_not_run_ahead_of_one_that_is_never_entered():
    def filled(a, n, x):
        for i in range(n[0]):
            s = x[0]
            for _ in range(10**12):
                s = np.sin(s) + 1.0
            a[i] = s

    checked_plan(filled, np.zeros(5), np.array([0]), np.ones(1))


def test_costly_positions_of_a_scatter_are_computed_on_all_threads():
    plan = str(checked_plan(lambda x: np.histogram(x, 50, (0, 1))[0], uniform(200_000)))
    (scatter,) = (line for line in plan.splitlines() if "scatter" in line and "200000" in line)
    assert "gather" not in scatter and "on 2 threads" in plan


@pytest.mark.parametrize("width, owners", [(3, 1), (24, 2), (100, 4)])
def test_threads_own_the_rows_of_a_scatter_and_keep_its_order(width, owners, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_NUM_THREADS", "5")
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")

    def added(table, places, rows):
        np.add.at(table, places, rows)

    places = np.random.default_rng(0).integers(-7, 7, 500).astype("int8")
    rows, expected, table = uniform((500, width)).astype("f"), *np.zeros((2, 7, width), "f")
    compiled = lt.compile(added, backend="cpu", strict=True)
    compiled(table, places, rows)
    added(expected, places, rows)
    assert_same(table, expected)
    assert f"{owners}x500x{width}:" in str(compiled.explain(table, places, rows))


@pytest.mark.parametrize("length", [7, 9, 15])
def test_short_rows_fold_in_pieces(length):
    def folds(rows, w):
        return rows @ w, np.diff(rows, prepend=0).max(1), (rows > 0.9).any(1)

    checked_plan(folds, uniform((300, length)), uniform(length))
