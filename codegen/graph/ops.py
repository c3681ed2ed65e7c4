"""The primitives, one record each: its attributes, its operands by name, its flags and type rule.

`primitives.py` constructs them, and says what each computes. Tables of rules are keyed by `op`.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np

from codegen.graph.attributes import DeferredRule, Ensemble, Failure, Iterations
from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, DType, Graph, Node, Nodes, Shape, Type
from codegen.graph.node import Param as Param
from codegen.graph.node import Result as Result
from codegen.graph.routine import Invocation, Routine

T = TypeVar("T")
N = TypeVar("N", bound=Node)

_POSITION, _TRUTH = Type((), INDEX), Type((), BOOL)


def narrowed(node: Node, record: type[N]) -> N:
    assert isinstance(node, record), node
    return node


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def other_axes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(n for k, n in enumerate(shape) if k not in axes)


def pointwise_dtype(op: str, operands: DType) -> DType:
    if ELEMENTWISE[op].predicate:
        return BOOL
    if op == "complex":
        return np.dtype(operands.char.upper())
    return real_dtype(operands) if op in ("absolute", "real", "imag") else operands


def _operand(position: int) -> Node:
    """A property that names one of a record's inputs."""
    return cast(Node, property(lambda node: node.inputs[position]))


def _operands_from(position: int) -> Nodes:
    return cast(Nodes, property(lambda node: node.inputs[position:]))


def _types(nodes: Iterable[Node]) -> tuple[Type, ...]:
    return tuple(node.type for node in nodes)


def _fits(whole: Node, part: Node, starts: Nodes, steps: Sequence[int]) -> bool:
    spans = zip(whole.shape, part.shape, steps, strict=True)
    are_positions = _types(starts) == (_POSITION,) * len(steps)
    return are_positions and all(step > 0 and (n - 1) * step < size for size, n, step in spans)


def _picked(x: Node, axes: Sequence[int], indices: Nodes) -> Type | None:
    shapes = {index.shape if index.dtype.kind == "i" else None for index in indices}
    if len(indices) != len({*axes} & {*range(len(x.shape))}) or len(shapes) != 1 or None in shapes:
        return None
    return Type((*indices[0].shape, *other_axes(x.shape, axes)), x.dtype)


class Input(Node):
    op = "input"
    source: Hashable


def source_of(node: Node) -> Hashable:
    """What a free variable stands for, or None for any other node."""
    return node.source if isinstance(node, Input) else None


def positions_read(nodes: Iterable[Node]) -> set[int]:
    return {node.position for node in nodes if isinstance(node, Param)}


class Const(Node):
    op = "const"
    bits: bytes


class Empty(Node):
    op = "empty"


class Iota(Node):
    op = "iota"


class Inside(Node):
    op = "inside"
    axes: tuple[int, ...]
    lengths = _operands_from(0)

    def is_well_typed(self) -> bool:
        are_axes = {*self.axes} <= {*range(len(self.shape))}
        return are_axes and _types(self.lengths) == (_POSITION,) * len(self.axes)


class Lattice(Inside):
    op = "lattice"
    steps: tuple[int, ...]
    start, lengths = _operand(0), _operands_from(1)

    def is_well_typed(self) -> bool:
        has_steps = self.start.type == _POSITION and len(self.steps) == len(self.shape)
        return has_steps and super().is_well_typed()


class Pointwise(Node):
    op: str  # a row of `ELEMENTWISE`

    def is_well_typed(self) -> bool:
        first, last = self.inputs[0], self.inputs[-1]
        if self.op == "cast":
            return self.shape == last.shape
        is_chosen = self.op != "where" or first.type == Type(last.shape, BOOL)
        are_alike = all(x.type == last.type for x in self.inputs[self.op == "where" :])
        made = Type(last.shape, pointwise_dtype(self.op, last.dtype))
        return is_chosen and are_alike and self.type == made


class _Unary(Node):
    is_linear = True
    source = _operand(0)

    def is_well_typed(self) -> bool:
        return self.dtype == self.source.dtype and self._has_shape(self.source.shape)

    def _has_shape(self, source: Shape) -> bool:
        return self.shape == source


class Broadcast(_Unary):
    op, is_view = "broadcast", True

    def _has_shape(self, source: Shape) -> bool:
        return all(old in (1, new) for old, new in zip(source, self.shape, strict=True))


class Reshape(_Unary):
    op, is_view = "reshape", True

    def _has_shape(self, source: Shape) -> bool:
        return self.size == self.source.size


