"""A hash of all that the compiler can see of a graph, which is the same in every process."""

import dataclasses
import hashlib
from collections.abc import Hashable

import numpy as np

from codegen.graph import ops
from codegen.graph.attributes import Failure
from codegen.graph.node import Graph, Node, toposort
from codegen.graph.routine import Invocation, Routine

_PLAIN = bool, int, float, complex, str, bytes, type(None)
# Through these a routine can put anything that it holds into the program.
_SHAPING = "inline", "batched", "as_standard"


class Indescribable(Exception):
    """Something would shape the program that no other process could recognise."""


class Digest:
    def __init__(self, graph: Graph) -> None:
        # What a program only refers to, such as a message with its line or the user's function.
        # The hash has their positions, and so says which of them are equal.
        self.referents: dict[Hashable, int] = {}
        self._graphs: dict[Graph, str] = {}
        self.text = self._graph(graph)

    def _graph(self, graph: Graph) -> str:
        if graph not in self._graphs:
            rank = {x: k for k, x in enumerate(toposort((*graph.params, *graph.outputs)))}
            rows = [(x.op, [rank[each] for each in x.inputs], self._node(x)) for x in rank]
            ends = [[rank[x] for x in each] for each in (graph.params, graph.outputs)]
            self._graphs[graph] = hashlib.sha256(repr((rows, ends)).encode()).hexdigest()
        return self._graphs[graph]

    def _node(self, node: Node) -> object:
        if not _is_ours(node):
            raise Indescribable
        # A rule for derivatives is dropped by the first pass.
        attributes = (node.primal,) if isinstance(node, ops.Custom) else node.attributes
        return [(x.shape, x.dtype.str) for x in node.types], list(map(self._value, attributes))

    def _value(self, value: object) -> object:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Graph):
            return "graph", self._graph(value)
        if isinstance(value, Failure):
            return _class_of(value), self.referents.setdefault(value, len(self.referents))
        if isinstance(value, Invocation):
            return self._routine(value), self._value(value.operands), self._value(value.results)
        if isinstance(value, tuple):
            return [self._value(each) for each in value]
        if isinstance(value, np.dtype):
            return "dtype", value.str
        if isinstance(value, np.generic):
            return value.dtype.str, value.tobytes()
        raise Indescribable

    def _routine(self, invocation: Invocation) -> object:
        routine = invocation.routine
        number = self.referents.setdefault(routine, len(self.referents))
        traits = routine.name, routine.stacks, routine.uses_blas, routine.is_harmless
        seen = _class_of(routine), number, traits, float(routine.work(invocation.operands))
        if all(getattr(type(routine), name) is getattr(Routine, name) for name in _SHAPING):
            return seen
        names = routine.shaping_fields
        if names is None and dataclasses.is_dataclass(routine):
            names = tuple(each.name for each in dataclasses.fields(routine))
        if names is None or not _is_ours(routine):
            raise Indescribable
        return seen, [self._value(getattr(routine, name)) for name in names]


def _class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith(("codegen.", "lazytensor."))
