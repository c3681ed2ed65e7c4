"""Programs that once failed, shrunk by the fuzzer, under the settings that showed the fault."""

import numpy as np
import pytest

from tests.fuzz.eager import Eager
from tests.helpers import assert_close, assert_like_numpy, assert_same, compiled, integers, uniform


@pytest.fixture
def settings(monkeypatch):
    def choose(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"LAZYTENSOR_{name}", value)

    return choose


def test_any_of_an_empty_array(backend):
    assert_like_numpy(backend, lambda xp, a: xp.any(a, keepdims=True), np.zeros((0, 1)))


def test_a_stored_pad_of_a_middle_axis(backend, settings):
    settings(DISABLE="inline", STRESS="1")
    widths = (0, 0), (1, 0), (0, 0)
    assert_like_numpy(backend, lambda xp, a: xp.pad(a, widths), integers((3, 2, 2)))


def test_a_number_passes_through_a_loop_that_follows_nested_ones(backend, settings):
    def program(xp, a, m, number, n, mask):
        def inner(_, carry):
            return xp.pad(carry[1] < carry[1], [(0, 0), (1, 0), (0, 0)])[:, :-1], carry[1]

        def outer(_, carry):
            return xp.fori_loop(0, n, inner, (mask, a))[:1]

        looped = xp.fori_loop(2, m, outer, (mask,))
        return looped, xp.fori_loop(2, 5, lambda _, carry: carry, (number,))

    settings(CUDA_LOOP="launches")
    arguments = integers((2, 2, 2), "f4"), 3, -1.5, 2, np.ones((2, 2, 2), bool)
    assert_same(compiled(backend, program, *arguments), program(Eager(), *arguments))


def test_a_gradient_through_nested_loops_that_share_a_matrix(backend):
    def program(xp, a):
        def outer(_, carry):
            def step(c):
                return xp.linalg.solve(0.1 * carry[0] @ carry[0].T + xp.eye(2), c[0]), c[1] + 1

            return xp.while_loop(lambda c: c[1] < 1, step, (carry[0], 0), max_steps=4)[:1]

        return xp.grad(lambda x: xp.fori_loop(0, 2, outer, (x,))[0].sum())(a)

    a = uniform((2, 2))
    assert_close(compiled(backend, program, a), program(Eager(), a), double=1e-6)


def test_gcc_keeps_a_kernel_that_reads_backwards(backend):
    def program(xp, a):
        flipped = xp.flip(abs(xp.broadcast_to(a, (3, 4, 4))))
        return flipped + flipped.mT

    # Unwritten memory could still hold another back end's answer for the same data.
    assert_like_numpy(backend, program, uniform((4, 4), seed=len(backend)))


def test_a_branch_reverses_an_operand_that_it_is_given_twice(backend):
    def program(xp, table, a):
        (looped,) = xp.fori_loop(0, 1, lambda _, carry: carry, (table,))
        return xp.cond(xp.sum(looped[0]), lambda _, y: (y[::-1], y), lambda _, y: (y, y), a, a)

    arguments = integers((2, 2), "u4"), np.array([1, 2], "u4")
    assert_same(compiled(backend, program, *arguments), program(Eager(), *arguments))


def test_nested_branches_are_given_one_array_twice(backend):
    def program(xp, choice, a):
        def otherwise(x, _):
            return xp.cond(xp.sum(x), lambda s, t: (s, t), lambda _, t: (t, t), x, x)[1], x

        return xp.maximum(*xp.cond(choice, lambda x, y: (x, y), otherwise, a, a))

    arguments = np.int16(0), np.array([1, 2], "i4")
    assert_same(compiled(backend, program, *arguments), program(Eager(), *arguments))
