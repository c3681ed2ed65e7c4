"""Generated C and the pool under ThreadSanitizer and AddressSanitizer."""

import re

import numpy as np
import pytest

import lazytensor as lt
from benchmarks.problems import NAMES, load
from tests.fuzz import sanitizers

SAMPLE = "tv_small", "cg_small", "gray_scott", "lasso_small"


@pytest.fixture(params=sanitizers.SANITIZERS)
def sanitizer(request):
    if not sanitizers.is_usable(request.param):
        pytest.skip(f"gcc's {request.param} sanitizer does not run here")
    return request.param


def assert_clean(report):
    if report is None:
        pytest.skip("calls BLAS")
    assert report == ""


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "name", [x if x in SAMPLE else pytest.param(x, marks=pytest.mark.full) for x in NAMES]
)
def test_a_workload_is_clean(name, sanitizer):
    problem = load(name, "odd")
    assert_clean(sanitizers.report(sanitizer, problem.jit("cpu"), problem.state, problem.data))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(1000, 1030))
def test_a_random_program_is_clean(seed, sanitizer):
    assert_clean(sanitizers.report_on_seed(sanitizer, seed))


@pytest.mark.full
def test_a_corner_of_a_padded_array_is_read_only_with_its_row(sanitizer):
    def step(_, state):
        u, v, w = state
        u = u + lt.pad(w, 1, "edge")[:-2, 2:, :-2]
        around = lt.pad(u, 1)
        return u, v + around[2:, 1:-1, 1:-1] + around[:-2, 1:-1, 1:-1], w + u

    function = lt.jit(lambda state, n: lt.fori_loop(0, n, step, state), backend="cpu")
    assert_clean(sanitizers.report(sanitizer, function, (*np.ones((3, 37, 65, 37), "f4"),), 2))


def test_the_sanitizers_do_see_faults(sanitizer):
    def spoil(source):
        if sanitizer == "thread":
            return re.sub(r"\n {8}lt_barrier\(member\);", "", source)
        return source.replace("lane < ", "lane <= ")

    problem = load("cg_small", "odd")
    call = problem.jit("cpu"), problem.state, problem.data
    found = sanitizers.report(sanitizer, *call, edit=spoil)
    assert ("data race" if sanitizer == "thread" else "buffer-overflow") in found
