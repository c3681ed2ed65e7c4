"""The graph: immutable, hash-consed nodes, and the traversals that every pass is built on.

Equal computations are the same object, so common subexpressions never exist. Nothing here
recurses along a graph, and every order comes from traversal, never from addresses.
"""

from __future__ import annotations

import contextlib
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from codegen import threads
from codegen.graph.origin import Origin, user_line

Shape = tuple[int, ...]
DType = np.dtype[Any]

BOOL: DType = np.dtype(bool)
INDEX: DType = np.dtype(np.int64)


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Node:
    """One operation. Loops, branches and calls have several results, selected by `result`s."""

    __slots__ = ("__weakref__", "attrs", "bodies", "inputs", "is_repeated", "op", "origin", "types")

    op: str
    inputs: tuple[Node, ...]
    attrs: tuple[Any, ...]
    types: tuple[Type, ...]
    bodies: list[Graph]  # those among the attributes
    origin: Origin  # the line that first built it; no part of its identity
    is_repeated: bool  # the user's code has built it more than once; likewise

    def __new__(
        cls, op: str, inputs: Sequence[Node], attrs: tuple[Any, ...], types: tuple[Type, ...]
    ) -> Node:
        key = op, tuple(inputs), attrs, types
        with _interning:
            node = _interned.get(key)
            if node is None:
                node = super().__new__(cls)
                node.op, node.inputs, node.attrs, node.types = key
                node.bodies = [attr for attr in attrs if isinstance(attr, Graph)]
                node.origin = _inherited_origin.get() or user_line()
                node.is_repeated = False
                _interned[key] = node
            elif not _inherited_origin.get():
                node.is_repeated = True
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (_Table((self,)), 0)

    @property
    def type(self) -> Type:
        return self.types[0]

    @property
    def shape(self) -> Shape:
        return self.types[0].shape

    @property
    def dtype(self) -> DType:
        return self.types[0].dtype

    @property
    def size(self) -> int:
        return math.prod(self.types[0].shape)

    @property
    def has_results(self) -> bool:
        """Whether it is no value itself, but has `result` nodes."""
        return self.op in ("loop", "cond", "call", "effect", "map", "members", "custom")

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        if tuple(inputs) == self.inputs:
            return self
        return Node(self.op, inputs, self.attrs, self.types)

    def __repr__(self) -> str:
        return f"<{self.op} {', '.join(map(str, self.types))}>"


_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_interning = threads.Lock()
_inherited_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@dataclass(frozen=True)
class Graph:
    """A closed function. Parameters are numbered, so equal functions compare equal."""

    params: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @classmethod
    def closing(cls, arguments: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        """The function that computes `outputs` from `arguments`, which may be any nodes."""
        params = tuple(Node("param", (), (k,), a.types) for k, a in enumerate(arguments))
        return cls(params, rewrite(outputs, known=dict(zip(arguments, params, strict=True))))

    def __call__(self, arguments: Sequence[Node]) -> tuple[Node, ...]:
        """Inlines the function."""
        return rewrite(self.outputs, known=dict(zip(self.params, arguments, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _graph_of, (_Table((*self.params, *self.outputs)), len(self.params))

    def nodes(self) -> list[Node]:
        return list(self._order)

    @threads.lazy
    def _order(self) -> list[Node]:
        return toposort(self.outputs)

    def contains(self, *ops: str) -> bool:
        """Also in its bodies."""
        return not self._ops.isdisjoint(ops)

    @threads.lazy
    def _ops(self) -> set[str]:
        inner = (body._ops for node in self._order for body in node.bodies)
        return {node.op for node in self._order}.union(*inner)


class _Table(NamedTuple):
    """Pickles as a flat list of nodes, however deep they are, and unpickles as `roots`."""

    roots: tuple[Node, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        rank = {node: k for k, node in enumerate(toposort(self.roots))}
        rows = [(x.op, [rank[y] for y in x.inputs], x.attrs, x.types, x.origin) for x in rank]
        return _from_rows, (rows, [rank[root] for root in self.roots])


def _from_rows(rows: Sequence[Any], roots: Sequence[int]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    for op, inputs, attrs, types, origin in rows:
        with inheriting(origin):
            nodes.append(Node(op, [nodes[k] for k in inputs], attrs, types))
    return tuple(nodes[k] for k in roots)


def _graph_of(nodes: tuple[Node, ...], params: int) -> Graph:
    return Graph(nodes[:params], nodes[params:])


class HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


N = TypeVar("N", bound=HasInputs)


def toposort(
    roots: Iterable[N],
    stop: Callable[[N], bool] | None = None,
    before: Mapping[N, Sequence[N]] | None = None,
) -> list[N]:
    """Every node that `roots` need, inputs first. The inputs of a `stop` node are not visited.

    `before` names further nodes that must precede a node.
    """
    order: list[N] = []
    seen: set[N] = set()
    path: list[tuple[N, Iterator[N]]] = []  # each node with its siblings that are still to come
    pending = iter(roots)
    while True:
        for node in pending:
            if node in seen:
                continue
            seen.add(node)
            sources = () if stop and stop(node) else node.inputs
            if before and node in before:
                sources = (*sources, *before[node])
            if sources:
                path.append((node, pending))
                pending = iter(sources)
                break
            order.append(node)
        else:
            if not path:
                return order
            node, pending = path.pop()
            order.append(node)


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node, list[Any]], Any] = Node.with_inputs,
    known: Mapping[Node, Any] | None = None,
) -> tuple[Any, ...]:
    """Maps each node to `rule(node, its mapped inputs)`. New nodes inherit the old one's line."""
    done = dict(known or {})
    outer = _inherited_origin.get()
    try:
        for node in toposort(roots, done.__contains__):
            if node not in done:
                _inherited_origin.set(node.origin)
                done[node] = rule(node, [done[source] for source in node.inputs])
    finally:
        _inherited_origin.set(outer)
    return tuple(done[root] for root in roots)


@contextlib.contextmanager
def inheriting(origin: Origin) -> Iterator[None]:
    """Gives the nodes that are built inside it this line."""
    token = _inherited_origin.set(origin)
    try:
        yield
    finally:
        _inherited_origin.reset(token)


def nested_nodes(roots: Iterable[Node]) -> Iterator[Node]:
    """Every node that `roots` need, and those in their bodies."""
    for node in toposort(roots):
        yield node
        for body in node.bodies:
            yield from nested_nodes(body.outputs)


def map_bodies(node: Node, inputs: Sequence[Node], transform: Callable[[Graph], Graph]) -> Node:
    """`node` on new inputs, with each of its bodies transformed."""
    if not node.bodies:
        return node.with_inputs(inputs)
    attrs = tuple(transform(a) if isinstance(a, Graph) else a for a in node.attrs)
    return Node(node.op, inputs, attrs, node.types)
