"""Tiny programs with known answers, which a device must pass before a feature is used."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends.cuda.routines.fourier import Transform
from codegen.backends.device import Device
from codegen.backends.executable import Executable
from codegen.errors import BackendUnavailableError
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Node, Type
from codegen.graph.routine import Invocation, Sort
from codegen.graph.sharding.links import Link
from codegen.graph.sharding.messages import Allreduce
from codegen.options import LOOP_FORMS

Case = tuple[Graph, list[NDArray[Any]], NDArray[Any]]

_SIZE = 1280  # several blocks
_ITERATIONS = 35  # more than one captured graph


def _repeated(count: Node, x: Node, step: Callable[[Node, Node], Node]) -> Node:
    params = prim.fresh([count, x])
    return prim.loop([count, x], Graph.closing(params, [step(*params)]))[0]


def _mixed(_: Node, x: Node) -> Node:
    """Each element needs another block's, and everyone's sum."""
    total = prim.broadcast(prim.reduce("add", x, [0]), x.shape)
    return prim.elementwise("add", prim.flip(x, 0), total)


def _loop() -> Case:
    expected = start = np.arange(_SIZE)
    for _ in range(_ITERATIONS):
        expected = expected[::-1] + expected.sum()
    x = prim.placeholder(Type(start.shape, INDEX))
    result = _repeated(prim.constant(_ITERATIONS, INDEX), x, _mixed)
    return Graph.closing([x], [result]), [start], expected


def _nest() -> Case:
    """Of run-time length, around a persistent kernel if the device has those."""

    def step(counter: Node, x: Node) -> Node:
        return _repeated(counter, prim.call(Sort(gives_order=False), [x], [x.type])[0], _mixed)

    expected = start = np.arange(_SIZE)
    for counter in range(3):
        expected = np.sort(expected)
        for _ in range(counter):
            expected = expected[::-1] + expected.sum()
    count, x = prim.placeholder(Type((), INDEX)), prim.placeholder(Type(start.shape, INDEX))
    return Graph.closing([count, x], [_repeated(count, x, step)]), [np.array(3), start], expected


def _in_a_loop(start: NDArray[Any], step: Callable[[Node], Node], expected: NDArray[Any]) -> Case:
    """Twice, by a count that is an argument, so that the library is captured as programs do."""
    count, x = prim.placeholder(Type((), INDEX)), prim.placeholder(Type(start.shape, start.dtype))
    result = _repeated(count, x, lambda _, x: step(x))
    return Graph.closing([count, x], [result]), [np.array(2), start], expected


def _product(dtype: np.dtype[Any]) -> Case:
    """Of small integers, so that it is exact, with one operand transposed."""
    a = (np.arange(81).reshape(9, 9) % 7 * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    once = a.T @ a[::-1]
    return _in_a_loop(
        a, lambda x: prim.dot(prim.transpose(x, (1, 0)), prim.flip(x, 0)), once.T @ once[::-1]
    )


def _transform(dtype: np.dtype[Any]) -> Case:
    """It goes through each kind."""

    def step(x: Node) -> Node:
        (half,) = prim.call(Transform(dtype, (4,), False, True), [x], [Type((3, 3), dtype)])
        (x,) = prim.call(Transform(dtype, (4,), True, True), [half], [x.type])
        x = prim.cast(x, dtype)
        return prim.elementwise(
            "imag", *prim.call(Transform(dtype, (4,), False, False), [x], [x.type])
        )

    start = (np.arange(12).reshape(3, 4) ** 2).astype(prim.real_dtype(dtype))
    return _in_a_loop(start, step, np.fft.fft(4 * np.fft.fft(4 * start).imag).imag)


def _case(feature: str) -> Case:
    if feature in LOOP_FORMS:
        return _nest() if feature == "conditional" else _loop()
    library, _, dtype = feature.split()
    return {"cuBLAS": _product, "cuFFT": _transform}[library](np.dtype(dtype))


def run(feature: str, prepare: Callable[[Graph], Executable], device: Device) -> str | None:
    """What went wrong with a form of loop, or with a library in a dtype; None if nothing did."""
    graph, arguments, expected = _case(feature)
    what = f"the {feature} form of loops" if feature in LOOP_FORMS else feature
    try:
        (result,) = prepare(graph).run(arguments)
        error = abs(device.download(result) - expected).max()
        is_right = error <= (1e-6 * abs(expected).max() if feature.startswith("cuFFT") else 0)
    except MemoryError:
        raise
    except Exception as failure:  # drivers and libraries raise classes of their own
        if isinstance(failure, BackendUnavailableError) and feature in LOOP_FORMS:
            raise
        return f"{what} failed a small test ({type(failure).__name__}: {failure})"
    return None if is_right else f"{what} gave a wrong answer to a small test"


def replays_messages(link: Link, sum: Allreduce, device: Device) -> bool:
    """All ranks run this together, and get one verdict. None replays unless all have captured."""
    type = Type((1,), INDEX)
    own, total = device.empty(*type), device.empty(*type)

    def send() -> None:
        device.call(Invocation(sum, (type,), (type,)), [*map(device.address, (own, total))])

    device.upload(own, np.zeros(*type))
    send()
    device.upload(own, np.ones(*type))
    try:
        replay = device.capture(send)
    except RuntimeError:
        replay = None
    if not (link.is_unanimous(bool(replay)) and replay):
        return False
    replay()
    is_right = bool(device.download(total)[0] == sum.transport.size)
    return link.is_unanimous(is_right) and is_right
