"""The benchmarks' workloads, as written, give NumPy's answers in few kernels."""

import pytest

from benchmarks.problems import NAMES, REFERENCE, check_agreement, load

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


@pytest.mark.parametrize("size", ["small", "odd"])
@pytest.mark.parametrize("name", NAMES)
def test_workload_matches_numpy(name, size, backend):
    problem = load(name, size)
    result = problem.jit(backend)(problem.state, problem.data)
    check_agreement(result, problem.eager(), FEW_ITERATIONS)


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
