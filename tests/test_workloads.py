"""The benchmarks' workloads, as written, give NumPy's answers in few kernels."""

import copy

import pytest

import lazytensor as lt
from benchmarks.plain_workloads import PROGRAMS
from benchmarks.problems import NAMES, REFERENCE, check_agreement, load
from tests.conftest import sampled_on

FEW_ITERATIONS = {"float32": 2e-5, "float64": 1e-12}
MOST_KERNELS = {
    "heat": 1,
    "tv_small": 2,
    "tv_large": 2,
    "cg_small": 3,
    "cg_large": 3,
    "lasso_small": 3,
    "lasso_large": 3,
}


@pytest.mark.parametrize("size", [pytest.param("small", marks=pytest.mark.full), "odd"])
@pytest.mark.parametrize("name", NAMES)
def test_workload_matches_numpy(name, size, backend):
    problem = load(name, size)
    result = problem.jit(backend)(problem.state, problem.data)
    check_agreement(result, problem.eager(), FEW_ITERATIONS)


def plain_arguments(problem):
    return *copy.deepcopy((*problem.state, *problem.data)), problem.iterations


@pytest.mark.parametrize("size", ["small", "odd"])
@pytest.mark.parametrize("name", NAMES)
def test_both_spellings_compute_the_same_in_numpy(name, size):
    problem = load(name, size)
    check_agreement(PROGRAMS[name](*plain_arguments(problem)), problem.eager(), FEW_ITERATIONS)


@pytest.mark.filterwarnings("error")  # a call that falls back to Python only warns
@pytest.mark.parametrize("backend", sampled_on("cpu"))
@pytest.mark.parametrize("size", ["small", pytest.param("odd", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", NAMES)
def test_plain_workload_compiles_whole_and_does_what_numpy_does(name, size, backend):
    problem, program = load(name, size), PROGRAMS[name]
    ours, theirs = plain_arguments(problem), plain_arguments(problem)
    result = lt.compile(program, backend=backend, strict=True)(*ours)
    check_agreement(result, program(*theirs), FEW_ITERATIONS)
    check_agreement(ours[:-1], theirs[:-1], FEW_ITERATIONS)


@pytest.mark.full
@pytest.mark.parametrize("name", REFERENCE)
def test_full_size_workload_matches_numpy(name, backend):
    if backend == "cuda-sim":
        pytest.skip("too large to simulate")
    problem = load(name)
    check_agreement(problem.jit(backend)(problem.state, problem.data), problem.eager())


@pytest.mark.parametrize("name", MOST_KERNELS)
def test_an_iteration_takes_few_kernels(name, backend):
    if backend == "numpy":
        pytest.skip("the reference back end does not fuse")
    problem = load(name)
    plan = problem.jit(backend).explain(problem.state, problem.data)
    assert 1 <= plan.kernels_per_iteration <= MOST_KERNELS[name]
