"""Computes tensors that were built outside any trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen import threads
from codegen.backends import registry
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Node, rewrite, toposort
from lazytensor._compile.traced import Executables, Traced
from lazytensor._language import arrays, nests, scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.sources import Computed, Data, Named, State
from lazytensor._language.tensor import Tensor

MAX_PROGRAMS = 32  # each may hold an arena

_programs: dict[Any, Executables] = {}
_lock = threads.Lock()


def _sources(nodes: Sequence[Node]) -> list[Any]:
    return [node.source for node in toposort(nodes) if isinstance(node, ops.Input)]


def _compute(nodes: Sequence[Node], backend: str | None) -> list[Any]:
    """Runs `nodes` as a function of their data and numbers, so that new values reuse it."""

    def is_number(node: Node) -> bool:
        return (
            node.op == "const"
            and node.dtype.kind != "b"
            and prim.constant_value(node) not in (0, 1)
        )

    order = toposort(nodes)
    positions = {start for node in order if node.op == "update" for start in node.inputs[2:]}
    numbers = [node for node in order if is_number(node) and node not in positions]
    placeholders = [prim.placeholder(node.type) for node in numbers]
    outputs = rewrite(nodes, known=dict(zip(numbers, placeholders, strict=True)))
    traced = Traced(placeholders, outputs, backend=backend)
    key = traced.graph, traced.distributions, backend
    with _lock:
        _programs[key] = traced.executables = _programs.pop(key, {})
        if len(_programs) > MAX_PROGRAMS:
            del _programs[next(iter(_programs))]
    values = [np.asarray(prim.constant_value(node)) for node in numbers]
    return traced(values, traced.place(values))


def _values(tensors: Sequence[Tensor], backend: str | None) -> list[Any]:
    """Dense arrays that the caller must not change, as each tensor keeps its own."""
    nodes = [tensor._node for tensor in tensors]
    values = {
        x: data.array
        for x in nodes
        if isinstance(data := ops.source_of(x), Data) and data.is_snapshot
    }
    values |= {node: np.asarray(prim.constant_value(node)) for node in nodes if node.op == "const"}
    if pending := [node for node in dict.fromkeys(nodes) if node not in values]:
        values |= zip(pending, _compute(pending, backend), strict=True)
    for tensor, node in zip(tensors, nodes, strict=True):
        is_fixed = not any(isinstance(source, State) for source in _sources([node]))
        if is_fixed and node.op not in ("input", "const"):
            tensor._value = Computed(values[node], node).node
    return [values[node] for node in nodes]


def computed_in_numpy(tensor: Tensor) -> Any:
    """A constant that a trace needs at once, for which compiling would not pay."""
    return arrays.moved(_compute([tensor._node], "numpy")[0], None)


def value_of(tensor: Tensor, user: str, cure: str) -> NDArray[Any]:
    """For Python or NumPy, which ask through `user`. The array is not the caller's to change."""
    if (trace := scope.current()) and trace.writer:
        demanded: NDArray[Any] = trace.writer.demand(tensor)
        return demanded
    unknown = (Named, scope.Argument, State) if scope.current() else (Named, scope.Argument)
    if any(isinstance(source, unknown) for source in _sources([tensor._node])):
        raise TypeError(
            f"{user} needs a value, but this tensor is computed only when the function runs."
            f"\n{cure}"
        )
    value: NDArray[Any] = arrays.moved(_values([tensor], None)[0], None)
    return value


@public
def evaluate(*tensors: Any, backend: str | None = None) -> Any:
    """Computes tensors, or nests of them, in one program. One argument gives one result.

    A tensor keeps its value, so it is computed once unless it reads a shared value.
    """
    if backend is not None:
        registry.check_name(backend)
    if scope.current():
        raise TypeError("lt.evaluate cannot run inside a trace.\nReturn the tensor instead.")
    leaves: list[Any] = []
    structure = nests.flatten(tensors[0] if len(tensors) == 1 else tensors, leaves)
    values = _values([as_tensor(leaf) for leaf in leaves], backend)
    return nests.unflatten(structure, (value.copy() for value in values))
