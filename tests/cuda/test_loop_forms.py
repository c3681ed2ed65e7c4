"""The forms of loop give NumPy's answers, and one another's bits."""

import functools
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest

import lazytensor as lt
from benchmarks import workloads
from benchmarks.problems import REFERENCE, check_agreement, load
from codegen.options import LOOP_FORMS
from lazytensor._cli.known_answers import EAGER
from tests.helpers import assert_same, compiled, integers


def _scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


NUMPY = SimpleNamespace(**vars(EAGER), scan=_scan)
PROGRAMS = []


def program(function):
    """Takes a vector, a matrix and a run-time count, and keeps to whole numbers."""
    PROGRAMS.append(function)
    return function


def mix(xp, x):
    """Needs other blocks' elements, and the sum of all."""
    return (x[::-1] * 3 + xp.sum(x)) % 101


@program
def stopping_test(xp, x, a, n):
    def body(state):
        x, total, count = state
        return mix(xp, x), total + xp.max(x), count + 1

    return xp.while_loop(lambda s: s[1] < 90 * n, body, (x, np.float64(0), 0))


@program
def nested_loops(xp, x, a, n):
    def outer(i, x):
        x = xp.fori_loop(0, i % 3, lambda j, y: mix(xp, y) + j, x)
        return xp.while_loop(lambda y: xp.sum(y) % 4 != 0, lambda y: y + 1, x)

    return xp.fori_loop(0, n, outer, x)


@program
def branches(xp, x, a, n):
    def odd(x):
        return xp.cond(x[3] > 50, lambda y: y + 1, lambda y: xp.roll(y, 5), x)

    def body(i, x):
        return xp.cond(xp.sum(x) % 2 == 0, functools.partial(mix, xp), odd, x)

    return xp.fori_loop(0, n, body, x)


@program
def loops_in_branches(xp, x, a, n):
    def repeat(count):
        return lambda x: xp.fori_loop(0, count, lambda _, y: mix(xp, y), x)

    return xp.fori_loop(0, n, lambda i, x: xp.cond(i % 3 == 0, repeat(2), repeat(i % 2), x), x)


@program
def rotating_carries(xp, x, a, n):
    def body(i, state):
        p, q, r, s, t = state
        return q, r, (xp.roll(p, 1) + r + s) % 101, t, s

    return xp.fori_loop(0, n, body, (x, x + 1, x * 2, x[0], x[1]))


@program
def scan_and_history(xp, x, a, n):
    def record(i, state):
        x, history = state
        history[i] = xp.sum(x) + history[i - 1]
        return mix(xp, x), history

    x, history = xp.fori_loop(0, n, record, (x, xp.zeros(70)))
    return history, xp.scan(lambda y, row: (mix(xp, y) + row[0], row + y[7]), x, a)


@program
def scalars_alone(xp, x, a, n):
    return xp.fori_loop(0, n, lambda i, s: (s[1], (s[0] + s[1] + i) % 101), (x[0], x[1]))


@program
def products_in_a_loop(xp, x, a, n):
    return xp.fori_loop(0, n, lambda i, b: (a @ b + i) % 7, a)


@program
def products_as_carries(xp, x, a, n):
    """A product that was queued for an iteration that never runs must spoil none of these."""

    def body(state):
        b, _, _, count = state
        return (b.T + b + count) % 7, a @ b, (b @ a) % 5, count + 1

    return xp.while_loop(lambda s: s[3] < n, body, (a, a, a, 0))


@program
def products_that_rotate(xp, x, a, n):
    shift = xp.roll(xp.eye(len(a)), 1, axis=0)
    return xp.fori_loop(0, n, lambda i, s: (shift @ s[1], s[0]), (a, a + 1))


@program
def products_around_a_loop(xp, x, a, n):
    b = xp.fori_loop(0, n, lambda i, b: (b.T + i) % 7, a @ a)
    return xp.cond(n > 1, lambda b: b @ a, lambda b: b + 1, b)


@program
def sorts_in_a_nest(xp, x, a, n):
    def outer(i, x):
        x = xp.cond(
            i % 2 == 0, lambda y: xp.sort(mix(xp, y)), lambda y: y[xp.argsort(-y, stable=True)], x
        )
        return xp.fori_loop(0, 2, lambda j, y: xp.roll(xp.sort(y + j), 3), x)

    return xp.fori_loop(0, n % 5, outer, x)


def in_each_form(monkeypatch, function, backend):
    for form in LOOP_FORMS:
        monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", form)
        yield lt.jit(lambda *arguments: function(*arguments), backend=backend)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("stress", ["1", pytest.param("0", marks=pytest.mark.full)])
@pytest.mark.parametrize("function", PROGRAMS)
def test_control_flow_matches_numpy(function, stress, form, gpu, simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)
    x, a = integers(1101), integers((9, 9) if stress == "1" else (104, 104))
    run = lt.jit(lambda x, a, n: function(lt, x, a, n), backend=gpu)
    # No trips, one, and the counts on either side of a whole captured graph.
    for reverse, count in (False, 0), (True, 1), (False, 31), (True, 32), (False, 33):
        monkeypatch.setattr(simulator, "reverse", reverse)
        assert_same(run(x, a, count), function(NUMPY, x, a, count))


