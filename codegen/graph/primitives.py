"""The primitives' constructors. Casts and broadcasts are explicit, so operands must already
agree; the language checks what users write, and the assertions here check the compiler.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from codegen.graph.elementwise import ELEMENTWISE
from codegen.graph.node import BOOL, INDEX, DType, Graph, Node, Shape, Type
from codegen.graph.origin import Origin, with_origin
from codegen.graph.routine import Invocation, Routine

VIEWS = frozenset({"slice", "dynamic_slice", "broadcast", "transpose", "reshape"})
ORDERED = frozenset({"check", "effect", "members"})  # these end up chained on a token
UNBOUNDED = np.iinfo(INDEX).max  # the trip count of a loop that only its predicate ends


@dataclass(frozen=True)
class Failure:
    """The exception that a failed check raises on the host."""

    kind: type[Exception]
    message: str
    origin: Origin

    def exception(self) -> Exception:
        return self.kind(with_origin(self.message, self.origin))


@dataclass(frozen=True)
class Alarm(Failure):
    """A failure that a status also reports. It is raised only if that status goes unread."""


@dataclass(frozen=True)
class Heeded(Failure):
    """Never raised: its check marks the status that answers for the alarms of the same line."""


class DeferredRule(Protocol):
    """A `custom` node's backward rule, traced only if a derivative is taken. It is hashable."""

    @property
    def shares(self) -> int:
        """How many operands, from the first, get a cotangent."""

    def graph(self, wanted: tuple[bool, ...]) -> Graph:
        """The rule, which may give zeros for the operands that are not `wanted`."""


@dataclass(frozen=True)
class Gemm:
    """`batch` contiguous row-major products C = A B, of shapes (m, k) and (k, n).

    A transposed operand is stored as (k, m) or (n, k).
    """

    dtype: DType
    batch: int
    m: int
    n: int
    k: int
    transpose_a: bool
    transpose_b: bool


def _node(op: str, inputs: Sequence[Node], attrs: Any, shape: Sequence[int], dtype: DType) -> Node:
    return Node(op, inputs, attrs, (Type(tuple(shape), dtype),))


def placeholder(type: Type, source: Hashable = None) -> Node:
    """A free variable, equal only to others of the same `source`."""
    return Node("input", (), (object() if source is None else source,), (type,))


def fresh(models: Sequence[Node]) -> list[Node]:
    return [placeholder(model.type) for model in models]


def constant(value: Any, dtype: DType) -> Node:
    # Keyed by bits, as Python equates 0.0 with -0.0.
    with np.errstate(all="ignore"):
        return _node("const", (), (np.asarray(value, dtype).tobytes(),), (), dtype)


def constant_value(node: Node) -> Any:
    return np.frombuffer(node.attrs[0], node.dtype)[0]


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(constant(value, dtype), shape)


def empty(type: Type) -> Node:
    """An array of which no element is read before it has been updated."""
    return Node("empty", (), (), (type,))


def iota(length: int) -> Node:
    return _node("iota", (), (), (length,), INDEX)


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along `axis`."""
    line = tuple(n if k == axis else 1 for k, n in enumerate(shape))
    return broadcast(reshape(iota(shape[axis]), line), shape)


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def elementwise(op: str, *inputs: Node) -> Node:
    last = inputs[-1]
    assert all(x.shape == last.shape for x in inputs), (op, inputs)
    assert all(x.dtype == last.dtype for x in inputs[op == "where" :]), (op, inputs)
    dtype = last.dtype
    if ELEMENTWISE[op].predicate:
        dtype = BOOL
    elif op in ("absolute", "real", "imag"):
        dtype = real_dtype(dtype)
    elif op == "complex":
        dtype = np.dtype(dtype.char.upper())
    return _node(op, inputs, (), last.shape, dtype)


def clamp(x: Node, low: int, high: int) -> Node:
    above = elementwise("maximum", x, full(x.shape, low, x.dtype))
    return elementwise("minimum", above, full(x.shape, high, x.dtype))


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else _node("cast", (x,), (), x.shape, dtype)


def broadcast(x: Node, shape: Shape) -> Node:
    """NumPy's `broadcast_to`. The node itself keeps the rank."""
    if x.shape == shape:
        return x
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    assert all(old in (1, new) for old, new in zip(x.shape, shape, strict=True)), (x, shape)
    return x if x.shape == shape else _node("broadcast", (x,), (), shape, x.dtype)


def reshape(x: Node, shape: Shape) -> Node:
    assert math.prod(shape) == x.size, (x, shape)
    return x if x.shape == shape else _node("reshape", (x,), (), shape, x.dtype)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == list(range(len(x.shape))):
        return x
    return _node("transpose", (x,), (tuple(order),), [x.shape[k] for k in order], x.dtype)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [k for k in range(len(x.shape)) if k != source]
    order.insert(destination, source)
    return transpose(x, order)


