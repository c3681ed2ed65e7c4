"""What only a real GPU can show: CuPy's layouts and streams, and other libraries' arrays."""

import numpy as np
import pytest

import lazytensor as lt
from lazytensor._cli.known_answers import EAGER
from tests.conftest import BACKENDS
from tests.helpers import assert_same, integers

if "cuda" not in BACKENDS:
    pytest.skip("needs a GPU", allow_module_level=True)

import cupy

pytestmark = pytest.mark.gpu

VIEWS = {
    "strided": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1],
    "misaligned": lambda a: a.reshape(-1)[1:4097],
    "fortran": lambda a: a.T,
    "broadcast": lambda a: cupy.broadcast_to(a[0], a.shape),
    "0-d": lambda a: a[1, 1],
    "empty": lambda a: a[:0],
}


def loop(xp, x):
    return xp.fori_loop(0, 70, lambda _, x: (x[::-1] + xp.max(x)) % 101, x)


def keep_the_stream_busy():
    a = cupy.ones(1 << 26, "float32")
    for _ in range(200):
        a += 1


@pytest.mark.parametrize("view", VIEWS)
def test_any_layout_of_a_cupy_array_is_right(view):
    x = VIEWS[view](cupy.asarray(integers((70, 90), "float32")))
    before = x.get()
    result = lt.jit(lambda x: x * 2 + 1)(x)
    assert isinstance(result, cupy.ndarray)
    assert_same((result.get(), x.get()), (before * 2 + 1, before))


def test_work_is_ordered_on_the_callers_stream(form):
    start, run = integers(100_000, "float32"), lt.jit(lambda x: loop(lt, x))
    for _ in range(3):  # later calls reuse what was captured for another stream
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(start)
            keep_the_stream_busy()
            x += 1
            assert_same((run(x) + 1).get(), loop(EAGER, start + 1) + 1)


def test_memory_comes_from_cupys_pool():
    x, pool = cupy.ones(1 << 20), cupy.get_default_memory_pool()
    before = pool.used_bytes()
    result = lt.jit(lambda x: x + 1)(x)
    assert pool.used_bytes() - before >= result.nbytes


def test_more_memory_than_any_device_has_is_a_memory_error():
    with pytest.raises(MemoryError, match="has no room for"):
        lt.jit(lambda x: lt.outer(x, x))(cupy.ones(1 << 20))


def test_an_array_of_more_than_two_to_the_31_elements():
    size = 2**31 + 4100
    if cupy.cuda.Device().mem_info[0] < 3 * size:
        pytest.skip("needs 6 GB of free device memory")
    x = cupy.zeros(size, "int8")
    x[-1] = 5
    mirrored, total = lt.jit(lambda x: (x[::-1] + 1, x.sum()))(x)
    assert [int(each) for each in (mirrored[0], mirrored[-1], total)] == [6, 1, 5]


def test_a_call_runs_on_its_arguments_device():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x = cupy.asarray(integers(5000))
    result = lt.jit(lambda x: loop(lt, x))(x)
    assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_same(lt.to_host(result), loop(EAGER, integers(5000)))
    with pytest.raises(ValueError, match="two devices"):
        lt.jit(lambda x, y: x + y)(x, cupy.ones(5000))


def test_torch_tensors_go_in_and_out_without_a_copy():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(5000.0, device="cuda") * 2
        assert lt.to_device(x).data.ptr == x.data_ptr()
        result = lt.jit(lambda x: x + 1)(x)
        back = torch.from_dlpack(result)
        assert back.data_ptr() == result.data.ptr
        assert_same(back.cpu().numpy(), np.arange(5000, dtype=np.float32) * 2 + 1)


def test_jax_arrays_go_in_and_out_without_a_copy(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA")
    x = jax.numpy.arange(5000, dtype="float32") * 2
    assert lt.to_device(x).data.ptr == x.unsafe_buffer_pointer()
    result = lt.jit(lambda x: x + 1)(x)
    back = jax.numpy.from_dlpack(result)
    assert back.unsafe_buffer_pointer() == result.data.ptr
    assert_same(np.asarray(back), np.arange(5000, dtype=np.float32) * 2 + 1)


@pytest.mark.parametrize("mode", ["Relaxed", "Global"])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_call_joins_the_callers_own_capture(mode, non_blocking):
    def solve(xp, x):
        def step(x):
            return xp.sort(x) + xp.rint(xp.fft.ifft(xp.fft.fft(x)).real) + (x @ x) % 3

        return xp.while_loop(lambda x: xp.sum(x) < 1e7, step, x)

    start, run = 1 + abs(integers((131, 131))), lt.jit(lambda x: solve(lt, x))
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        run(x := cupy.ones(start.shape))
        stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
        result = run(x)
        graph = stream.end_capture()
        x.set(start)
        graph.launch()
        assert_same(result.get(), solve(EAGER, start))
