"""The simulator runs small hand-written kernels as a GPU would, and reports each kind of fault."""

import functools
import importlib.util
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from codegen.backends import cache
from codegen.backends.cuda import nvrtc
from codegen.backends.cuda.sim import Counters, KernelFault, SimDevice, open_device
from codegen.backends.device import Gemm
from codegen.errors import BackendUnavailableError, CompilerError
from codegen.graph.node import Type
from codegen.graph.routine import Invocation, Sort
from codegen.graph.sharding.messages import Allreduce

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux")

SOURCE = r"""
template <class T, int N> struct __align__(16) Vector { T lane[N]; };

static __device__ __forceinline__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class T> static __device__ __noinline__ T block_sum(T value, bool synchronise) {
    __shared__ T partial[8];
    #pragma unroll
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    if (synchronise) __syncthreads();
    value = 0;
    for (int warp = 0; warp < blockDim.x / 32; warp++) value += partial[warp];
    return value;
}

static __device__ void grid_barrier(unsigned* arrivals, unsigned& target) {
    target += gridDim.x;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrivals, 1u);
        while (*(volatile unsigned*)arrivals < target) __nanosleep(20);
        __threadfence();
    }
    __syncthreads();
}

KERNEL add(float* __restrict__ x, int n, long long amount) {
    __builtin_assume(__isGlobal(x));
    auto raise = [&](float value) { return value + amount * 0x1p0f; };
    if (position() < n) x[position()] = raise(x[position()]);
}
KERNEL sums(const double* x, double* out, int synchronise) {
    double total = block_sum(__ldg(x + position()), synchronise);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
KERNEL shuffles(long long* out) {
    long long own = threadIdx.x + (1ll << 40);
    out[threadIdx.x] = __shfl_down_sync(~0u, own, 3, 8);
    out[threadIdx.x + 32] = __shfl_sync(~0u, threadIdx.x, 2, 16);
    __syncwarp();
    out[threadIdx.x + 64] = threadIdx.x < 4 ? __shfl_xor_sync(15u, float(threadIdx.x), 1) : -1;
}
KERNEL last_writer(int* out) { *out = position(); }
KERNEL unwritten_shared(float* out) {
    __shared__ float tile[32];
    out[position()] = tile[threadIdx.x];
    tile[threadIdx.x] = 1;
}
// Passes values one block to the left at each step, holding them in shared memory over a barrier.
KERNEL rotate(int* x, unsigned* arrivals, int steps, int absent) {
    __shared__ int held[256];
    unsigned target = 0;
    if (blockIdx.x == absent) return;
    for (int step = 0; step < steps; step++) {
        held[threadIdx.x] = __ldcg(x + (position() + blockDim.x) % (gridDim.x * blockDim.x));
        grid_barrier(arrivals, target);
        x[position()] = held[threadIdx.x];
        grid_barrier(arrivals, target);
    }
}

// Each of these goes wrong in thread 5 of block 1, if `n` makes it.
#define CULPRIT (blockIdx.x == 1 && threadIdx.x == 5)
KERNEL store(int* x, int n) { if (CULPRIT) x[n] = 7; }
KERNEL vector_load(int* x, int n) {
    if (CULPRIT) *(Vector<int, 4>*)x = *(const Vector<int, 4>*)(x + n);
}
KERNEL vector_store(int* x, int n) { if (CULPRIT) *(Vector<int, 4>*)(x + n) = {{1, 2, 3, 4}}; }
KERNEL shared_store(int* x, int n) { __shared__ int s[4]; if (CULPRIT) { s[n] = 1; *x = s[0]; } }
KERNEL square(int* x, int n) { if (CULPRIT) *x = n * n; }
KERNEL divide(int* x, int n) { if (CULPRIT) *x = 100 / n; }
KERNEL shift(int* x, int n) { if (CULPRIT) *x = 1u << n; }
KERNEL skip_barrier(int* x, int n) { if (!CULPRIT) __syncthreads(); }
KERNEL other_barrier(int* x, int n) {
    if (!CULPRIT) __syncthreads();
    else __syncthreads();
}
KERNEL lone_shuffle(int* x, int n) { if (CULPRIT) *x = __shfl_sync(~0u, n, 0); __syncthreads(); }
KERNEL masked_shuffle(int* x, int n) { if (CULPRIT) *x = __shfl_sync(n, n, 0); }
KERNEL spin(int* x, int n) { if (CULPRIT) while (*(volatile int*)x != n) __nanosleep(20); }
KERNEL busy(int* x, int n) { if (CULPRIT) while (*(volatile int*)x != n) {} }
"""
NAMES = [line.split()[1].split("(")[0] for line in SOURCE.splitlines() if line.startswith("KERNEL")]
SOURCE = SOURCE.replace("\nKERNEL", '\nextern "C" __global__ void __launch_bounds__(256)')