class Transpose(_Unary):
    op, is_view = "transpose", True
    order: tuple[int, ...]

    def _has_shape(self, source: Shape) -> bool:
        is_order = sorted(self.order) == [*range(len(source))]
        return is_order and self.shape == tuple(source[k] for k in self.order)


class Slice(_Unary):
    op, is_view = "slice", True
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    def _has_shape(self, source: Shape) -> bool:
        spans = zip(source, self.shape, self.starts, self.steps, strict=True)
        return all(not n or 0 <= a < size > a + (n - 1) * b >= 0 for size, n, a, b in spans)


class DynamicSlice(_Unary):
    op, is_view = "dynamic_slice", True
    is_inside: bool  # its starts are known to need no clamping
    starts = _operands_from(1)

    def inside(self, starts: Nodes, is_so: bool = True) -> Node:
        return DynamicSlice((self.source, *starts), self.types, is_so)

    @property
    def steps(self) -> tuple[int, ...]:
        return (1,) * len(self.shape)

    @property
    def window(self) -> Node:
        return self

    def _has_shape(self, source: Shape) -> bool:
        return _fits(self.source, self, self.starts, self.steps)


class Update(_Unary):
    op, is_write = "update", True
    steps: tuple[int, ...]
    is_inside: bool
    window, starts = _operand(1), _operands_from(2)  # what is written, and where

    def inside(self, starts: Nodes, is_so: bool = True) -> Node:
        return Update((self.source, self.window, *starts), self.types, self.steps, is_so)

    def _has_shape(self, source: Shape) -> bool:
        fits = self.window.dtype == self.dtype and _fits(self, self.window, self.starts, self.steps)
        return fits and self.shape == source


class Gather(_Unary):
    op = "gather"
    axes: tuple[int, ...]
    indices = _operands_from(1)

    def _has_shape(self, source: Shape) -> bool:
        return self.type == _picked(self.source, self.axes, self.indices)


class Scatter(_Unary):
    op, is_write = "scatter", True
    axes: tuple[int, ...]
    fold: str | None
    is_unique: bool
    values, indices = _operand(1), _operands_from(2)

    def _has_shape(self, source: Shape) -> bool:
        return self.shape == source and self.values.type == _picked(self, self.axes, self.indices)

    @property
    def has_rows_apart(self) -> bool:
        """Whether one of its indices counts their first axis, along which no writes then meet."""

        def counts(index: Node) -> bool:
            while index.op in ("broadcast", "reshape") and index.inputs[0].shape[:1] == first:
                index = index.inputs[0]
            return index.op == "iota"

        first = self.indices[0].shape[:1]
        return any(map(counts, self.indices))


class Concat(Node):
    op, is_linear = "concat", True
    axis: int

    def is_well_typed(self) -> bool:
        rests = {(other_axes(x.shape, [self.axis]), x.dtype) for x in (self, *self.inputs)}
        length = sum(x.shape[self.axis] for x in self.inputs)
        return len(rests) == 1 and self.shape[self.axis] == length


class Reduce(_Unary):
    op = "reduce"
    fold: str
    axes: tuple[int, ...]

    def _has_shape(self, source: Shape) -> bool:
        kept = other_axes(source, self.axes)
        return self.shape == kept and len(kept) + len(self.axes) == len(source)


class Cumulate(_Unary):
    op = "cumulate"
    fold: str
    axis: int
    span: int | None


class Segments(_Unary):
    op = "segments"
    fold: str

    def _has_shape(self, source: Shape) -> bool:
        offsets = self.inputs[1]
        is_line = len(offsets.shape) == 1 and offsets.dtype.kind == "i"
        return is_line and self.shape == (offsets.size - 1, *source[1:])


class Dot(_Unary):
    op, is_linear = "dot", False

    def _has_shape(self, source: Shape) -> bool:
        (*batch, m, k), b = source, self.inputs[1]
        n = self.shape[-1]
        return b.type == Type((*batch, k, n), self.dtype) and self.shape == (*batch, m, n)


class TallProduct(_Unary):
    op, is_linear = "tall_product", False
    sums_rows: bool

    def _has_shape(self, source: Shape) -> bool:
        rows, columns = self.inputs[1].shape
        return (rows, *self.shape) == (source[not self.sums_rows], source[self.sums_rows], columns)


class Dense(_Unary):
    op = "dense"