def test_the_product_programs_call_the_library(simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")
    for function in (each for each in PROGRAMS if each.__name__.startswith("products")):
        run = lt.jit(lambda *arguments, f=function: f(lt, *arguments), backend="cuda-sim")
        assert "library product" in str(run.explain(integers(9), integers((9, 9)), 2))


@pytest.mark.parametrize("stress", ["0", "1"])
def test_a_failed_check_ends_the_loop_and_spoils_no_later_call(stress, form, gpu, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)

    def gather(xp, x, a, n):
        return xp.fori_loop(0, n, lambda i, x: mix(xp, x) + a[i], x)

    x, a = integers(1101), integers(40)
    run = lt.jit(lambda x, a, n: gather(lt, x, a, n), backend=gpu)
    with pytest.raises(IndexError):
        run(x, a, 10**12)
    assert_same(run(x, a, 40), gather(NUMPY, x, a, 40))


def test_max_steps_ends_an_endless_loop(form, gpu):
    def endless(xp, x):
        return xp.while_loop(lambda x: x[0] > 0, lambda x: x[::-1] + 1, x, max_steps=40)

    with pytest.raises(RuntimeError, match="max_steps"):
        compiled(gpu, endless, integers(9))


@pytest.mark.parametrize("stress", ["0", "1"])
def test_the_forms_give_the_same_bits_and_stop_together(stress, gpu, simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)

    def solve(xp, state):
        def body(carry):
            return workloads.cg_step(xp, carry[0], ()), carry[1] + 1

        return xp.while_loop(lambda carry: carry[0][3] > 1e-2, body, (state, 0))

    state, _ = workloads.make_poisson(35)
    results = []
    for run in in_each_form(monkeypatch, functools.partial(solve, lt), gpu):
        for reverse in False, True:
            monkeypatch.setattr(simulator, "reverse", reverse)
            results.append(run(state))
    for result in results[1:]:
        assert_same(result, results[0])
    expected, iterations = solve(NUMPY, state)
    assert results[0][1] == iterations > 32
    check_agreement(results[0][0], expected)


@pytest.mark.full
@pytest.mark.parametrize("stress", ["0", "1"])
@pytest.mark.parametrize("name", REFERENCE)
def test_the_forms_agree_on_every_workload(name, stress, gpu, simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)
    problem, results = load(name, "odd"), []
    for run in in_each_form(monkeypatch, problem.jit(gpu), gpu):
        for reverse in False, True:
            monkeypatch.setattr(simulator, "reverse", reverse)
            results.append(run(problem.state, problem.data))
    check_agreement(results[0], problem.eager())
    for result in results[1:]:
        assert_same(result, results[0])


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("lasso_small", "one persistent kernel on one block"),
        ("tv_small", "one persistent kernel on a cooperative grid"),
        ("tv_large", "captured graphs"),
        ("sinkhorn", "captured graphs"),  # it moves few bytes, but has work for a whole device
    ],
)
def test_the_cost_model_follows_the_length_of_the_kernels(name, choice):
    problem = load(name)
    plan = problem.jit("cuda-sim").explain(problem.state, problem.data)
    assert f" runs as {choice}, because" in str(plan)


def test_each_loop_has_its_own_form(simulator):
    def epochs(xp, x, n):
        def epoch(_, x):
            return xp.fori_loop(0, 50, lambda _, y: mix(xp, y), xp.sort(x))

        return xp.fori_loop(0, n, epoch, x)

    x, run = integers(1101), lt.jit(lambda x, n: epochs(lt, x, n), backend="cuda-sim")
    assert_same(run(x, 3), epochs(NUMPY, x, 3))
    forms = re.findall(r"runs as (.*), because", str(run.explain(x, 3)))
    assert forms == ["a conditional graph node", "one persistent kernel on one block"]


def test_a_short_loop_is_a_graph_too(simulator):
    run = lt.jit(lambda x: lt.fori_loop(0, 8, lambda _, x: lt.sort(-x), x), backend="cuda-sim")
    run(x := integers(300))
    simulator.counters.reset()
    assert_same(run(x), np.sort(x))
    assert simulator.counters.graph_launches == 1 and simulator.counters.launches <= 3


@pytest.mark.parametrize("stress", ["0", "1"])
def test_ctrl_c_ends_a_conditional_graph(stress, simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_STRESS", stress)

    def nest(xp, x, n):
        return xp.fori_loop(
            0, n, lambda _, x: xp.fori_loop(0, 2, lambda _, y: mix(xp, y), xp.sort(x)), x
        )

    def interrupt(seconds):
        raise KeyboardInterrupt

    x, run = integers(300), lt.jit(lambda x, n: nest(lt, x, n), backend="cuda-sim")
    run(x, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(time, "sleep", interrupt)
        run(x, 10**15)
    assert not simulator.is_busy()
    assert_same(run(x, 3), nest(NUMPY, x, 3))


def test_the_setting_forces_a_form(form):
    problem = load("heat", "small")
    plan = str(problem.jit("cuda-sim").explain(problem.state, problem.data))
    note = next(line for line in plan.splitlines() if " runs as " in line)
    assert form in note
    assert note.endswith("because LAZYTENSOR_CUDA_LOOP says so.")
