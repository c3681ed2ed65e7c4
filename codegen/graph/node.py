"""The graph: immutable, hash-consed nodes, and the traversals that every pass is built on.

Equal computations are the same object, so common subexpressions never exist. Nothing here
recurses along a graph, and every order comes from traversal, never from addresses.
"""

from __future__ import annotations

import contextlib
import math
import operator
import typing
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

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


@typing.dataclass_transform(eq_default=False, field_specifiers=(field,))
class _Record:
    """A subclass's annotations are the arguments that make it, after those of its base."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = vars(cls).get("__annotations__", {})
        cls._fields += tuple(name for name in own if name not in vars(cls))


class Node(_Record):
    """One operation. Each primitive is a subclass, in `ops.py`, that adds its attributes."""

    inputs: tuple[Node, ...]
    types: tuple[Type, ...]
    bodies: list[Graph] = field(init=False)  # those among the attributes
    # No part of its identity: the line that first built it, and whether the user built it again.
    origin: Origin = field(init=False)
    is_repeated: bool = field(init=False)

    has_results: ClassVar[bool] = False  # it is no value itself, but has `Result` nodes
    is_view: ClassVar[bool] = False  # its elements are some of its first operand's
    is_write: ClassVar[bool] = False  # it is its first operand, but for some elements
    is_linear: ClassVar[bool] = False  # it only moves elements, or folds them by its `fold`
    is_ordered: ClassVar[bool] = False  # it ends up chained on a token

    if TYPE_CHECKING:

        @property
        def op(self) -> str: ...

    else:

        def __new__(cls, inputs, types, *attributes):
            key = cls, tuple(inputs), types, *attributes
            with _interning:
                node = _interned.get(key)
                if node is None:
                    node = _interned[key] = super().__new__(cls)
                    for name, value in zip(cls._fields, key[1:], strict=True):
                        setattr(node, name, value)
                    node.bodies = [each for each in attributes if isinstance(each, Graph)]
                    node.origin, node.is_repeated = _inherited_origin.get() or user_line(), False
                elif not _inherited_origin.get():
                    node.is_repeated = True
            return node

    def is_well_typed(self) -> bool:
        """The primitive's type rule: whether its operands and attributes give its types."""
        return not self.inputs

    @property
    def attributes(self) -> tuple[Hashable, ...]:
        return tuple([getattr(self, name) for name in self._fields[2:]])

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

    def like(self, inputs: Sequence[Node], *types: Type) -> Self:
        """The same primitive, with the same attributes."""
        return self.__class__(tuple(inputs), types, *self.attributes)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self if tuple(inputs) == self.inputs else self.like(inputs, *self.types)

    def __repr__(self) -> str:
        return f"<{self.op} {', '.join(map(str, self.types))}>"


Nodes = Sequence[Node]


class Param(Node):
    op = "param"
    position: int


class Result(Node):
    op = "result"
    position: int

    @property
    def maker(self) -> Node:
        return self.inputs[0]

    def is_well_typed(self) -> bool:
        return self.maker.has_results and self.type == self.maker.types[self.position]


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
        params = tuple(Param((), a.types, k) for k, a in enumerate(arguments))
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
        inputs = {x: [*map(rank.get, x.inputs)] for x in rank}
        rows = [(type(x), inputs[x], x.types, x.attributes, x.origin) for x in rank]
        return _from_rows, (rows, [rank[root] for root in self.roots])


def _from_rows(rows: Sequence[Any], roots: Sequence[int]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    for record, inputs, types, attributes, origin in rows:
        with inheriting(origin):
            nodes.append(record([nodes[k] for k in inputs], types, *attributes))
    return tuple(nodes[k] for k in roots)


def _graph_of(nodes: tuple[Node, ...], params: int) -> Graph:
    return Graph(nodes[:params], nodes[params:])


class HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


N = TypeVar("N", bound=HasInputs)
R = TypeVar("R", bound=Node)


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
    """Maps each node to `rule(node, its mapped inputs)`. New nodes inherit the old one's line.

    For a node that has several results, the rule may give what each becomes, by position.
    """
    done = dict(known or {})
    outer = _inherited_origin.get()
    try:
        for node in toposort(roots, done.__contains__):
            if isinstance(node, Result) and not isinstance(done.get(node.maker, node), Node):
                done.setdefault(node, done[node.maker][node.position])
            elif node not in done:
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


def map_bodies(node: R, inputs: Sequence[Node], transform: Callable[[Graph], Graph]) -> R:
    """`node` on new inputs, with each of its bodies transformed."""
    if not node.bodies:
        return node.with_inputs(inputs)
    attributes = (transform(a) if isinstance(a, Graph) else a for a in node.attributes)
    return type(node)(tuple(inputs), node.types, *attributes)
