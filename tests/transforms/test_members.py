"""A mapped loop gives each member a lane, a thread or a block, and the same results as masking."""

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cuda import sim
from tests.helpers import assert_close, assert_same, run_python, uniform

STRATEGIES = {"": "in one lane or thread", "lanes": "on one thread or block", "members": None}


@pytest.fixture(params=["cpu", "cuda-sim"])
def target(request):
    return request.param


def newton(c, table):
    """Solves x + sin(x) / 2 = c, and notes each iterate."""

    def step(state):
        x, k, trail = state
        x = x - (x + lt.sin(x) / 2 - c) / (1 + lt.cos(x) / 2)
        trail = lt.cond(k % 2 == 0, lambda: trail.at[k].set(x * table[k]), lambda: trail)
        return x, k + 1, trail

    def is_far(state):
        return lt.max(abs(state[0] + lt.sin(state[0]) / 2 - c)) > 1e-9 * lt.max(abs(c))

    return lt.while_loop(is_far, step, (c * 0, 0, lt.full((40, len(c)), np.nan)))


def newton_in_numpy(c, table):
    x, k, trail = c * 0, 0, np.full((40, len(c)), np.nan)
    while np.max(abs(x + np.sin(x) / 2 - c)) > 1e-9 * np.max(abs(c)):
        x = x - (x + np.sin(x) / 2 - c) / (1 + np.cos(x) / 2)
        if k % 2 == 0:
            trail[k] = x * table[k]
        k += 1
    return x, k, trail


@pytest.mark.parametrize("stress", ["1", pytest.param("0", marks=pytest.mark.full)])
@pytest.mark.parametrize("disabled", STRATEGIES)
def test_each_strategy_matches_a_python_loop(disabled, stress, target, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_DISABLE", disabled)
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)
    count = 5 if (disabled, target) == ("lanes", "cuda-sim") else 300
    c, table = uniform((count, 2)) * np.logspace(-6, 1, count)[:, None], uniform(40)
    c[3] = 3e13  # beyond the quick reduction of angles
    solve = lt.jit(lt.vmap(newton, (0, None)), backend=target)
    x, steps, trails = solve(c, table)
    expected = [
        np.array(each) for each in zip(*(newton_in_numpy(row, table) for row in c), strict=True)
    ]
    scale = abs(c).max(axis=1, keepdims=True)
    assert_same(steps, expected[1])
    assert_close(
        (x / scale, trails / scale[:, None]), (expected[0] / scale, expected[2] / scale[:, None])
    )
    plan = str(solve.explain(c, table))
    assert STRATEGIES[disabled] in plan if STRATEGIES[disabled] else "members, each" not in plan
    with pytest.raises(IndexError, match=r"test_members.py:\d+"):
        solve(c, table[:2])


def test_a_member_s_bits_do_not_depend_on_its_place_or_its_neighbours(target):
    c, table = uniform((70, 2)) * 9, uniform(40)
    solve = lt.jit(lt.vmap(newton, (0, None)), backend=target)
    order = np.random.default_rng(0).permutation(70)
    mixed = np.where(order[:, None] % 3, c[order], np.nan)
    kept = order % 3 > 0
    assert_same([x[kept] for x in solve(mixed, table)], [x[order[kept]] for x in solve(c, table)])


def test_small_lasso_problems_each_get_a_thread(target):
    def lasso(a, b):
        def step(state):
            v = state[0] - 0.02 * (a.T @ (a @ state[0] - b))
            new = lt.sign(v) * lt.maximum(abs(v) - 0.04, 0)
            return new, lt.max(abs(new - state[0]))

        return lt.while_loop(lambda state: state[1] > 1e-2, step, (lt.zeros(50), np.inf))[0]

    a, b = uniform((3, 40, 50)), uniform((3, 40), seed=1) * 3
    solve = lt.jit(lt.vmap(lasso), backend=target)
    assert STRATEGIES["lanes"] in str(solve.explain(a, b))
    assert_close(solve(a, b), np.array(list(map(lt.jit(lasso, backend="numpy"), a, b))))


def test_small_systems_are_solved_inside_a_member_with_pivoting(target):
    def solve_twice(a, b):
        return lt.fori_loop(0, 2, lambda k, x: lt.linalg.solve(a + k * lt.eye(3), x), b)

    a, b = uniform((9, 3, 3)) * (1 - np.eye(3)), uniform((9, 3), seed=1)
    solve = lt.jit(lt.vmap(solve_twice), backend=target)
    expected = np.linalg.solve(a + np.eye(3), np.linalg.solve(a, b[..., None]))[..., 0]
    assert_close(solve(a, b), expected)
    assert "library" not in str(solve.explain(a, b))
    a[4] = 0
    with pytest.raises(np.linalg.LinAlgError):
        solve(a, b)


def test_checkpoints_take_memory_for_the_members_under_way_alone():
    def final(x, steps):
        return lt.fori_loop(0, steps, lambda _, y: lt.sin(y), x)

    x = np.zeros(10**6)
    gradient = lt.jit(lt.grad(lambda x, n: lt.vmap(final)(x, n).sum()), backend="cpu")
    assert gradient.explain(x, x.astype(int)).peak_bytes < 10 * x.nbytes


def test_an_ensemble_is_one_launch():
    solve = lt.jit(lt.vmap(newton, (0, None)), backend="cuda-sim")
    arguments = lt.to_device((uniform((300, 2)), uniform(40)), "cuda-sim")
    solve(*arguments)
    counters = sim.open_device().counters
    counters.reset()
    solve(*arguments)
    assert (counters.launches, counters.graph_launches) == (1, 0)


@pytest.mark.parametrize("disabled", ["", "lanes"])
def test_ctrl_c_stops_a_member_that_never_ends(disabled):
    source = """
        import os, signal, threading
        import numpy as np, lazytensor as lt

        def climb(x):
            inner = lambda _, x: lt.while_loop(lambda y: y != 0, lambda y: y + 1, x)
            return lt.fori_loop(0, 2, inner, x)

        run = lt.jit(lt.vmap(climb), backend="cpu")
        start = -np.arange(100.0)
        run(start)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            run(np.where(start == -70, 0.5, start))
        except KeyboardInterrupt:
            print(run(start).any())
    """
    assert run_python(source, LAZYTENSOR_DISABLE=disabled) == "False"


def test_a_large_write_inside_a_member(target):
    def fill(row):
        return lt.fori_loop(0, 2, lambda k, table: table.at[:400].set(row + k), lt.zeros((500, 3)))

    rows = uniform((2, 3))
    expected = np.where(np.arange(500)[:, None] < 400, rows[:, None] + 1, 0)
    assert_same(lt.jit(lt.vmap(fill), backend=target)(rows), expected)