def strided_slice(x: Node, starts: Sequence[int], steps: Sequence[int], shape: Shape) -> Node:
    """Element `i` of each axis is `x[start + step * i]`."""
    starts = tuple(start if n else 0 for start, n in zip(starts, shape, strict=True))
    steps = tuple(step if n > 1 else 1 for step, n in zip(steps, shape, strict=True))
    if shape == x.shape and all(step == 1 for step in steps):
        return x
    return _node("slice", (x,), (starts, steps), shape, x.dtype)


def slice_axis(x: Node, axis: int, part: slice) -> Node:
    spans = [range(n)[part] if k == axis else range(n) for k, n in enumerate(x.shape)]
    starts, steps = [span.start for span in spans], [span.step for span in spans]
    return strided_slice(x, starts, steps, tuple(map(len, spans)))


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis, slice(None, None, -1))


def viewed(x: Node) -> Node:
    """The array of which `x` is a view that is fixed at compilation; otherwise `x`."""
    while x.op in VIEWS and x.op != "dynamic_slice":
        x = x.inputs[0]
    return x


def dynamic_slice(x: Node, starts: Sequence[Node], shape: Shape) -> Node:
    """A window at run-time offsets, which are clamped so that it fits."""
    assert all(start.type == Type((), INDEX) for start in starts), starts
    return _node("dynamic_slice", (x, *starts), (), shape, x.dtype)


def window(x: Node, starts: Sequence[Node], steps: Sequence[int], shape: Shape) -> Node:
    """The elements that an `update` writes."""
    spans = tuple((n - 1) * step + 1 for n, step in zip(shape, steps, strict=True))
    return strided_slice(dynamic_slice(x, starts, spans), [0] * len(steps), steps, shape)


def update(x: Node, value: Node, starts: Sequence[Node], steps: Sequence[int]) -> Node:
    """`x` with `value` written over a window. Steps are positive, and starts are clamped."""
    assert value.dtype == x.dtype and len(value.shape) == len(x.shape), (x, value)
    if value.size == 0:
        return x
    if value.shape == x.shape:
        return value
    steps = tuple(step if n > 1 else 1 for step, n in zip(steps, value.shape, strict=True))
    return _node("update", (x, value, *starts), (steps,), x.shape, x.dtype)


def _row_starts(x: Node, position: Node) -> list[Node]:
    return [position, *[constant(0, INDEX)] * (len(x.shape) - 1)]


def row(x: Node, position: Node) -> Node:
    return reshape(dynamic_slice(x, _row_starts(x, position), (1, *x.shape[1:])), x.shape[1:])


def with_row(x: Node, position: Node, value: Node) -> Node:
    value = reshape(value, (1, *value.shape))
    return update(x, value, _row_starts(x, position), [1] * len(x.shape))


def other_axes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(n for k, n in enumerate(shape) if k not in axes)


def gather(x: Node, axes: Sequence[int], indices: Sequence[Node]) -> Node:
    """`x` at `indices`, one array for each of `axes`, which are clamped to fit.

    The result has their common shape, and then the other axes of `x`.
    """
    assert all(i.shape == indices[0].shape and i.dtype.kind == "i" for i in indices), indices
    shape = (*indices[0].shape, *other_axes(x.shape, axes))
    if not x.size:
        return full(shape, 0, x.dtype)
    return _node("gather", (x, *indices), (tuple(axes),), shape, x.dtype)


def scatter(
    x: Node,
    axes: Sequence[int],
    indices: Sequence[Node],
    values: Node,
    fold: str | None = None,
    is_unique: bool = False,
) -> Node:
    """`x` with `values` written, or folded in, where `gather` would read them.

    The last write wins, and one outside `x` is dropped. `is_unique` promises that none meet.
    """
    assert values.type == gather(x, axes, indices).type, (x, axes, indices, values)
    if not x.size or not values.size:
        return x
    attrs = tuple(axes), fold, is_unique or indices[0].size == 1
    return Node("scatter", (x, values, *indices), attrs, x.types)


