"""A call inside the caller's own stream capture, and serial programs that the host takes over."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import lazytensor as lt
from codegen.backends import registry
from codegen.backends.cuda import serial
from codegen.backends.cuda.sim import KernelFault
from lazytensor._cli.known_answers import EAGER
from tests.helpers import assert_same, integers


def captured(device, function, *arguments):
    """The replay, and the arrays that it fills."""
    results = []
    function(*(x.copy() for x in arguments))
    return device.capture(lambda: results.append(function(*arguments))), results[0]


def until_large(xp, x):
    """Its length depends on the data, and its result ends up in either of two arrays."""
    return xp.while_loop(lambda x: xp.sum(x) < 9000, lambda x: xp.sort(x)[::-1] + xp.roll(x, 1), x)


def counted(xp, x):
    return xp.fori_loop(0, 601, lambda i, x: (xp.roll(x, 1) + i) % 7, x)


@pytest.mark.parametrize("program", [until_large, counted, lambda xp, x: x * 2 + xp.sum(x)])
def test_a_call_can_be_captured_and_replayed_on_new_data(program, gpu):
    device, x = registry.open_device(gpu), lt.to_device(np.ones(301), gpu)
    replay, result = captured(device, lt.jit(lambda x: program(lt, x)), x)
    gc.collect()  # the function is gone, and the graph must not miss it
    for scale in 1, 2:
        data = scale * (1 + abs(integers(301)))
        device.upload(x, data)
        replay()
        assert_same(lt.to_host(result), program(EAGER, data))


def test_a_compiled_function_updates_its_argument_at_each_replay(gpu):
    @lt.compile(strict=True)
    def smooth(u):
        for _ in range(3):
            u[1:-1] = u[2:] + u[:-2]

    u = lt.to_device(expected := integers(50), gpu)
    replay, _ = captured(registry.open_device(gpu), smooth, u)
    for _ in range(2):
        replay(), smooth.__wrapped__(expected)
    assert_same(lt.to_host(u), expected)


def test_a_failed_check_in_a_replay_is_an_assertion_with_its_line(simulator):
    x, index = lt.to_device((integers(9), np.array([1, 2])), "cuda-sim")
    replay, result = captured(simulator, lt.jit(lambda x, index: x[index]), x, index)
    replay()
    assert_same(result.get(), integers(9)[1:3])
    simulator.upload(index, np.array([1, 9]))
    with pytest.raises(KernelFault, match=r"(?s)IndexError: .*test_placement\.py"):
        replay()


def test_what_a_capture_cannot_hold_is_refused_at_its_line(simulator, monkeypatch):
    x = lt.to_device(np.ones((20, 20)), "cuda-sim")
    with pytest.raises(RuntimeError, match=r"(?s)has not yet run.*once"):
        simulator.capture(lambda: lt.jit(lt.fft.fft)(x))
    with pytest.raises(RuntimeError, match=r"(?s)Python must call svd.*test_placement\.py"):
        captured(simulator, lt.jit(lambda x: lt.linalg.svd(x)[1]), x)
    with pytest.raises(RuntimeError, match="cannot come to the host during stream capture"):
        captured(simulator, lt.jit(lambda x: x + 1, backend="cuda-sim"), np.ones(3))
    monkeypatch.setattr(simulator, "properties", replace(simulator.properties, conditional=False))
    x = lt.to_device(np.ones(301), "cuda-sim")
    with pytest.raises(RuntimeError, match=r"(?s)CUDA 12\.4.*test_placement\.py"):
        captured(simulator, lt.jit(lambda x: until_large(lt, x)), x)
    replay, result = captured(simulator, lt.jit(lambda x: counted(lt, x)), x)
    replay()
    assert_same(result.get(), counted(EAGER, np.ones(301)))


def test_kernels_go_with_their_function(simulator, monkeypatch):
    loaded, load = [], simulator.load
    run = lt.jit(lambda x: until_large(lt, x), backend="cuda-sim")
    lt.jit(lambda x: until_large(lt, x), backend="cuda-sim")(np.ones(301))  # the device's own tests

    def noting(*arguments, **options):
        kernels = load(*arguments, **options)
        loaded.extend(map(weakref.ref, kernels))
        return kernels

    monkeypatch.setattr(simulator, "load", noting)
    run(np.ones(301))
    assert loaded and all(each() for each in loaded)
    del run
    gc.collect()
    assert not any(each() for each in loaded)


def recurrence(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] * x[i] % 7 + 1


def rows(x):
    for i in range(len(x)):
        for j in range(1, x.shape[1]):
            x[i, j] = x[i, j - 1] * x[i, j] % 7 + 1


def ragged(x):
    for k in range(1, 40):
        x[0, 0] += x[x > k % 5].sum() % 3


@pytest.mark.parametrize(
    ("function", "shape", "is_on_host"),
    [
        (recurrence, 100_000, True),
        (recurrence, 50, False),
        (rows, (4000, 40), False),
        (ragged, (100, 100), False),
    ],
)
def test_only_long_serial_work_goes_to_the_host(
    function, shape, is_on_host, simulator, monkeypatch
):
    monkeypatch.setattr(serial, "WORTHWHILE", 1e-3)
    x, run = (
        lt.to_device(expected := integers(shape), "cuda-sim"),
        lt.compile(function, strict=True),
    )
    plan = run.explain(x)
    assert ("the host runs it" in str(plan)) == is_on_host
    assert not plan.host_syncs_per_iteration
    simulator.counters.reset()
    run(x), function(expected)
    assert bool(simulator.counters.kernels) != is_on_host
    assert_same(x.get(), expected)
    if function is rows:  # each row has a thread
        assert max(each.blocks for each in plan.modelled().kernels) > 1
