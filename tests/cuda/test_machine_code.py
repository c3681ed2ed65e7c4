"""What NVRTC makes of our kernels at full size, which shows faults that the simulator cannot."""

import re

import numpy as np
import pytest

import lazytensor as lt
from benchmarks import training, workloads
from benchmarks.peers import trainers
from benchmarks.problems import NAMES, REFERENCE, load
from codegen.backends.cuda import capturing, nvrtc
from codegen.backends.cuda.routines import sorting
from codegen.errors import BackendUnavailableError
from tests.cuda.disassembly import machine_code

ARCHITECTURES = 75, 80, 90
FP64 = r"D(ADD|MUL|FMA|SETP|MNMX)|.*\.F64|MUFU\.\w+64"
WIDE_LOAD, WIDE_STORE = r"LDG\.E.*\.128", r"STG\.E.*\.128"
# The workloads whose every kernel streams through arrays, unlike those that end in a short vector.
STREAMING = "tv_small", "tv_large", "cg_small", "cg_large", "heat"

# The sample has each workload in each form, and deals the architectures out among them.
MATRIX = [
    pytest.param(name, form, architecture, marks=[pytest.mark.full] * bool((i + j + k) % 3))
    for i, name in enumerate(REFERENCE)
    for j, form in enumerate(["persistent", "launches"])
    for k, architecture in enumerate(ARCHITECTURES)
]


def source_of(function, *shapes, dtype="float32"):
    """With placeholders, so that no memory is needed."""
    inputs = [lt.tensor(f"x{k}", shape, dtype) for k, shape in enumerate(shapes)]
    return lt.function(inputs, function(*inputs), backend="cuda-sim").explain().source


def check_fences(source, code):
    """Each barrier fences before it arrives and after it has waited, and then drops stale lines."""
    marks = {"MEMBAR": "fence", "ATOM": "arrive", "CCTL.IVALL": "drop"}
    found = [mark for op in code.instructions for key, mark in marks.items() if op.startswith(key)]
    barriers = source.count("lt_barrier(&")
    assert found.count("arrive") >= barriers > 0
    assert found == ["fence", "drop", "arrive", "fence", "drop"] * found.count("arrive")
    assert code.count(r"MEMBAR\.\w+\.GPU") == found.count("fence")
    assert not code.count(r"LDG.*\.CONSTANT"), "the read-only cache is not coherent"


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("name", "form", "architecture"), MATRIX)
def test_workload_kernels(name, form, architecture, monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", form)
    monkeypatch.setattr(
        workloads, "normal", lambda *shape, dtype=np.float32, seed=0: np.zeros(shape, dtype)
    )
    problem = load(name)
    source = problem.jit("cuda-sim").explain(problem.state, problem.data).source
    kernels = machine_code(source, architecture)
    for kernel, code in kernels.items():
        assert code.resources["STACK"] == code.resources["LOCAL"] == 0, f"{kernel} spills"
        assert not code.count(r"LDL|STL"), f"{kernel} spills"
        assert not code.count(r"(LD|ST)\b"), f"{kernel} uses generic addresses"
        assert code.resources["SHARED"] <= 48 * 1024
        assert code.resources["REG"] <= 128, f"two blocks of {kernel} must fit on a multiprocessor"
        if problem.state[0].dtype == np.float32:
            assert not code.count(FP64), f"{kernel} uses FP64"
        if "scalars" not in kernel:
            assert code.count(WIDE_LOAD), f"{kernel} has no 128-bit load"

    if name in STREAMING:
        for kernel, body in re.findall(r"void (k\d+)\((.*?)\n}", source, re.DOTALL):
            code = kernels.get(f"launch_{kernel}") or kernels["lt_run"]
            # A kernel that only sums stores one number for each block.
            assert code.count(WIDE_STORE) or not re.search(r"\*\(lt_pack.*= lt_pack", body)
            assert "*(const lt_pack" in body
        assert sum(code.count(WIDE_STORE) > 0 for code in kernels.values()) > (form == "launches")
    if form == "persistent":
        check_fences(source, kernels["lt_run"])
    else:  # blocks exchange data only from one launch to the next
        assert not any(code.count(r"ATOM|RED\b") for code in kernels.values())


def check_filling(plan):
    """Every kernel that is long enough for it to matter has coalesced accesses and a full grid."""
    kernels = [each for each in plan.modelled().kernels if each.blocks and each.runs > 1]
    assert kernels
    for each in kernels:
        assert each.efficiency >= 0.9 or each.traffic < 1 << 22, f"{each.name} is not coalesced"
        is_large = each.traffic >= 1 << 22 or each.seconds["H100"] > 5e-6
        assert each.blocks >= 132 or not is_large, f"{each.name} leaves multiprocessors idle"


def check_no_spills(plan, architecture):
    """CUDA's sine and cosine reduce a huge angle in a local array, which is no spill."""
    reported = nvrtc.resources(plan.source, architecture, fastmath=False)
    has_angles = re.search(r"\b(sin|cos)f?\(", plan.source)
    for name, code in machine_code(plan.source, architecture).items():
        assert not reported[name].spilled_bytes, f"{name} spills"
        assert has_angles or not code.count(r"LDL|STL"), f"{name} uses local memory"


@pytest.mark.parametrize("architecture", [pytest.param(80, marks=pytest.mark.full), 90])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.full] * (x not in ("nmf", "wave"))) for x in NAMES]
)
def test_every_workload_fills_the_device_without_spills(name, architecture):
    problem = load(name)
    plan = problem.jit("cuda-sim").explain(problem.state, problem.data)
    check_no_spills(plan, architecture)
    check_filling(plan)


