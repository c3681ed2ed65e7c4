"""The driver, on iterations whose every value NumPy can repeat."""

import os
import signal
import threading

import numpy as np
import pytest

import lazytensor as lt
from lazytensor.solvers import ConvergenceWarning, iterate
from tests.conftest import compiled_only_in_full
from tests.helpers import assert_close, assert_same

TARGET = np.arange(1, 6, dtype=np.float32)
ZEROS = np.zeros(5, np.float32)


def relax(carry, target, rate):
    x, damping = carry
    x += rate * damping * (target - x)
    return x, damping * 0.999


def change(old, new, *_):
    return lt.max(abs(new[0] - old[0]))


def distance(carry, target, _):
    return lt.max(abs(carry[0] - target))


def first(carry):
    return carry[0]


def solve(target=TARGET, rate=0.25, **options):
    functions = {"residual": change, "cost": distance, "solution": first}
    return iterate(relax, (ZEROS, 1.0), args=(target, rate), **functions, **options)


def by_hand(count, rate=0.25):
    carry, iterates = (ZEROS, 1.0), [ZEROS]
    for _ in range(count):
        carry = relax((carry[0].copy(), carry[1]), TARGET, rate)
        iterates.append(carry[0])
    return np.array(iterates)


def test_it_stops_at_the_first_small_residual_with_the_whole_history(backend):
    result = solve(tol=1e-3, backend=backend)
    iterates = by_hand(result.iterations)
    changes = abs(np.diff(iterates, axis=0)).max(axis=1)
    assert changes[-1] <= 1e-3 < changes[-2]
    assert (result.status, str(result.status), int(result.status)) == ("converged", "converged", 0)
    assert isinstance(result.x, np.ndarray)
    assert_same(result.x, iterates[-1])
    assert_same(result.history["residual"], changes)
    assert_same(result.history["cost"], abs(iterates[1:] - TARGET).max(axis=1))


def test_slices_and_resuming_change_no_bit_and_nothing_is_traced_again(backend):
    whole = solve(tol=0, max_iter=20, backend=backend)
    before = lt.cache_info()
    part = solve(tol=0, max_iter=7, callback=lambda _: None, every=3, backend=backend)
    rest = solve(tol=0, max_iter=13, state=part.state, backend=backend)
    solve(2 * TARGET, 0.5, tol=1e-2, max_iter=99, backend=backend)
    assert lt.cache_info() == before
    assert (part.status, part.iterations, rest.iterations) == ("max_iter", 7, 20)
    assert_same([rest.x, *rest.history.values()], [whole.x, *whole.history.values()])


def test_callbacks_get_copies_and_metrics_join_the_history(backend):
    seen = []

    def watch(result):
        seen.append((result.iterations, result.x.copy()))
        result.x[:] = result.state.carry[0][:] = np.nan
        return result.iterations == 12

    result = solve(tol=0, callback=watch, metrics={"top": np.max}, every=4, backend=backend)
    expected = by_hand(12)[4::4]
    assert result.status == "interrupted"
    assert [k for k, _ in seen] == list(result.history["measured_at"]) == [4, 8, 12]
    assert_same([[x for _, x in seen], result.x], [expected, expected[-1]])
    assert_same(result.history["top"], expected.max(axis=1))


def test_a_history_may_be_longer_than_a_slice():
    result = iterate(lambda k: k + 1, 0, cost=lambda k: {"twice": 2 * k}, max_iter=10_000)
    assert (result.x, result.status) == (10_000, "max_iter")
    assert_same(result.history["twice"], 2.0 * np.arange(1, 10_001))


def test_without_a_residual_tol_bounds_the_relative_change():
    result = iterate(lambda x: (x + 2e-12 / x) / 2, np.ones(1), tol=1e-9, backend="numpy")
    assert_close(result.x, np.sqrt([2e-12]))


def test_ctrl_c_returns_the_latest_iterate():
    def interrupt_soon(result):
        if result.iterations == 1:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    def count(k):
        return k + 1

    part = iterate(count, 0, cost=lambda k: k, max_iter=10**12, callback=interrupt_soon)
    assert part.status == "interrupted"
    assert part.x == part.iterations == len(part.history["cost"]) > 0
    assert iterate(count, 0, max_iter=5, state=part.state, backend="numpy").x == part.x + 5


def test_the_limit_and_divergence_warn_at_the_callers_line(backend):
    with pytest.warns(ConvergenceWarning, match="max_iter after 3 iterations") as caught:
        assert solve(max_iter=3, backend=backend).status == "max_iter"
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="residual grew"):
        assert solve(rate=5.0, backend=backend).status == "diverged"
    with pytest.warns(ConvergenceWarning, match="iteration 1: a value is NaN"):
        assert solve(TARGET * np.nan, backend=backend).status == "diverged"


@compiled_only_in_full
def test_the_last_finite_carry_can_be_kept(backend):
    with pytest.warns(ConvergenceWarning, match="iteration 3"):
        result = iterate(lt.log, np.array([2.0, 9.0]), keep_finite=True, backend=backend)
    assert_close(result.x, np.log(np.log([2.0, 9.0])))
    with pytest.warns(ConvergenceWarning, match="NaN"):
        assert iterate(lt.log, np.array([2.0]), max_iter=5, backend="numpy").status == "diverged"


@compiled_only_in_full
def test_it_runs_under_jit_vmap_and_grad(backend):
    def program(rates, max_iter):
        each = lt.vmap(lambda rate: solve(rate=rate, tol=1e-3, max_iter=40))(rates)
        return each, lt.grad(lambda t: solve(t, tol=0, max_iter=max_iter).x.sum())(TARGET)

    rates = np.array([0.5, 0.01, 9], np.float32)
    each, gradient = lt.jit(program, backend=backend)(rates, 6)
    assert str(each.status) == "['converged' 'max_iter' 'diverged']"
    assert list(each.status != "max_iter") == [True, False, True]
    assert_close(each.x[0], by_hand(each.iterations[0], 0.5)[-1])
    assert list(np.isfinite(each.history["cost"]).sum(axis=1)) == list(each.iterations)
    assert_close(gradient, by_hand(6)[-1] / TARGET)


def test_device_arrays_stay_on_the_device():
    result = solve(lt.to_device(TARGET, "cuda-sim"), tol=0, max_iter=4, backend="cuda-sim")
    assert not isinstance(result.x, np.ndarray)
    assert_same(lt.to_host(result.x), by_hand(4)[-1])


def test_progress_and_plot(capsys):
    pytest.importorskip("matplotlib").use("Agg")
    result = solve(tol=0, max_iter=9, progress=True, metrics={"top": np.max}, every=3)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "9/9" in last and last.rstrip().endswith("max_iter")
    lines = {panel.get_title(): panel.lines[0] for panel in result.plot().axes}
    assert list(lines["top"].get_xdata()) == [3, 6, 9]
    assert_same(lines["cost"].get_ydata(), result.history["cost"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": -1}, "tol must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be an integer"),
        ({"every": 0}, "every must be at least 1"),
        ({"state": ZEROS}, "earlier result"),
        ({"callback": 3}, "callback must be"),
        ({"metrics": {"cost": np.max}}, "cannot be named 'cost'"),
        ({"target": lt.asarray(TARGET), "progress": True}, "On tensors"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solve(**options, backend="numpy")
