"""Loops and branches, beside Python's own."""

from typing import NamedTuple

import numpy as np
import pytest

import lazytensor as lt
from tests.fuzz.eager import Eager
from tests.helpers import assert_close, assert_same, compiled, integers, uniform


def assert_like_python(backend, program, *calls):
    f = lt.jit(lambda *arguments: program(lt, *arguments), backend=backend)
    for arguments in calls:
        assert_same(f(*arguments), program(Eager(), *arguments))


def test_a_while_loop_stops_on_its_own_test(backend):
    def collatz(xp, n):
        def step(state):
            return xp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

        return xp.while_loop(lambda state: state[0] != 1, step, (n, 0))

    assert_like_python(backend, collatz, *[(np.int64(n),) for n in (1, 2, 27)])


def test_a_solver_converges_to_the_optimum(backend):
    @lt.jit(backend=backend)
    def lasso(A, b, weight, step):
        def iterate(state):
            x, _, k = state
            v = x - step * (A.T @ (A @ x - b))
            new = lt.sign(v) * lt.maximum(abs(v) - step * weight, 0)
            return new, lt.max(abs(new - x)), k + 1

        start = lt.zeros(A.shape[1], A.dtype), np.inf, 0
        return lt.while_loop(lambda s: (s[1] > 1e-14) & (s[2] < 5000), iterate, start)[0]

    # With orthonormal columns, the solution is a soft threshold.
    A, b = np.linalg.qr(uniform((30, 8)))[0], uniform(30, seed=1)
    assert_close(lasso(A, b, 0.3, 0.5), np.sign(A.T @ b) * np.maximum(abs(A.T @ b) - 0.3, 0))


def test_fori_loop_takes_run_time_bounds_and_may_make_no_trip(backend):
    def program(xp, a, lower, upper):
        return xp.fori_loop(lower, upper, lambda i, c: (c[0] * 2 + i,), (a,))

    bounds = (0, 4), (-2, 1), (3, 3), (5, 2)
    assert_like_python(backend, program, *[(integers(5), *each) for each in bounds])


def test_carries_update_simultaneously(backend):
    def program(xp, a, b, n):
        def body(_, c):
            return c[1], c[0] + c[1], c[0].T, c[0].T, c[4], xp.roll(c[5], 1, 0)

        return xp.fori_loop(0, n, body, (a, b, a, a, b, a))

    a, b = integers((3, 3)), integers((3, 3), seed=1)
    assert_like_python(backend, program, *[(a, b, n) for n in range(4)])


def test_loops_and_branches_nest_and_capture_outer_values(backend):
    def program(xp, a, n):
        def outer(i, c):
            def inner(j, d):
                return xp.cond((i + j) % 2 == 0, lambda x: (x + a * i,), lambda x: (x - c[0],), *d)

            return xp.fori_loop(0, i, inner, c)

        return xp.fori_loop(0, n, outer, (a,))

    assert_like_python(backend, program, (integers(7), 5), (integers(7), 1))


def test_scan_collects_outputs_in_either_direction(backend):
    def program(a):
        def step(total, x):
            total = total + x["row"] * x["weight"]
            return total, (total, x["row"].max())

        xs = {"row": a, "weight": a[:, 0]}
        counted = lt.scan(lambda k, _: (k + 2, k), 0, length=3)
        empty = lt.scan(lambda c, x: (c + x, c), a[0], a[:0])
        return lt.scan(step, 0.0, xs), lt.scan(step, 0.0, xs, reverse=True), counted, empty

    a = integers((5, 3))
    terms = a * a[:, :1]
    forward = terms.sum(0), (terms.cumsum(0), a.max(1))
    backward = terms.sum(0), (terms[::-1].cumsum(0)[::-1], a.max(1))
    expected = forward, backward, (6, np.array([0, 2, 4])), (a[0], a[:0])
    assert_same(lt.jit(program, backend=backend)(a), expected)


def test_a_carry_is_any_nest(backend):
    class State(NamedTuple):
        x: object
        extra: dict

    def body(_, state):
        extra = state.extra
        return State(state.x + 1, {"odd": ~extra["odd"], "none": None, "name": extra["name"]})

    start = State(np.zeros(2), {"name": "run", "none": None, "odd": False})
    final = lt.jit(lambda: lt.fori_loop(0, 3, body, start), backend=backend)()
    assert_same([final.x, final.extra.pop("odd")], [np.full(2, 3.0), True])
    assert final.extra == {"name": "run", "none": None}


def test_a_weak_initial_carry_takes_the_type_that_the_body_returns(backend):
    def program(xp, a, n):
        def body(_, carry):
            x, total, _root, count, half = carry
            return x * xp.sqrt(total), a.sum(), xp.sqrt(total), count + 1, half + 0.5

        return xp.fori_loop(0, n, body, (a, 4.0, 0, 0, 0))

    a = np.float32([4, 5])
    f = lt.jit(lambda a, n: program(lt, a, n), backend=backend)
    assert_same(f(a, 2), (a * 6, np.float32(9), np.float32(3), 2, 1.0))
    assert_same(f(a, 0), (a, np.float32(4), np.float32(0), 0, 0.0))


def test_cond_gives_a_number_the_other_branch_s_type(backend):
    f = lt.jit(lambda a, p: lt.cond(p, lambda: a.sum(), lambda: 0), backend=backend)
    assert_same([f(np.float32([1, 2]), p) for p in (0.5, 0.0)], [np.float32(3), np.float32(0)])


def test_code_that_does_not_run_cannot_fail(backend):
    def program(xp, a, i, n):
        branched = xp.cond(i < 3, lambda: a[i], lambda: a[0] * 0)
        return branched, xp.fori_loop(0, n, lambda _, c: (c[0] + a[i],), (a,))

    assert_like_python(backend, program, (integers(3), 1, 2), (integers(3), 99, 0))


def test_a_failed_check_ends_a_loop_that_would_not_end(backend):
    def search(a):
        return lt.while_loop(lambda i: a[i] >= 0, lambda i: i + 1, 0)

    f = lt.jit(search, backend=backend)
    with pytest.raises(IndexError, match="out of bounds"):
        f(np.ones(4))
    assert f(np.array([1.0, 1, -1, 1])) == 2


def test_max_steps_raises_only_when_exceeded(backend):
    def count(n, limit):
        return lt.while_loop(lambda k: k < n, lambda k: k + 1, 0, max_steps=limit)

    f = lt.jit(count, backend=backend)
    assert f(5, 5) == 5
    with pytest.raises(RuntimeError, match=r"(?s)max_steps.*test_control\.py:\d+"):
        f(6, 5)


def test_a_body_runs_in_python_once_however_many_trips_it_makes():
    calls = []

    def body(i, x):
        calls.append(i)
        return x + 1

    assert compiled("numpy", lambda xp, x: xp.fori_loop(0, 50, body, x), np.zeros(())) == 50
    assert len(calls) == 1


def test_a_run_repeats_bit_for_bit(backend):
    def power_iteration(A, x):
        return lt.fori_loop(0, 3, lambda _, x: A.T @ lt.tanh(A @ x) / lt.linalg.norm(A + x), x)

    f, arguments = lt.jit(power_iteration, backend=backend), (uniform((700, 150)), uniform(150))
    assert len({f(*arguments).tobytes() for _ in range(4)}) == 1