@pytest.mark.full
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", ["full-batch", "minibatch", "wide"])
def test_training_does_not_spill(name, architecture):
    arguments = trainers.fit_arguments(training.load(name, is_full=True), "cuda-sim")
    check_no_spills(lt.solvers.explain(lt.optim.fit, **arguments), architecture)


def add_into(bins):
    return lambda index, values: lt.zeros(bins, values.dtype).at[index].add(values)


@pytest.mark.parametrize(
    ("function", "types", "ideal"),
    [
        (lt.cumsum, [((2**24 + 5,), "f4")], 8 * 2**24),
        (lambda x: lt.cumsum(x, 0), [((4096, 4096), "f4")], 8 * 2**24),
        (add_into(16), [((4_000_000,), "i8"), ((4_000_000,), "f4")], 48e6),
        (add_into(16), [((4_000_000,), "i4"), ((4_000_000,), "f4")], 32e6),
        (add_into(256), [((4_000_000,), "i8"), ((4_000_000,), "f4")], 48e6),
    ],
    ids=["cumsum", "columns", "16 bins", "narrow indices", "256 bins"],
)
def test_scans_and_scatters_move_little_more_than_they_must(function, types, ideal):
    inputs = [lt.tensor(f"x{k}", *type) for k, type in enumerate(types)]
    model = lt.function(inputs, function(*inputs), backend="cuda-sim").explain().modelled()
    assert sum(each.traffic for each in model.kernels) <= 1.6 * ideal
    assert all(each.blocks >= 132 for each in model.kernels if each.traffic > ideal / 10)
    assert not any(each.spilled_bytes for each in model.kernels)
    assert str(model).startswith("Modelled, not measured")


def test_the_model_sees_a_strided_read():
    def modelled(step):
        x = lt.tensor("x", (1 << 24,), "f4")
        plan = lt.function([x], x[::step].sum(), backend="cuda-sim").explain()
        return plan.modelled().kernels[0]

    whole, strided = modelled(1), modelled(16)
    assert (whole.sectors_per_request, whole.efficiency) == (16, 1)
    assert (strided.sectors_per_request, strided.efficiency) == (32, 1 / 8)
    assert whole.seconds["H100"] < whole.seconds["A100"] > 4 * 2**24 / 2.04e12  # its peak
    with pytest.raises(ValueError, match="Only kernels that run on a GPU"):
        lt.jit(lambda x: x + 1, backend="numpy").explain(np.ones(3)).modelled()


