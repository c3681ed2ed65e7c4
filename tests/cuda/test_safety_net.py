"""A device that gets a feature wrong loses that feature, and a wrong kernel is caught."""

import dataclasses
import functools
import re
import sys

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends.cuda import cupy_device, libraries, runtime
from codegen.backends.cuda.sim import KernelFault
from codegen.backends.device import Queued
from codegen.errors import BackendUnavailableError
from lazytensor._cli.known_answers import EAGER
from tests.helpers import assert_same, compiled, integers


@pytest.fixture
def untested(simulator, monkeypatch):
    """The simulator, as a device that has not been met before."""
    monkeypatch.setattr(runtime, "_verdicts", {})
    return simulator


def loop(xp, x):
    return xp.fori_loop(0, 40, lambda _, x: (x[::-1] + xp.sum(x)) % 101, x)


def refuse(*arguments, **keywords):
    raise RuntimeError("operation not supported")


def break_feature(device, feature, raises, monkeypatch):
    launch = device.launch

    def broken_launch(kernel, blocks, threads, arguments, *, cooperative=False):
        if cooperative and raises:
            refuse()
        if not cooperative:
            launch(kernel, blocks, threads, arguments)

    def broken_capture(work):
        replay = type(device).capture(device, work)
        return lambda: (replay(), setattr(device, "download", garbled))

    def garbled(array):
        host = type(device).download(device, array)
        if host.size < 1000:  # the state
            return host
        del device.download
        return host + 1

    if feature == "persistent":
        monkeypatch.setattr(device, "launch", broken_launch)
    elif feature == "graph":
        monkeypatch.setattr(device, "capture", refuse if raises else broken_capture)
    elif feature == "conditional":
        once = functools.partial(type(device).conditional, device, repeats=False)
        monkeypatch.setattr(device, "conditional", refuse if raises else lambda *x, **_: once(*x))
    else:
        idle = Queued(0, lambda *_: None)
        monkeypatch.setattr(device, feature, refuse if raises else lambda _: idle)


@pytest.mark.parametrize(("raises", "complaint"), [(True, "not supported"), (False, "wrong")])
@pytest.mark.parametrize(
    ("feature", "instead"),
    [("persistent", "graphs"), ("conditional", "graphs"), ("graph", "plain launches")],
)
def test_a_broken_form_gives_way_to_the_next(
    feature, instead, raises, complaint, untested, monkeypatch
):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", feature)
    break_feature(untested, feature, raises, monkeypatch)
    x, run = integers(1101), lt.jit(lambda x: loop(lt, x), backend="cuda-sim")
    with pytest.warns(RuntimeWarning, match=f"the {feature} form.*{complaint}.*{instead}"):
        assert_same(run(x), loop(EAGER, x))
    assert f"{instead}, because" in str(run.explain(x))


@pytest.mark.parametrize("raises", [True, False])
def test_a_broken_transform_gives_way_to_cupys(raises, untested, monkeypatch):
    break_feature(untested, "plan_fft", raises, monkeypatch)
    x, run = integers((6, 10)), lt.jit(lambda x: lt.fft.irfft2(lt.fft.rfft2(x)), backend="cuda-sim")
    with pytest.warns(RuntimeWarning, match="cuFFT in complex128.*CuPy's transforms"):
        np.testing.assert_allclose(run(x), x, atol=1e-12)


def test_a_graph_that_cannot_be_built_gives_way_before_anything_runs(simulator, monkeypatch):
    def sorts(xp, x, n):
        return xp.fori_loop(0, n, lambda _, x: xp.sort(x * 7 % 101)[::-1], x)

    x = integers(300)
    assert_same(compiled("cuda-sim", sorts, x, 3), sorts(EAGER, x, 3))
    monkeypatch.setattr(simulator, "conditional", refuse)
    with pytest.warns(RuntimeWarning, match="conditional form could not be built"):
        assert_same(compiled("cuda-sim", sorts, x, 3), sorts(EAGER, x, 3))


