"""The primitives' constructors, which find their types and skip what would change nothing.

Casts and broadcasts are explicit, so operands must already agree. The language checks what users
write, and `verify.py` checks the compiler.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from codegen.graph import ops
from codegen.graph.attributes import DeferredRule, Failure
from codegen.graph.node import BOOL, INDEX, DType, Graph, Node, Nodes, Shape, Type
from codegen.graph.ops import other_axes as other_axes
from codegen.graph.ops import real_dtype as real_dtype
from codegen.graph.routine import Invocation, Routine

UNBOUNDED = np.iinfo(INDEX).max  # the trip count of a loop that only its predicate ends


def _typed(shape: Sequence[int], dtype: DType) -> tuple[Type]:
    return (Type(tuple(shape), dtype),)


def placeholder(type: Type, source: Hashable = None) -> Node:
    """A free variable, equal only to others of the same `source`."""
    return ops.Input((), (type,), object() if source is None else source)


def fresh(models: Nodes) -> list[Node]:
    return [placeholder(model.type) for model in models]


def function(models: Nodes, build: Callable[[list[Node]], Nodes]) -> Graph:
    """What `build` makes of parameters that have the types of `models`."""
    params = fresh(models)
    return Graph.closing(params, build(params))


def constant(value: Any, dtype: DType) -> Node:
    # Keyed by bits, as Python equates 0.0 with -0.0.
    with np.errstate(all="ignore"):
        return ops.Const((), _typed((), dtype), np.asarray(value, dtype).tobytes())


def constant_value(node: Node) -> Any:
    return np.frombuffer(ops.narrowed(node, ops.Const).bits, node.dtype)[0]


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return broadcast(constant(value, dtype), shape)


def empty(type: Type) -> Node:
    """An array of which no element is read before it has been updated."""
    return ops.Empty((), (type,))


def iota(length: int) -> Node:
    return ops.Iota((), _typed((length,), INDEX))


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along `axis`."""
    line = tuple(n if k == axis else 1 for k, n in enumerate(shape))
    return broadcast(reshape(iota(shape[axis]), line), shape)


def inside(shape: Shape, lengths: Mapping[int, Node]) -> Node:
    """Whether each element's index, along the axes that have a run-time length, is below it."""
    if not lengths:
        return full(shape, True, BOOL)
    axes = tuple(sorted(lengths))
    return ops.Inside(tuple(lengths[k] for k in axes), _typed(shape, BOOL), axes)


def lattice(shape: Shape, lengths: Mapping[int, Node], start: Node, steps: Sequence[int]) -> Node:
    """`start` plus each index times its step where that is `inside`, and elsewhere -1.

    As the index of a gather or a scatter, it promises that the former lie within the array. What
    is gathered for the others may be anything.
    """
    axes = tuple(sorted(lengths))
    own = tuple(step * (n > 1) for step, n in zip(steps, shape, strict=True))
    return ops.Lattice((start, *(lengths[k] for k in axes)), _typed(shape, INDEX), axes, own)


def limited(x: Node, lengths: Mapping[int, Node], fill: Any = None) -> Node:
    """`x` within these lengths, and beyond them `fill`, or else values that nothing will use."""
    if not lengths:
        return x
    rest = empty(x.type) if fill is None else full(x.shape, fill, x.dtype)
    return elementwise("where", inside(x.shape, lengths), x, rest)


def elementwise(op: str, *inputs: Node) -> Node:
    last = inputs[-1]
    return ops.Pointwise(inputs, _typed(last.shape, ops.pointwise_dtype(op, last.dtype)), op)


def clamp(x: Node, low: int, high: int) -> Node:
    above = elementwise("maximum", x, full(x.shape, low, x.dtype))
    return elementwise("minimum", above, full(x.shape, high, x.dtype))


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else ops.Pointwise((x,), _typed(x.shape, dtype), "cast")


def broadcast(x: Node, shape: Shape) -> Node:
    """NumPy's `broadcast_to`. The node itself keeps the rank."""
    if x.shape == shape:
        return x
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return x if x.shape == shape else ops.Broadcast((x,), _typed(shape, x.dtype))


def reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else ops.Reshape((x,), _typed(shape, x.dtype))


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == list(range(len(x.shape))):
        return x
    return ops.Transpose((x,), _typed([x.shape[k] for k in order], x.dtype), tuple(order))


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
    return ops.Slice((x,), _typed(shape, x.dtype), starts, steps)


def slice_axis(x: Node, axis: int, part: slice) -> Node:
    spans = [range(n)[part] if k == axis else range(n) for k, n in enumerate(x.shape)]
    starts, steps = [span.start for span in spans], [span.step for span in spans]
    return strided_slice(x, starts, steps, tuple(map(len, spans)))


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis, slice(None, None, -1))


def viewed(x: Node) -> Node:
    """The array of which `x` is a view that is fixed at compilation; otherwise `x`."""
    while x.is_view and x.op != "dynamic_slice":
        x = x.inputs[0]
    return x


def dynamic_slice(x: Node, starts: Nodes, shape: Shape) -> Node:
    """A window at run-time offsets, which are clamped so that it fits."""
    return ops.DynamicSlice((x, *starts), _typed(shape, x.dtype), False)


def window(x: Node, starts: Nodes, steps: Sequence[int], shape: Shape) -> Node:
    """The elements that an `update` writes."""
    spans = tuple((n - 1) * step + 1 for n, step in zip(shape, steps, strict=True))
    return strided_slice(dynamic_slice(x, starts, spans), [0] * len(steps), steps, shape)


def update(x: Node, value: Node, starts: Nodes, steps: Sequence[int]) -> Node:
    """`x` with `value` written over a window. Steps are positive, and starts are clamped."""
    if value.size == 0:
        return x
    if value.shape == x.shape:
        return value
    steps = tuple(step if n > 1 else 1 for step, n in zip(steps, value.shape, strict=True))
    return ops.Update((x, value, *starts), x.types, steps, False)


def _row_starts(x: Node, position: Node) -> list[Node]:
    return [position, *[constant(0, INDEX)] * (len(x.shape) - 1)]


def row(x: Node, position: Node) -> Node:
    return reshape(dynamic_slice(x, _row_starts(x, position), (1, *x.shape[1:])), x.shape[1:])


def with_row(x: Node, position: Node, value: Node) -> Node:
    value = reshape(value, (1, *value.shape))
    return update(x, value, _row_starts(x, position), [1] * len(x.shape))


def gather(x: Node, axes: Sequence[int], indices: Nodes) -> Node:
    """`x` at `indices`, one array for each of `axes`, which are clamped to fit.

    The result has their common shape, and then the other axes of `x`.
    """
    shape = (*indices[0].shape, *other_axes(x.shape, axes))
    if not x.size:
        return full(shape, 0, x.dtype)
    return ops.Gather((x, *indices), _typed(shape, x.dtype), tuple(axes))


def scatter(
    x: Node,
    axes: Sequence[int],
    indices: Nodes,
    values: Node,
    fold: str | None = None,
    is_unique: bool = False,
) -> Node:
    """`x` with `values` written, or folded in, where `gather` would read them.

    The last write wins, and one outside `x` is dropped. `is_unique` promises that none meet.
    """
    if not x.size or not values.size:
        return x
    is_unique = is_unique or indices[0].size == 1
    return ops.Scatter((x, values, *indices), x.types, tuple(axes), fold, is_unique)


