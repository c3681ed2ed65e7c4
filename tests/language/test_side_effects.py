"""A pure function's draws happen when it runs, and its changes to Python's state are refused.

Without its source, both happen once in the trace, and get a warning.
"""

import random
import types
import warnings

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, without_source

LOOPS = {
    "fori_loop": lambda step: lt.fori_loop(0, 3, without_source(lambda _, x: step(x)), 0.0),
    "while_loop": lambda step: lt.while_loop(lambda x: x < 3, step, 0.0),
    "scan": lambda step: lt.scan(without_source(lambda x, _: (step(x), None)), 0.0, length=3),
    "cond": lambda step: lt.cond(False, step, lambda x: x, 0.0),
}
GENERATOR, LEGACY = np.random.default_rng(0), np.random.RandomState(0)
DRAWS = [
    lambda x: x + np.random.rand(),
    lambda x: x + random.random(),
    lambda x: x + GENERATOR.random(),
    lambda x: x + LEGACY.rand(),
    lambda x, *, rng=GENERATOR: x + rng.random(),
]


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_draw_in_a_loop_without_source(loop, draw):
    with pytest.warns(RuntimeWarning, match="every run of it gets the same.*lt.random") as caught:
        LOOPS[loop](without_source(draw))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("draw", DRAWS)
def test_a_draw_in_a_function_without_source(draw):
    with pytest.warns(RuntimeWarning, match="every call gets the same"):
        lt.jit(without_source(draw), backend="numpy")(1.0)


@pytest.mark.parametrize("start", [0.0, lt.asarray(0.0).sum()])
@pytest.mark.parametrize("loop", LOOPS)
def test_state_outside_the_carry(loop, start):
    time, visits = start, np.zeros(2)

    def step(x):
        nonlocal time
        time += 0.1
        visits[0] += 1
        return x + time

    with pytest.warns(RuntimeWarning, match="part of the carry") as caught:
        LOOPS[loop](without_source(step))
    assert {str(each.message).split("`")[1] for each in caught} == {"time", "visits"}


@pytest.mark.parametrize("draw", DRAWS)
def test_each_call_and_iteration_draws_anew(draw, backend):
    walk = lt.jit(lambda: lt.scan(lambda x, _: (x, draw(x)), 0.0, length=3)[1], backend=backend)
    assert len({*walk().tolist(), *walk().tolist()}) == 6


def test_a_loop_may_not_change_python_s_state():
    clock, visits = types.SimpleNamespace(t=0.0), np.zeros(2)

    def tick(_, total):
        clock.t += 1.0
        return total + clock.t

    def visit(_, total):
        visits[0] += 1
        return total

    for body in tick, visit:
        with pytest.raises(ValueError, match=r"(?s)test_side_effects.py:\d+.*[Cc]arry"):
            lt.fori_loop(0, 3, body, 0.0)
    assert clock.t == 0 and not visits.any()


def test_numbers_that_python_would_repeat_too_get_no_warning():
    def program(x):
        rng = np.random.default_rng(0)
        shift = rng.random(3)
        return lt.fori_loop(0, 2, lambda _, y: y + shift, x)

    with warnings.catch_warnings(action="error"):
        result = lt.jit(program, backend="numpy")(np.zeros(3))
    assert_same(result, 2 * np.random.default_rng(0).random(3))


def test_arguments_carries_and_results_never_alias():
    def bump(pair):
        a, b = pair
        a += 1
        return a, b

    def program(x, y):
        chosen = lt.cond(x[0] < 1, lambda z: z, lambda z: -z, x)
        chosen += 5
        return *lt.fori_loop(0, 3, lambda _, pair: bump(pair), (x, x)), *bump((x, y))

    zeros = np.zeros(2)
    assert_same(
        lt.jit(program, backend="numpy")(zeros, zeros.copy()), (zeros + 3, zeros, zeros + 1, zeros)
    )