# fmt: off
MATH = {
    **{name: getattr(np, name) for name in (
        "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fmod", "exp", "exp2",
        "expm1", "log", "log2", "log10", "log1p", "pow", "sin", "cos", "tan", "asin", "acos",
        "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "hypot", "cbrt",
        "nextafter",
    )},
    "erf": scipy.special.erf, "erfc": scipy.special.erfc, "lgamma": scipy.special.gammaln,
}
# fmt: on


def math_source(c_type, suffix):
    calls = [f"{name}{suffix}({', '.join('xy'[: f.nin])})" for name, f in MATH.items()]
    calls.append(f"fma{suffix}(x, y, x)")
    calls.append("__int_as_float(__float_as_int(x) + (1 << 23))")
    calls.append("__longlong_as_double(__double_as_longlong(x) + (1ll << 52))")
    body = "".join(f"    *out++ = {call};\n" for call in calls)
    return (
        f'extern "C" __global__ void all({c_type}* out) {{\n'
        f"    {c_type} x = out[0], y = out[1];\n{body}}}"
    )


class Rig:
    """A fresh device with SOURCE loaded, and shorter ways to use it."""

    def __init__(self, reverse=False, portable=False):
        self.device = SimDevice()
        self.device.reverse, self.device.portable = reverse, portable
        self.kernels = dict(
            zip(NAMES, self.device.load(SOURCE, NAMES, fastmath=False), strict=True)
        )

    def put(self, host):
        array = self.device.empty(host.shape, host.dtype)
        self.device.upload(array, host)
        return array

    def pointer(self, array):
        return np.uintp(self.device.address(array))

    def launch(self, name, blocks, threads, *arguments, cooperative=False):
        def convert(argument):
            if isinstance(argument, np.generic):
                return argument
            return np.int32(argument) if isinstance(argument, int) else self.pointer(argument)

        converted = [convert(argument) for argument in arguments]
        self.device.launch(self.kernels[name], blocks, threads, converted, cooperative=cooperative)

    def add(self, x, amount=1):
        self.launch("add", -(-x.size // 64), 64, x, x.size, np.int64(amount))

    def rotated(self, steps, absent=-1):
        x, arrivals = self.put(np.arange(256, dtype=np.int32)), self.put(np.zeros(1, np.uint32))
        self.launch("rotate", 4, 64, x, arrivals, steps, absent, cooperative=True)
        return x.get()

    def check_works(self):
        np.testing.assert_array_equal(self.rotated(3), np.roll(np.arange(256), -3 * 64))


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture(params=["forward", "reverse", "ucontext"])
def any_rig(request):
    return Rig(reverse=request.param == "reverse", portable=request.param == "ucontext")


def test_elementwise_kernel_receives_each_kind_of_argument(any_rig):
    x = any_rig.put(np.arange(1001, dtype=np.float32) * 2**20)
    any_rig.add(x, -(2**33))
    np.testing.assert_array_equal(x.get(), np.arange(1001) * 2**20 - 2**33)


@pytest.mark.parametrize("reverse", [False, True])
def test_reduction_is_right_only_with_its_barrier(reverse):
    rig, host = Rig(reverse), np.arange(768.0)
    x, out = rig.put(host), rig.put(np.zeros(3))
    rig.launch("sums", 3, 256, x, out, 1)
    np.testing.assert_array_equal(out.get(), host.reshape(3, -1).sum(1))
    rig.launch("sums", 3, 256, x, out, 0)
    assert np.isnan(out.get()).all() != reverse  # in reverse, thread 0 happens to read last


def test_shuffles_respect_widths_and_masks(any_rig):
    out, lane = any_rig.put(np.zeros((3, 32), np.int64)), np.arange(32)
    any_rig.launch("shuffles", 1, 32, out)
    down = np.where(lane % 8 < 5, lane + 3, lane) + 2**40
    np.testing.assert_array_equal(
        out.get(), [down, lane // 16 * 16 + 2, np.where(lane < 4, lane ^ 1, -1)]
    )


def test_blocks_keep_their_shared_memory_over_many_grid_barriers(any_rig):
    steps = 5 if any_rig.device.portable else 1501
    np.testing.assert_array_equal(any_rig.rotated(steps), np.roll(np.arange(256), -64))


@pytest.mark.parametrize(("order", "last"), [("forward", 119), ("reverse", 0)])
def test_environment_chooses_the_order(monkeypatch, order, last):
    monkeypatch.setenv("LAZYTENSOR_SIM_ORDER", order)
    rig = Rig(SimDevice().reverse)
    out = rig.put(np.zeros((), np.int32))
    rig.launch("last_writer", 3, 40, out)
    assert out.get() == last


def test_unknown_order_is_refused(monkeypatch):
    monkeypatch.setenv("LAZYTENSOR_SIM_ORDER", "sideways")
    with pytest.raises(ValueError, match="forward or reverse"):
        SimDevice()


@pytest.mark.parametrize(
    ("dtype", "c_type", "suffix"),
    [(np.float32, "float", "f"), (np.float32, "float", ""), (np.float64, "double", "")],
)
def test_math_functions_agree_with_numpy(rig, dtype, c_type, suffix):
    (kernel,) = rig.device.load(math_source(c_type, suffix), ["all"], fastmath=False)
    x, y = dtype(0.625), dtype(-1.5)
    with np.errstate(invalid="ignore"):
        expected = [f(*(x, y)[: f.nin]) for f in MATH.values()] + [x * y + x, 2 * x, 2 * x]
    out = rig.put(np.resize([x, y], len(expected)))
    rig.device.launch(kernel, 1, 1, [rig.pointer(out)])
    np.testing.assert_allclose(out.get(), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "source",
    [SOURCE, math_source("float", "f"), math_source("double", "")],
    ids=["kernels", "float", "double"],
)
def test_nvrtc_accepts_the_same_source(source):
    try:
        cubin = nvrtc.compile_cubin(source, 80, fastmath=False)
    except BackendUnavailableError:
        pytest.skip("NVRTC is not installed")
    assert cubin.read_bytes().startswith(b"\x7fELF")


FAULTS = [
    ("store", 8, "out-of-bounds access"),
    ("vector_load", 1, "misaligned access"),
    ("vector_store", 2, "misaligned access"),
    ("shared_store", 4, "array index out of bounds"),
    ("square", 50_000, "signed overflow"),
    ("divide", 0, "division by zero"),
    ("shift", 32, "shift count"),
    ("skip_barrier", 0, "divergent barrier"),
    ("other_barrier", 0, "divergent barrier"),
    ("lone_shuffle", 0, "divergent shuffle: a lane in its mask never arrives"),
    ("masked_shuffle", 1, "divergent shuffle: lane not in its mask"),
    ("masked_shuffle", 1 << 5, "divergent shuffle: the lane it reads is inactive"),
    ("spin", 1, "spin in a launch that is not cooperative"),
    ("busy", 1, "still running at the time limit"),
]


def check_fault(rig, name, n, message):
    x = rig.put(np.zeros(8, np.int32))
    usual, rig.device.time_limit = rig.device.time_limit, 0.05 if name == "busy" else 10
    with pytest.raises(KernelFault, match=f"{name}: {message}.*block 1, thread 5"):
        rig.launch(name, 2, 64, x, n)
    rig.device.time_limit = usual
    rig.check_works()


@pytest.mark.parametrize("portable", [False, True], ids=["native", "ucontext"])
@pytest.mark.parametrize(("name", "n", "message"), FAULTS)
def test_fault_names_its_thread_and_leaves_the_simulator_working(name, n, message, portable):
    check_fault(Rig(portable=portable), name, n, message)


def test_fault_names_its_source_line(rig):
    line = next(i for i, text in enumerate(SOURCE.splitlines(), 1) if " square(" in text)
    with pytest.raises(KernelFault, match=rf"line {line}\."):
        rig.launch("square", 2, 64, rig.put(np.zeros(1, np.int32)), 50_000)


def test_reverse_order_guards_the_start():
    check_fault(Rig(reverse=True), "store", -1, "out-of-bounds access")


def test_write_between_the_end_and_the_guard_page_is_caught(any_rig):
    x = any_rig.put(np.zeros(5, np.int32))
    with pytest.raises(KernelFault, match="just past argument 0"):
        any_rig.launch("store", 2, 64, x, 5)
    any_rig.launch("store", 2, 64, x, 4)
    assert x.get()[4] == 7


def test_grid_barrier_that_a_block_misses_is_a_deadlock(any_rig):
    with pytest.raises(KernelFault, match=r"deadlock.*block \d, thread 0"):
        any_rig.rotated(1, absent=2)
    any_rig.check_works()


@pytest.mark.parametrize(
    "compiler", ["g++", "clang++", pytest.param("zig", marks=pytest.mark.full)]
)
def test_each_compiler_catches_every_fault(monkeypatch, compiler):
    if compiler == "zig" and (wheel := importlib.util.find_spec("ziglang")):
        compiler = f"{Path(wheel.origin).with_name('zig')} c++"
    elif not shutil.which(compiler) or compiler == "zig":
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CXX", compiler)
    rig = Rig()
    for fault in FAULTS:
        check_fault(rig, *fault)


def test_fresh_memory_is_poisoned(rig):
    assert np.isnan(rig.device.empty((3, 5), np.dtype(np.float64)).get()).all()
    out = rig.put(np.zeros(64, np.float32))
    rig.launch("unwritten_shared", 2, 32, out)
    assert np.isnan(out.get()).all()


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_arrays_are_aligned_and_apart_from_the_host(any_rig, shape):
    host = np.ones(shape, np.complex64)
    array = any_rig.put(host)
    host[...] = 2
    array.get()[...] = 3
    np.testing.assert_array_equal(array.get(), np.ones(shape, np.complex64), strict=True)
    assert (array.ndim, array.nbytes) == (host.ndim, host.nbytes)
    assert any_rig.device.address(array) % 16 == 0
    assert array.__dlpack_device__() == (12, 0)
    assert any_rig.device.adopt(array) is array
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(array)
    with pytest.raises(TypeError, match="not on the simulated device"):
        any_rig.device.adopt(host)


def test_upload_neither_casts_nor_broadcasts(rig):
    array = rig.put(np.zeros(4))
    with pytest.raises(TypeError):
        rig.device.upload(array, np.zeros(4, np.float32))
    with pytest.raises(ValueError, match="shape"):
        rig.device.upload(array, np.zeros(1))


def test_capacity_counts_only_live_arrays(rig):
    rig.device.capacity = 3000
    first = rig.put(np.zeros(250))
    with pytest.raises(MemoryError, match="2,000 bytes"):
        rig.put(np.zeros(250))
    del first
    assert rig.put(np.zeros(250)).nbytes == 2000


def test_launch_checks_its_arguments(rig):
    x, host = rig.put(np.zeros(4, np.float32)), np.zeros(4, np.float32)
    add, pointer = rig.kernels["add"], rig.pointer(x)
    with pytest.raises(TypeError, match="takes 3 arguments, not 2"):
        rig.device.launch(add, 1, 32, [pointer, np.int32(4)])
    for wrong in 4, np.int64(4), np.uint32(4), np.float32(4):
        with pytest.raises(TypeError, match="Argument 1 of add must be a NumPy int32"):
            rig.device.launch(add, 1, 32, [pointer, wrong, np.int64(1)])
    with pytest.raises(KernelFault, match="argument 0 is not within live device memory"):
        rig.launch("add", 1, 32, np.uintp(host.ctypes.data), 4, np.int64(1))
    rig.launch("add", 1, 32, pointer + np.uintp(8), 2, np.int64(1))
    assert x.get().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("blocks", "threads", "cooperative"),
    [(0, 32, False), (2**31, 32, False), (1, 0, False), (1, 257, False), (5, 32, True)],
)
def test_launch_checks_its_limits(rig, blocks, threads, cooperative):
    assert rig.device.resident_blocks(rig.kernels["last_writer"], 256) == 4
    with pytest.raises(ValueError, match="cannot run as"):
        rig.launch("last_writer", blocks, threads, np.uintp(0), cooperative=cooperative)


def test_counters_count_and_reset(rig):
    x = rig.put(np.zeros(10, np.float32))
    rig.add(x)
    replay = rig.device.capture(lambda: (rig.add(x), rig.add(x)))
    replay()
    x.get()
    assert rig.device.counters == Counters(
        launches=1,
        graph_launches=1,
        uploads=1,
        downloads=1,
        uploaded_bytes=40,
        downloaded_bytes=40,
        synchronisations=1,
        allocations=1,
        kernels={"add": 3},
    )
    rig.device.counters.reset()
    assert rig.device.counters == Counters()


def test_capture_runs_nothing_and_freezes_arguments(rig):
    x = rig.put(np.zeros(1, np.float32))
    arguments = [rig.pointer(x), np.int32(1), np.int64(5)]
    replay = rig.device.capture(lambda: rig.device.launch(rig.kernels["add"], 1, 32, arguments))
    arguments[2] = np.int64(100)
    assert x.get() == 0
    replay()
    replay()
    assert x.get() == 10
    del x
    with pytest.raises(KernelFault, match="argument 0 is not within live device memory"):
        replay()


def test_capture_refuses_transfers_and_library_calls(rig):
    device, x = rig.device, rig.put(np.zeros(1))
    types, at = (Type(x.shape, x.dtype),), device.address(x)
    sort = Invocation(Sort(gives_order=False), types, types)
    for work, error in [
        (x.get, RuntimeError),
        (lambda: device.upload(x, np.zeros(1)), RuntimeError),
        (lambda: device.call(sort, [at, at]), NotImplementedError),
        (lambda: device.empty((1,), x.dtype), RuntimeError),
        (lambda: device.plan_product(Gemm(x.dtype, 1, 1, 1, 1, False, False)), RuntimeError),
        (lambda: device.load(SOURCE, NAMES, fastmath=False), RuntimeError),
        (device.is_busy, RuntimeError),
        (device.capture(lambda: None), RuntimeError),
    ]:
        with pytest.raises(error, match="during stream capture"):
            device.capture(work)
    rig.check_works()


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_gemm_multiplies_device_memory(rig, transpose_a, transpose_b):
    a, b = np.arange(24).reshape(2, 3, 4) + 1j, np.arange(40).reshape(2, 4, 5) - 2j
    arrays = [
        rig.put(a.mT.copy() if transpose_a else a),
        rig.put(b.mT.copy() if transpose_b else b),
        rig.device.empty((2, 3, 5), a.dtype),
    ]
    addresses = [rig.device.address(array) for array in arrays]

    def multiply(batch):
        plan = rig.device.plan_product(Gemm(a.dtype, batch, 3, 5, 4, transpose_a, transpose_b))
        scratch = rig.device.empty((plan.scratch_bytes,), np.dtype(np.uint8))
        plan.queue(addresses, rig.device.address(scratch))

    multiply(2)
    np.testing.assert_array_equal(arrays[2].get(), a @ b)
    assert rig.device.counters.library_calls == 1
    with pytest.raises(KernelFault, match="not within live device memory"):
        multiply(3)


DECIDE = """
extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void decide(const float *x, long long condition) {
    cudaGraphSetConditional(condition, *x < 3);
}
extern "C" __global__ void narrow(float *x) { x[1] = (unsigned char)x[0]; }
"""


def test_conditional_nodes_keep_cudas_rules(rig):
    device, x = rig.device, rig.put(np.zeros(1, np.float32))
    (kernel,) = device.load(DECIDE, ["decide"], fastmath=False)

    def decide(condition):
        device.launch(kernel, 1, 1, [rig.pointer(x), np.int64(condition)])

    def loop(opens=True, closes=True, nodes=1, inside=lambda: None):
        condition = device.new_condition()

        def body():
            rig.add(x), inside(), closes and decide(condition)

        opens and decide(condition)
        for _ in range(nodes):
            device.conditional(condition, body, repeats=True)

    device.capture(loop)()
    assert x.get() == 3
    for missing in "opens", "closes":
        device.upload(x, np.zeros(1, np.float32))
        with pytest.raises(KernelFault, match="before a kernel set its condition"):
            device.capture(functools.partial(loop, **{missing: False}))()
            x.get()
    message = Invocation(Allreduce(None), (), ())
    for fault, complaint in [
        ({"nodes": 0}, "no node uses"),
        ({"nodes": 2}, "serves one node"),
        ({"inside": lambda: device.call(message, [])}, "may not hold"),
        ({"inside": x.get}, "during stream capture"),
    ]:
        with pytest.raises(RuntimeError, match=complaint):
            device.capture(functools.partial(loop, **fault))
    with pytest.raises(RuntimeError, match="needs a capture"):
        loop()


def test_a_cast_that_a_gpu_would_saturate_is_a_fault(rig):
    (kernel,) = rig.device.load(DECIDE, ["narrow"], fastmath=False)
    x = rig.put(np.float32([-1, 0]))
    with pytest.raises(KernelFault, match="cannot hold it"):
        rig.device.launch(kernel, 1, 1, [rig.pointer(x)])


def test_host_threads_share_the_device(rig):
    def work(_):
        x = rig.put(np.zeros(100, np.float32))
        replay = rig.device.capture(lambda: rig.add(x))
        for _ in range(10):
            replay()
            rig.check_works()
            with pytest.raises(KernelFault):
                rig.launch("store", 2, 64, x, 100)
        return x.get()

    with ThreadPoolExecutor(4) as pool:
        assert (np.array(list(pool.map(work, range(8)))) == 10).all()


def test_only_programs_count_as_compilations():
    device, before = open_device(), cache.counts.total()
    assert device is open_device()
    device.load(SOURCE, NAMES, fastmath=False, counted=False)
    device.load(SOURCE, NAMES, fastmath=False)
    assert cache.counts.total() == before + 1


def test_rejected_source_is_reported_at_its_own_line(rig):
    with pytest.raises(CompilerError, match=r"program\.cu:2.*missing"):
        rig.device.load('\nextern "C" __global__ void k() { missing(); }', ["k"], fastmath=False)