def concat(pieces: Nodes, axis: int) -> Node:
    first = pieces[0]
    pieces = [piece for piece in pieces if piece.shape[axis]] or [first]
    if len(pieces) == 1:
        return pieces[0]
    shape = list(first.shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return ops.Concat(tuple(pieces), _typed(shape, first.dtype), axis)


def reduce(op: str, x: Node, axes: Sequence[int]) -> Node:
    """Folds `axes` away with add, multiply, maximum or minimum, in `x`'s own dtype."""
    if not axes:
        return x
    return ops.Reduce((x,), _typed(other_axes(x.shape, axes), x.dtype), op, tuple(sorted(axes)))


def cumulate(op: str, x: Node, axis: int, span: int | None = None) -> Node:
    """Each element folded with those before it along `axis`.

    Only the optimiser gives a `span`, at each multiple of which the fold starts again.
    """
    return x if x.shape[axis] < 2 else ops.Cumulate((x,), x.types, op, axis, span)


def fold_segments(op: str, values: Node, offsets: Node) -> Node:
    """Row `i` folds `values[offsets[i]:offsets[i + 1]]`. Offsets ascend, and are clamped."""
    shape = (offsets.size - 1, *values.shape[1:])
    if not values.size:
        return full(shape, identity(op, values.dtype), values.dtype)
    return ops.Segments((values, offsets), _typed(shape, values.dtype), op)


def identity(op: str, dtype: DType) -> Any:
    """The value with which a reduction starts."""
    if op in ("add", "multiply"):
        return dtype.type(op == "multiply")
    if dtype.kind == "b":
        return np.bool_(op == "minimum")
    if dtype.kind == "f":
        return dtype.type(np.inf if op == "minimum" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min)


def neutral(op: str, dtype: DType) -> Any:
    """The identity that even leaves a zero its sign."""
    return -identity(op, dtype) if op == "add" and dtype.kind in "fc" else identity(op, dtype)


def dot(a: Node, b: Node) -> Node:
    """The matrix product of shapes (*batch, m, k) and (*batch, k, n)."""
    return ops.Dot((a, b), _typed((*a.shape[:-1], b.shape[-1]), a.dtype))


def tall_product(a: Node, b: Node, sums_rows: bool) -> Node:
    """`a.T @ b` or `a @ b`, taken a block of `a`'s rows at a time."""
    shape = a.shape[sums_rows], b.shape[1]
    return ops.TallProduct((a, b), _typed(shape, a.dtype), sums_rows)


def call(routine: Routine, operands: Nodes, types: Sequence[Type]) -> list[Node]:
    invocation = Invocation(routine, tuple(x.type for x in operands), tuple(types))
    return results(ops.Call(tuple(operands), invocation.results, invocation))


def effect(routine: Routine, token: Node, operands: Nodes, types: Sequence[Type]) -> list[Node]:
    """A call that happens exactly once, after the effect that gave `token`. Its own comes first."""
    invocation = Invocation(routine, tuple(x.type for x in operands), tuple(types))
    return results(ops.Effect((token, *operands), (token.type, *types), invocation))


def dense(x: Node) -> Node:
    """`x`, which its readers are to find in row-major memory."""
    return ops.Dense((x,), x.types)


def check(value: Node, ok: Node, failure: Failure) -> Node:
    """`value`, provided that the scalar `ok` holds; otherwise the call fails."""
    if ok.op == "const" and constant_value(ok):
        return value
    return ops.Check((value, ok), value.types, failure)


def loop(operands: Nodes, body: Graph, predicate: Graph | None = None) -> list[Node]:
    """Runs `body` while `predicate` holds, at most `count` times, and gives the last carries.

    The operands are (count, *carries, *invariants), and both functions take
    (iteration, *carries, *invariants).
    """
    types = tuple(output.type for output in body.outputs)
    return results(ops.Loop(tuple(operands), types, body, predicate, None))


def cond(predicate: Node, operands: Nodes, if_true: Graph, if_false: Graph) -> list[Node]:
    types = tuple(output.type for output in if_true.outputs)
    return results(ops.Cond((predicate, *operands), types, if_true, if_false))


def map_members(count: int, operands: Nodes, mapped: Sequence[bool], body: Graph) -> list[Node]:
    """`body` for each of `count` members, stacked. A `mapped` operand has a row for each."""
    types = tuple(Type((count, *output.shape), output.dtype) for output in body.outputs)
    return results(ops.Map(tuple(operands), types, body, tuple(mapped), count))


def stop_gradient(x: Node) -> Node:
    return ops.StopGradient((x,), x.types)


def custom(operands: Nodes, primal: Graph, backward: Graph | DeferredRule) -> list[Node]:
    """`primal`, with a rule from (*operands, *results, *their cotangents) to the cotangents of the
    first operands.
    """
    types = tuple(output.type for output in primal.outputs)
    return results(ops.Custom(tuple(operands), types, primal, backward))


def backward_rule(rule: Graph | DeferredRule, wanted: Sequence[bool]) -> Graph:
    return rule if isinstance(rule, Graph) else rule.graph(tuple(wanted[: rule.shares]))


def results(node: Node) -> list[Node]:
    return [ops.Result((node,), (type,), k) for k, type in enumerate(node.types)]