@pytest.mark.parametrize("raises", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_broken_library_gives_way_to_generated_products(dtype, raises, untested, monkeypatch):
    break_feature(untested, "plan_product", raises, monkeypatch)
    a = integers((104, 104), dtype) * (1 + 1j if dtype == "complex128" else 1)
    run = lt.jit(lambda a: a @ a, backend="cuda-sim")
    assert "library product" in str(run.explain(a))
    with pytest.warns(RuntimeWarning, match=f"cuBLAS in {dtype}.*generated products"):
        assert_same(run(a), a @ a)
    assert "library product" not in str(run.explain(a))


def test_a_feature_is_tested_once_for_a_device(untested, monkeypatch, recwarn):
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", "graph")
    monkeypatch.setattr(untested, "capture", refuse)
    for _ in range(2):
        assert_same(compiled("cuda-sim", loop, integers(1101)), loop(EAGER, integers(1101)))
    assert len(recwarn) == 1


@pytest.mark.parametrize(
    ("forced", "choice"), [("", "captured graphs"), ("persistent", "one block")]
)
def test_a_device_without_cooperative_launch_is_not_asked_for_one(
    forced, choice, untested, monkeypatch, recwarn
):
    properties = dataclasses.replace(untested.properties, cooperative=False)
    monkeypatch.setattr(untested, "properties", properties)
    monkeypatch.setenv("LAZYTENSOR_CUDA_LOOP", forced)
    break_feature(untested, "persistent", True, monkeypatch)
    x, run = integers(10_000), lt.jit(lambda x: loop(lt, x), backend="cuda-sim")
    assert_same(run(x), loop(EAGER, x))
    assert choice in str(run.explain(x))
    assert not recwarn


def caught_when_edited(pattern, replacement, function, x, device, monkeypatch):
    """Whether, in either order of threads, the edited kernels fault or change their answer."""
    expected, load = function(EAGER, x), device.load
    assert_same(compiled("cuda-sim", function, x), expected)

    def load_edited(source, names, **options):
        edited, count = re.subn(pattern, replacement, source, count=1)
        assert count == 1
        return load(edited, names, **options)

    monkeypatch.setattr(device, "load", load_edited)
    for reverse in False, True:
        monkeypatch.setattr(device, "reverse", reverse)
        try:
            if not np.array_equal(compiled("cuda-sim", function, x), expected):
                return "wrong answer"
        except KernelFault as fault:
            return str(fault)
    return None


def transposed(xp, a):
    return a.T + xp.ones(a.T.shape)


@pytest.mark.parametrize(
    ("pattern", "function", "shape"),
    [
        (r"(?s)(while \(s\d+ <.*?)lt_barrier\(&state->arrivals\);", loop, 10_000),
        (r"(cells\[threadIdx.x\] = value;\s*)__syncthreads\(\);", loop, 10_000),
        (r"()__syncthreads\(\);", transposed, (67, 45)),
    ],
    ids=["grid", "fold", "tile"],
)
def test_the_simulator_catches_a_removed_barrier(pattern, function, shape, simulator, monkeypatch):
    assert caught_when_edited(pattern, r"\1", function, integers(shape), simulator, monkeypatch)


def test_the_simulator_catches_an_overrun(simulator, monkeypatch):
    def double(xp, x):
        return x * 2

    edit = r"chunk < (\d+)", r"chunk < \1 + 1"
    fault = caught_when_edited(*edit, double, integers(2048), simulator, monkeypatch)
    assert re.search(r"launch_k0: out-of-bounds", fault)


def call_on_cuda():
    return lt.jit(lambda x: x + 1, backend="cuda")(np.ones(3))


def test_a_call_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailableError, match=r"needs CuPy.*pip install"):
        call_on_cuda()


def test_a_call_without_a_driver_says_what_to_check(monkeypatch):
    cuda = pytest.importorskip("cupy").cuda

    def no_driver():
        raise cuda.runtime.CUDARuntimeError(35)

    monkeypatch.setattr(cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(BackendUnavailableError, match=r"InsufficientDriver.*nvidia-smi"):
        call_on_cuda()


def test_a_call_without_nvrtc_says_what_to_install(monkeypatch):
    cuda = pytest.importorskip("cupy").cuda
    monkeypatch.setattr(cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setattr(cuda.runtime, "driverGetVersion", lambda: 12000)
    facts = dict.fromkeys(["major", "minor", "multiProcessorCount", "cooperativeLaunch"], 1)
    monkeypatch.setattr(cuda.runtime, "getDeviceProperties", lambda _: {"name": b""} | facts)
    monkeypatch.setattr(libraries, "load", libraries.load.__wrapped__)
    monkeypatch.setattr(cupy_device, "_device", cupy_device._device.__wrapped__)
    with pytest.raises(BackendUnavailableError, match=r"NVRTC.*pip install"):
        call_on_cuda()


def test_arguments_on_two_devices_are_refused(simulator, monkeypatch):
    x, y = lt.to_device([np.ones(3), np.ones(3)], "cuda-sim")
    y.__dlpack_device__ = lambda: (x.__dlpack_device__()[0], 1)
    with pytest.raises(ValueError, match=r"(?s)two devices, cuda-sim:0 and cuda-sim:1.*Copy them"):
        lt.jit(lambda x, y: x + y)(x, y)
