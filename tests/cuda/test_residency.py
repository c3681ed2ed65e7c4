"""A solve stays on the device: what crosses between it and the host, by the simulator's counts."""

from dataclasses import replace

import numpy as np
import pytest

import lazytensor as lt
from benchmarks import workloads
from benchmarks.problems import REFERENCE, load
from codegen.backends import registry, running
from codegen.backends.cuda import target
from lazytensor.solvers import _driver
from tests.helpers import assert_same, integers

SOLVES = {
    "fista": (workloads.fista_step, lambda: workloads.make_lasso(16, 64)),
    "tv": (workloads.tv_step, lambda: workloads.make_tv(16)),
    "cg": (workloads.cg_step, lambda: workloads.make_poisson(40)),
}
STATE_BYTES = 1024  # at most: pointers, counters and scalar arguments


def solver(step):
    """Its stopping test needs the arrays, and the host cannot know when it will end."""

    def solve(state, data, iterations):
        def iterate(carry):
            state, _, count = carry
            new = step(lt, state, data)
            return new, lt.any(new[0] != np.inf), count + 1

        start = state, np.True_, 0
        state, _, count = lt.while_loop(lambda c: c[1] & (c[2] < iterations), iterate, start)
        return state[0], count

    return lt.jit(solve, backend="cuda-sim")


def address(array, backend):
    return registry.open_device(backend).address(array)


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", SOLVES)
def test_a_thousand_iterations_stay_on_the_device(name, form, simulator, monkeypatch):
    step, make = SOLVES[name]
    (state, data), solve, counters = make(), solver(step), simulator.counters
    monkeypatch.setattr(running, "SLICE_SECONDS", 1e6)  # as the simulator is so slow
    solve(state, data, 2)  # the device's own tests run here
    counters.reset()
    solve(state, data, 2)
    allocations = counters.allocations

    counters.reset()
    x, count = solve(state, data, 1000)
    assert count == 1000
    inputs = [each for each in (*state, *data) if each.ndim]
    assert counters.uploads == len(inputs) + 1
    assert 0 < counters.uploaded_bytes - sum(each.nbytes for each in inputs) <= STATE_BYTES
    assert counters.allocations == allocations
    waits = counters.synchronisations - 2  # the two results are downloaded
    assert 0 < counters.downloaded_bytes - x.nbytes <= STATE_BYTES * waits
    if form == "persistent":
        assert waits == counters.launches == 1
    elif form == "conditional":
        assert waits == counters.graph_launches == 1 and counters.launches < 10
    else:
        assert waits <= 1000 / 32
    if form == "graph":
        assert counters.graph_launches >= 1000 // 32
        assert counters.launches < 10


def reconstruction(iterations, side):
    shape = 16, side
    mask, samples = lt.to_device((integers(shape) > 4, integers(shape, "c8", seed=1)), "cuda-sim")
    scan = lt.linop.Diagonal(mask) @ lt.linop.FFT(shape, centered=True)
    terms = (
        lt.loss.LeastSquares(scan, samples),
        lt.prox.L1(0.1) @ lt.linop.Wavelet(shape, "haar", 1),
    )
    return lt.solvers.fista(*terms, samples, step=0.01, tol=0, max_iter=iterations).iterations


@lt.compile(backend="cuda-sim", strict=True)
def factorise(v, w, h, iterations):
    done = 0
    for _ in range(iterations):
        h *= (w.T @ v) / (w.T @ w @ h + 1e-9)
        w *= (v @ h.T) / (w @ (h @ h.T) + 1e-9)
        done += 1
    return done


def factorisation(iterations, side):
    v, w, h = (1 + abs(integers(shape, "f4")) for shape in [(24, side), (24, 8), (8, side)])
    return factorise(v, w, h, iterations)


def squared_error(weights, x, y):
    return lt.mean((lt.tanh(x @ weights) - y) ** 2)


def training(iterations, side):
    x = integers((100, side), "f4") / 9
    options = {"optimizer": lt.optim.Adam(1e-3), "batch_size": 2, "backend": "cuda-sim"}
    data = x, np.tanh(x.sum(1))
    fitted = lt.optim.fit(
        squared_error, np.zeros(side, "f4"), data, epochs=iterations // 50, **options
    )
    return 50 * len(fitted.history["loss"])


@pytest.mark.parametrize("solve", [reconstruction, factorisation, training])
@pytest.mark.parametrize("has_nodes", [True, pytest.param(False, marks=pytest.mark.full)])
def test_loops_with_library_calls_stay_on_the_device(solve, has_nodes, simulator, monkeypatch):
    """Beyond a short solve, 900 more iterations cost the host nothing but a look for each slice."""
    monkeypatch.setattr(
        simulator, "properties", replace(simulator.properties, conditional=has_nodes)
    )
    # The simulator is so slow that real slices would hold only a few iterations.
    monkeypatch.setattr(running, "SLICE_SECONDS", 1e6)
    monkeypatch.setattr(_driver, "SLICE_SECONDS", 1e6)
    monkeypatch.setattr(target, "LIBRARY_PRODUCT", 512)
    monkeypatch.setattr(target, "SMALL_MATRIX_BYTES", 0)
    counts = []
    for iterations in 100, 100, 1000:
        simulator.counters.reset()
        assert solve(iterations, 16 if has_nodes else 8) == iterations  # each has its own plan
        counts.append(replace(simulator.counters, kernels=simulator.counters.kernels.copy()))
    _, short, long = counts
    assert long.library_calls + long.kernels["lt_sort_tiles"] >= (20 if solve is training else 2000)
    if has_nodes:
        for name in "allocations", "launches", "graph_launches", "synchronisations", "uploads":
            assert getattr(long, name) == getattr(short, name), name
    else:
        assert long.allocations == short.allocations
        assert long.launches + long.graph_launches < 1000 / 4 and long.synchronisations < 1000 / 10


