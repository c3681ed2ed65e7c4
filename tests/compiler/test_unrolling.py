"""A small member becomes scalar statements, which keep its meaning and do nothing twice."""

import re

import numpy as np
import pytest

import lazytensor as lt
from tests.helpers import assert_same, integers


def assert_unrolls(member, backend, *arguments):
    run = lt.jit(lt.vmap(member), backend=backend)
    assert_same(run(*arguments), lt.jit(lt.vmap(member), backend="numpy")(*arguments))
    plan = run.explain(*arguments)
    assert "in one lane or thread" in str(plan)
    return plan.source


@pytest.mark.parametrize("count", [1, 20])
def test_a_table_is_read_after_it_is_written(count, fusing):
    """A lone member's fixed positions are constants, which tie a load to no variable."""

    def member(x, steps):
        def step(i, state):
            table, total = state
            before = table[1]
            table = table.at[i % 3].set(total + x)
            after = table[1]
            table = lt.cond(i % 2 == 0, lambda: table.at[i % 3].add(1), lambda: table)
            return table, (before + 2 * after + 3 * table[1]) % 17

        return lt.fori_loop(0, steps, step, (lt.zeros(50), 0.0))

    assert_unrolls(member, fusing, integers(count), integers(count, int) + 8)


def test_a_chain_of_views_compiles_in_linear_time():
    def member(x, steps):
        def step(_, y):
            for _ in range(41):  # each doubles the length of an index
                y = y.reshape(3, 4).T.reshape(12)
            return y + 1

        return lt.fori_loop(0, steps, step, x)

    assert_unrolls(member, "cpu", integers((20, 12)), np.arange(20))


def test_a_row_of_a_table_is_found_and_loaded_once():
    def member(x, steps):
        def step(i, state):
            table, y = state
            row = table[::-1][i % 30]
            return table.at[i % 30].set(y), (row * y + row - row * row + 1) % 7

        return lt.fori_loop(0, steps, step, (lt.zeros((30, 3)), x))[1]

    source = assert_unrolls(member, "cpu", integers((20, 3)), np.arange(20) * 4)
    positions = re.findall(r"= a\d+\[.* \* 90 \+ \((s\d+)", source)
    assert len(positions) == 3 and len(set(positions)) == 1


def test_few_values_pass_between_the_loops_of_a_long_member():
    def member(x, steps):
        def step(_, y):
            terms = y * x[:, None]
            for _ in range(4):
                terms = lt.minimum(terms * 2 + 1, 99)
            return lt.sum(terms, axis=0) % 5

        return lt.fori_loop(0, steps, step, x)

    source = assert_unrolls(member, "cpu", integers((20, 10)), np.arange(20))
    assert len(re.findall(r"f64 s\d+\[16\];", source)) < 60
