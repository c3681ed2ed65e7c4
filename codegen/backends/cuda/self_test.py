"""Tiny programs with known answers, which a device must pass before a feature is used."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.backends.device import Device
from codegen.backends.executable import Executable
from codegen.errors import BackendUnavailableError
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Graph, Type

Case = tuple[Graph, list[NDArray[Any]], NDArray[Any]]

_SIZE = 4096  # several blocks
_ITERATIONS = 35  # more than one captured graph


def _loop() -> Case:
    """Each iteration needs its neighbours' elements and everyone's sum."""
    start = np.arange(_SIZE)
    counter, x = prim.placeholder(Type((), INDEX)), prim.placeholder(Type(start.shape, INDEX))
    total = prim.broadcast(prim.reduce("add", x, [0]), x.shape)
    mirrored = prim.flip(x, 0)
    body = Graph.closing([counter, x], [prim.elementwise("add", mirrored, total)])
    expected = start
    for _ in range(_ITERATIONS):
        expected = expected[::-1] + expected.sum()
    results = prim.loop([prim.constant(_ITERATIONS, INDEX), x], body)
    return Graph.closing([x], results), [start], expected


def _product(dtype: np.dtype[Any]) -> Case:
    """Of small integers, so that it is exact, with one operand transposed."""
    factor = 1 + 2j if dtype.kind == "c" else 1
    a, b = ((np.arange(9 * n).reshape(9, n) % 7 * factor).astype(dtype) for n in (10, 11))
    x, y = (prim.placeholder(Type(each.shape, dtype)) for each in (a, b))
    return Graph.closing([x, y], [prim.dot(prim.transpose(x, (1, 0)), y)]), [a, b], a.T @ b


def run(feature: str, prepare: Callable[[Graph], Executable], device: Device) -> str | None:
    """What went wrong with a loop form, or with cuBLAS for a dtype; None if nothing did."""
    is_form = feature in ("persistent", "graph")
    graph, arguments, expected = _loop() if is_form else _product(np.dtype(feature))
    what = f"the {feature} form of loops" if is_form else f"cuBLAS in {feature}"
    try:
        (result,) = prepare(graph).run(arguments)
        is_right = np.array_equal(device.download(result), expected)
    except MemoryError:
        raise
    except Exception as error:  # drivers and libraries raise classes of their own
        if isinstance(error, BackendUnavailableError) and is_form:
            raise
        return f"{what} failed a small test ({type(error).__name__}: {error})"
    return None if is_right else f"{what} gave a wrong answer to a small test"