def test_a_persistent_kernel_waits_once_for_each_slice(simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", "persistent")
    monkeypatch.setenv("LAZYTENSOR_STRESS", "1")  # a slice for each iteration
    run = lt.jit(lambda x: lt.fori_loop(0, 7, lambda _, x: x[::-1] + 1, x))
    x = lt.to_device(np.zeros(9), "cuda-sim")
    run(x)
    simulator.counters.reset()
    run(x)
    assert simulator.counters.synchronisations == simulator.counters.launches == 8


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", REFERENCE)
def test_explain_counts_the_kernels_that_run(name, simulator, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", "launches")
    problem = load(name, "small")
    run = problem.jit("cuda-sim")
    simulator.counters.reset()
    run(problem.state, problem.data)
    runs = simulator.counters.kernels
    repeated = [kernel for kernel, count in runs.items() if count == problem.iterations]
    assert (
        sum("scalars" not in kernel for kernel in repeated)
        == run.explain(problem.state, problem.data).kernels_per_iteration
    )
    assert all(count == 1 for kernel, count in runs.items() if kernel not in repeated)


@pytest.mark.parametrize(
    "array",
    [integers((3, 5)), integers((3, 5)).T, np.array(2 + 1j), np.zeros((0, 3)), np.array([True])],
    ids=["matrix", "transposed", "0-d", "empty", "boolean"],
)
def test_arrays_go_to_the_device_through_a_function_and_back(array, gpu):
    there = lt.to_device({"x": array, "number": 3}, gpu)
    assert there["number"] == 3
    result = lt.jit(lambda x: x * x)(there["x"])
    assert type(result) is type(there["x"]) is not np.ndarray
    assert_same(lt.to_host((result, there["x"])), (array * array, array))


def test_device_arrays_go_in_and_out_with_no_copy_and_no_wait(simulator):
    x = lt.to_device(integers(5000), "cuda-sim")
    assert lt.to_device(x, "cuda-sim") is x
    simulator.counters.reset()
    result = lt.jit(lambda x, scale: x * scale)(x, 2.0)
    counters = simulator.counters
    assert (counters.uploads, counters.downloads, counters.synchronisations) == (1, 0, 0)
    assert counters.uploaded_bytes <= STATE_BYTES
    assert_same(lt.to_host(result), integers(5000) * 2)


@pytest.mark.parametrize("count", [0, 3, 34])
def test_results_are_the_callers_own(count, form, gpu):
    run = lt.jit(lambda x, n: lt.fori_loop(0, n, lambda _, x: lt.roll(x, 1), x))
    start = integers(50)
    x = lt.to_device(start, gpu)
    first = run(x, count)
    second = run(first, count)
    assert len({address(each, gpu) for each in (x, first, second)}) == 3
    assert_same(lt.to_host([x, first, second]), [np.roll(start, k * count) for k in range(3)])


def test_a_donated_array_holds_the_result(form, gpu):
    run = lt.jit(lambda x: lt.fori_loop(0, 40, lambda _, x: x + 1, x), donate=0)
    x = lt.to_device(integers(5000), gpu)
    result = run(x)
    assert address(result, gpu) == address(x, gpu)
    assert_same(lt.to_host(result), integers(5000) + 40)


def test_shared_values_stay_on_the_device(simulator):
    a, x = (lt.shared(each, backend="cuda-sim") for each in (integers(5000), np.zeros(5000)))
    step = lt.function([], [], updates={x: x[::-1] + a})
    simulator.counters.reset()
    for _ in range(4):
        step()
    assert simulator.counters.uploaded_bytes <= 4 * STATE_BYTES
    assert simulator.counters.downloaded_bytes <= 4 * STATE_BYTES
    assert_same(x.get(), 2 * (integers(5000) + integers(5000)[::-1]))
    used = simulator.used_bytes
    x.free()
    assert simulator.used_bytes <= used - 40_000


def test_a_call_leaves_no_memory_behind(form, simulator):
    run = lt.jit(lambda x: lt.fori_loop(0, 40, lambda _, x: x[::-1] + 1, x), backend="cuda-sim")
    run(integers(500))
    used = simulator.used_bytes
    run(integers(500))
    assert simulator.used_bytes <= used


def test_too_little_memory_says_how_much_and_what_to_do(simulator, monkeypatch):
    run = lt.jit(lambda x: lt.outer(x, x), backend="cuda-sim")
    with monkeypatch.context() as patch:
        patch.setattr(simulator, "capacity", simulator.used_bytes + 1_000_000)
        with pytest.raises(MemoryError, match=r"no room for 8,000,000 bytes\. Free other"):
            run(np.ones(1000))
    assert_same(run(np.ones(1000)), np.ones((1000, 1000)))
