"""Programs that once failed, shrunk by the fuzzer, under the settings that showed the fault."""

import numpy as np
import pytest

from tests.fuzz.eager import Eager
from tests.helpers import assert_like_numpy, assert_same, compiled, integers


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