def concat(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    pieces = [piece for piece in pieces if piece.shape[axis]] or [first]
    if len(pieces) == 1:
        return pieces[0]
    assert all(piece.dtype == first.dtype for piece in pieces), pieces
    shape = list(first.shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return _node("concat", pieces, (axis,), shape, first.dtype)


def reduce(op: str, x: Node, axes: Sequence[int]) -> Node:
    """Folds `axes` away with add, multiply, maximum or minimum, in `x`'s own dtype."""
    if not axes:
        return x
    return _node("reduce", (x,), (op, tuple(sorted(axes))), other_axes(x.shape, axes), x.dtype)


def cumulate(op: str, x: Node, axis: int) -> Node:
    """Each element folded with those before it along `axis`."""
    return x if x.shape[axis] < 2 else Node("cumulate", (x,), (op, axis), x.types)


def fold_segments(op: str, values: Node, offsets: Node) -> Node:
    """Row `i` folds `values[offsets[i]:offsets[i + 1]]`. Offsets ascend, and are clamped."""
    assert len(offsets.shape) == 1 and offsets.dtype.kind == "i", offsets
    shape = (offsets.size - 1, *values.shape[1:])
    if not values.size:
        return full(shape, identity(op, values.dtype), values.dtype)
    return _node("segments", (values, offsets), (op,), shape, values.dtype)


def identity(op: str, dtype: DType) -> Any:
    """The value with which a reduction starts."""
    if op in ("add", "multiply"):
        return dtype.type(op == "multiply")
    if dtype.kind == "b":
        return np.bool_(op == "minimum")
    if dtype.kind == "f":
        return dtype.type(np.inf if op == "minimum" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min)


def dot(a: Node, b: Node) -> Node:
    """The matrix product of shapes (*batch, m, k) and (*batch, k, n)."""
    assert a.dtype == b.dtype and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1], (a, b)
    return _node("dot", (a, b), (), (*a.shape[:-1], b.shape[-1]), a.dtype)


def gemm(a: Node, b: Node, product: Gemm, type: Type) -> Node:
    """A `dot` that is left to a library, on its operands as they are stored."""
    return Node("gemm", (a, b), (product,), (type,))


def tall_product(a: Node, b: Node, sums_rows: bool) -> Node:
    """`a.T @ b` or `a @ b`, taken a block of `a`'s rows at a time."""
    shape = a.shape[sums_rows], b.shape[1]
    return _node("tall_product", (a, b), (sums_rows,), shape, a.dtype)


def call(routine: Routine, operands: Sequence[Node], types: Sequence[Type]) -> list[Node]:
    invocation = Invocation(routine, tuple(x.type for x in operands), tuple(types))
    return results(Node("call", operands, (invocation,), invocation.results))


def effect(
    routine: Routine, token: Node, operands: Sequence[Node], types: Sequence[Type]
) -> list[Node]:
    """A call that happens exactly once, after the effect that gave `token`. Its own comes first."""
    invocation = Invocation(routine, tuple(x.type for x in operands), tuple(types))
    return results(Node("effect", (token, *operands), (invocation,), (token.type, *types)))


def dense(x: Node) -> Node:
    """`x`, which its readers are to find in row-major memory."""
    return Node("dense", (x,), (), x.types)


def check(value: Node, ok: Node, failure: Failure) -> Node:
    """`value`, provided that the scalar `ok` holds; otherwise the call fails."""
    assert ok.type == Type((), BOOL), ok
    if ok.op == "const" and constant_value(ok):
        return value
    return Node("check", (value, ok), (failure,), value.types)


def loop(operands: Sequence[Node], body: Graph, predicate: Graph | None = None) -> list[Node]:
    """Runs `body` while `predicate` holds, at most `count` times, and gives the last carries.

    The operands are (count, *carries, *invariants), and both functions take
    (iteration, *carries, *invariants).
    """
    types = tuple(output.type for output in body.outputs)
    assert [x.type for x in operands] == [x.type for x in body.params], (operands, body.params)
    assert types == tuple(x.type for x in operands[1 : 1 + len(types)]), (types, operands)
    return results(Node("loop", operands, (body, predicate), types))


def cond(predicate: Node, operands: Sequence[Node], if_true: Graph, if_false: Graph) -> list[Node]:
    types = tuple(output.type for output in if_true.outputs)
    assert types == tuple(output.type for output in if_false.outputs), (if_true, if_false)
    return results(Node("cond", (predicate, *operands), (if_true, if_false), types))


def map_members(
    count: int, operands: Sequence[Node], mapped: Sequence[bool], body: Graph
) -> list[Node]:
    """`body` for each of `count` members, stacked. A `mapped` operand has a row for each."""
    types = tuple(Type((count, *output.shape), output.dtype) for output in body.outputs)
    return results(Node("map", operands, (body, tuple(mapped), count), types))


def stop_gradient(x: Node) -> Node:
    return Node("stop_gradient", (x,), (), x.types)


def custom(operands: Sequence[Node], primal: Graph, backward: Graph | DeferredRule) -> list[Node]:
    """`primal`, with a rule from (*operands, *results, *their cotangents) to the cotangents of the
    first operands.
    """
    types = tuple(output.type for output in primal.outputs)
    return results(Node("custom", operands, (primal, backward), types))


def backward_rule(rule: Graph | DeferredRule, wanted: Sequence[bool]) -> Graph:
    return rule if isinstance(rule, Graph) else rule.graph(tuple(wanted[: rule.shares]))


def results(node: Node) -> list[Node]:
    return [Node("result", (node,), (k,), (type,)) for k, type in enumerate(node.types)]
