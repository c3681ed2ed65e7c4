"""Checks of indices leave inner loops, and every one that should fail still does."""

import re

import numpy as np
import pytest

import lazytensor as lt
from benchmarks import nests
from tests.helpers import assert_close, assert_same, uniform

A, B = uniform((2, 6, 6))
WORDS = np.array([0, 1, 2, 1, 3]), np.array([1, 1, 2, 3, 0])
TABLE = np.add.outer(np.arange(6), np.arange(6))


def test_nests_give_pythons_results(backend):
    product, distances = (lt.jit(f, backend=backend) for f in (nests.product, nests.edit_distances))
    for n in 6, 4, 0, -3:
        assert_close(product(A, B, 0 * A, n), nests.plain_product(A, B, 0 * A, n))
        assert_same(distances(*WORDS, TABLE, n), nests.plain_edit_distances(*WORDS, TABLE, n))
    with pytest.raises(IndexError, match=r"nests\.py"):
        product(A, B, 0 * A, 7)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(nests.product, (A, B, A, 6)), (nests.edit_distances, (*WORDS, TABLE, 6))],
)
def test_an_inner_loop_has_no_check_clamp_or_pause(function, arguments):
    source = lt.jit(function, backend="cpu").explain(*arguments).source
    inner = re.search(r"(?s)\n( +)for \(; s\d+ < last.*?\n\1}", source)[0]
    assert "[" in inner
    assert not re.search(r"goto|fuel|[<>]=? \(\(i64\)", inner)


def strided(for_loop, x, first, count, start):
    def body(k, total):
        return total + x[start + 3 * k] + 10 * x[4 - k] + 100 * x[start]

    return for_loop(first, first + count, body, 0.0)


def python_loop(lower, upper, body, carry):
    for k in range(lower, upper):
        carry = body(k, carry)
    return carry


def test_any_bounds_give_pythons_value_or_its_error():
    x, program = uniform(10), lt.jit(strided, backend="cpu")
    rng = np.random.default_rng(0)
    cases = [*rng.integers([-5, -1, -12], [5, 8, 12], (400, 3)).tolist(), [0, 2**62, 0]]
    cases += [[0, 0, 99], [0, (2**64 + 2) // 3 + 1, 0]]
    outcomes = set()
    for case in cases:
        try:
            expected = strided(python_loop, x, *case)
        except IndexError:
            outcomes.add("error")
            with pytest.raises(IndexError):
                program(lt.fori_loop, x, *case)
        else:
            outcomes.add("value")
            assert program(lt.fori_loop, x, *case) == pytest.approx(expected), case
    assert outcomes == {"error", "value"}


def test_a_check_in_a_branch_stays_there():
    def guarded(x, n):
        return lt.fori_loop(0, n, lambda k, s: lt.cond(k < 3, lambda: s + x[k], lambda: s), 0.0)

    assert lt.jit(guarded, backend="cpu")(np.ones(3), 10_000) == 3


def test_an_element_is_written_in_place_after_a_branch_that_reads_its_array():
    def sweep(x, r):
        def step(j, state):
            x, r = state
            new = r.sum()
            return x.at[j].set(new), lt.cond(new > 0, lambda: r / (2 + x[j]), lambda: r)

        return lt.fori_loop(0, len(x), step, (x, r))

    x, r = np.ones(5000), np.ones(8)
    program = lt.jit(sweep, backend="cpu")
    assert "5000: copy" not in str(program.explain(x, r)).partition("loop for")[2]
    assert_close(program(x, r)[0][:3], 8 / 3.0 ** np.arange(3))