@pytest.mark.parametrize("architecture", [60, 90])
def test_each_fixed_kernel_compiles_for_old_and_new_devices(architecture):
    def nest(x, index):
        x = lt.fori_loop(0, index[0], lambda _, x: lt.cumsum(x).at[index].add(1.0), x)
        return lt.fori_loop(0, index[1], lambda _, x: lt.sort(-x), x)

    if architecture not in nvrtc_architectures():
        pytest.skip("this NVRTC is too new for it")
    own = lt.jit(nest, backend="cuda-sim").explain(np.ones(50_000), np.ones(900, int)).source
    assert all(name in own for name in ("lt_barrier(&", "lt_decide(s", "lt_scan(v", "lt_scatter(a"))
    for source in own, capturing.SOURCE, sorting.source(np.dtype("f8"), gives_order=True):
        assert nvrtc.compile_cubin(source, architecture, fastmath=False).stat().st_size


def nvrtc_architectures():
    try:
        return nvrtc.architectures()
    except BackendUnavailableError as error:
        pytest.skip(str(error))


def test_the_checks_see_a_missing_fence_and_double_precision():
    def loop(x):
        return lt.fori_loop(0, 9, lambda _, x: x[::-1] * np.float64(0.1), x)

    source = source_of(loop, (50_000,), dtype="float64").replace("__threadfence();", "", 1)
    (code,) = machine_code(source, 80).values()
    assert code.count(FP64)
    with pytest.raises(AssertionError):
        check_fences(source, code)


def test_a_python_scalar_brings_no_double_precision_to_the_elements():
    scale = lt.jit(lambda x, step: x - step * x, backend="cuda-sim")
    kernels = machine_code(scale.explain(np.empty(1 << 22, np.float32), 0.1).source, 80)
    assert sum(code.count(FP64) for code in kernels.values()) == 1  # it is converted, once


def test_a_transpose_goes_through_shared_memory():
    (code,) = machine_code(source_of(lambda a, b: a.T + b, (4099, 2051), (2051, 4099)), 80).values()
    assert code.count("STS") and code.count("LDS") and code.count("BAR")
    assert not code.resources["STACK"]


@pytest.mark.parametrize(
    "function",
    [lambda a: a * 2, lambda a: a.T + 1, lambda a: a.sum(axis=0), lambda a: a.sum(axis=1)],
    ids=["map", "transpose", "columns", "rows"],
)
def test_indices_are_64_bits_wide_only_for_huge_arrays(function):
    def first_arrays_indices(source):
        found = re.findall(r"\ba0\[([^\]]*)\]", source)
        assert found
        return found

    assert not any("i64" in x for x in first_arrays_indices(source_of(function, (4096, 4100))))
    source = source_of(function, (65536, 65540))
    assert all("(i64)" in x for x in first_arrays_indices(source))
    assert not any(code.resources["STACK"] for code in machine_code(source, 80).values())


def lorenz(_, y, rho):
    return lt.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def robertson(_, y, rate):
    decay, pairing, exchange = rate * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return lt.stack([exchange - decay, decay - pairing - exchange, pairing])


@pytest.mark.parametrize("architecture", [pytest.param(75, marks=pytest.mark.full), 90])
@pytest.mark.parametrize(
    ("rhs", "method"),
    [
        (lorenz, "tsit5"),
        (robertson, "rodas5p"),
        pytest.param(robertson, "auto", marks=pytest.mark.full),
    ],
)
def test_an_ensemble_is_one_kernel_that_keeps_each_member_in_registers(rhs, method, architecture):
    def sweep(y0, p):
        return lt.ode.ensemble(rhs, (0.0, 1.0), y0, p, over="p", method=method).y_end

    (code,) = machine_code(source_of(sweep, (3,), (10**6,), dtype="float64"), architecture).values()
    assert code.resources["STACK"] == code.resources["LOCAL"] == 0
    assert not code.count(r"LDL|STL")