class StopGradient(_Unary):
    op, is_linear = "stop_gradient", False


class Check(_Unary):
    op, is_ordered = "check", True
    failure: Failure
    ok = _operand(1)

    def _has_shape(self, source: Shape) -> bool:
        return self.shape == source and self.ok.type == _TRUTH


class _Several(Node):
    has_results = True


class Invoking(_Several):
    invocation: Invocation

    @property
    def routine(self) -> Routine:
        return self.invocation.routine

    def is_well_typed(self) -> bool:
        """By bytes, as complex values may have been split. An ordered one has a token each way."""
        skipped, (_, operands, results) = self.is_ordered, self.invocation
        own = *_types(self.inputs[skipped:]), *self.types[skipped:]
        return [x.nbytes for x in own] == [x.nbytes for x in (*operands, *results)]


class Call(Invoking):
    op = "call"


class Effect(Invoking):
    op, is_ordered = "effect", True


class Loop(_Several):
    """Its operands, and so its bodies' parameters, are a count, the carries and the invariants."""

    op = "loop"
    body: Graph
    predicate: Graph | None
    iterations: Iterations | None  # which only the last pass finds
    count = _operand(0)

    @property
    def carried(self) -> slice:
        """Of the operands, or of anything that has an entry for each."""
        return slice(1, 1 + len(self.types))

    @property
    def fixed(self) -> slice:
        return slice(1 + len(self.types), None)

    def parts(self, entries: Sequence[T]) -> tuple[T, Sequence[T], Sequence[T]]:
        return entries[0], entries[self.carried], entries[self.fixed]

    def is_well_typed(self) -> bool:
        given = _types(self.inputs)
        has_test = self.predicate is None or _types(self.predicate.outputs) == (_TRUTH,)
        carries = _types(self.body.outputs) == self.types == given[self.carried]
        takes = all(_types(body.params) == given for body in self.bodies)
        return given[0] == _POSITION and has_test and carries and takes


class Cond(_Several):
    op = "cond"
    if_true: Graph
    if_false: Graph

    def is_well_typed(self) -> bool:
        test, *given = _types(self.inputs)
        kinds = {(_types(body.params), _types(body.outputs)) for body in self.bodies}
        return test == _TRUTH and kinds == {(tuple(given), self.types)}


def _stacked(body: Graph, mapped: Sequence[bool], count: int) -> list[Type]:
    """The types of a map's operands and then of its results."""
    flags = *mapped, *[True] * len(body.outputs)
    pairs = zip(_types((*body.params, *body.outputs)), flags, strict=True)
    return [Type((count, *x.shape), x.dtype) if flag else x for x, flag in pairs]


class Map(_Several):
    op = "map"
    body: Graph
    mapped: tuple[bool, ...]
    count: int

    def is_well_typed(self) -> bool:
        return _stacked(self.body, self.mapped, self.count) == [*_types(self.inputs), *self.types]


class Members(_Several):
    """A map whose members each run a program of their own. It has a token each way."""

    op, is_ordered = "members", True
    ensemble: Ensemble

    def is_well_typed(self) -> bool:
        own, types = self.ensemble, (*_types(self.inputs[1:]), *self.types[1:])
        stacks = _stacked(own.body, own.mapped, own.count)
        return [x.nbytes for x in stacks] == [x.nbytes for x in types]  # complex ones may be split


class Custom(_Several):
    op = "custom"
    primal: Graph
    backward: Graph | DeferredRule

    def is_well_typed(self) -> bool:
        takes = _types(self.primal.params) == _types(self.inputs)
        return takes and _types(self.primal.outputs) == self.types


Folding = Reduce | Cumulate | Segments | Scatter
Windowed = DynamicSlice | Update

PRIMITIVES: dict[str, type[Node]] = dict.fromkeys(ELEMENTWISE, Pointwise) | {
    vars(record)["op"]: record
    for record in list(globals().values())
    if isinstance(record, type) and issubclass(record, Node) and "op" in vars(record)
}
VIEWS = frozenset(op for op, record in PRIMITIVES.items() if record.is_view)
ORDERED = frozenset(op for op, record in PRIMITIVES.items() if record.is_ordered)


def last_starts(node: Windowed) -> list[int]:
    """The greatest at which its window fits, to which the starts are clamped."""
    spans = zip(node.source.shape, node.window.shape, node.steps, strict=True)
    return [size - 1 - (n - 1) * step for size, n, step in spans]
