"""Turns what users pass into nodes of one shape and dtype, by NumPy 2's rules."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.attributes import Failure
from codegen.graph.node import INDEX, DType, Node, Shape, nested_nodes, toposort
from codegen.graph.origin import user_line
from lazytensor._language import arrays, packing, scope
from lazytensor._language.sources import Data, State, data_node
from lazytensor._language.tensor import Tensor

# A Python number stays one until its dtype is known, as it may not fit in 64 bits.
Operand = Tensor | bool | int | float | complex

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def is_array_like(value: Any) -> bool:
    return isinstance(value, int | float | complex | list | tuple | range) or arrays.is_array(value)


def as_operand(value: Any) -> Operand:
    if isinstance(value, Tensor) and value._weak and value._value.op == "const":
        value = prim.constant_value(value._value).item()
    if isinstance(value, np.generic) or not isinstance(value, int | float | complex):
        return as_tensor(value)
    # Subclasses, such as enumerations, count as the plain number.
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    return float(value) if isinstance(value, float) else complex(value)


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if type(value) in arrays.WEAK_DTYPES:
        if type(value) is int and value >= 2**63:
            return Tensor(prim.constant(value, np.dtype(np.uint64)))
        return Tensor(prim.constant(value, arrays.WEAK_DTYPES[type(value)]), weak=True)
    if not is_array_like(value):
        raise TypeError(f"Expected a tensor, an array or a number, not a {type(value).__name__}.")
    if holds_tensor(value):
        return Tensor(stacked([as_node(item) for item in value], 0))
    return Tensor(data_node(value), is_array=not isinstance(value, np.generic))


def as_node(value: Any) -> Node:
    return as_tensor(value)._node


def inexact(a: Any) -> Tensor:
    """Integers and Booleans become float64."""
    x = Tensor(as_node(a))
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def holds_tensor(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return any(isinstance(item, Tensor) or holds_tensor(item) for item in value)


def stacked(pieces: Sequence[Node], axis: int) -> Node:
    shapes = list(dict.fromkeys(piece.shape for piece in pieces))
    if len(shapes) != 1:
        raise ValueError(f"Stacking needs one or more arrays of one shape, not {shapes}.")
    axis = as_axis(axis, len(shapes[0]) + 1)
    shape = (*shapes[0][:axis], 1, *shapes[0][axis:])
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    pieces = [prim.cast(piece, dtype) for piece in pieces]
    is_long = len(pieces) >= packing.SHORTEST and not shapes[0]
    line = packing.packed(pieces, as_node) if is_long else None
    return line or prim.concat([prim.reshape(piece, shape) for piece in pieces], axis)


def is_weak(operand: Operand) -> bool:
    return not isinstance(operand, Tensor) or operand._weak


def kind_of(operand: Operand) -> DType | type:
    """The dtype, or the Python type of a weak operand, as NumPy's resolver takes them."""
    if not isinstance(operand, Tensor):
        return type(operand)
    return _PYTHON_TYPES[operand.dtype.kind] if operand._weak else operand.dtype


def common_dtype(*operands: Operand) -> DType:
    kinds = map(kind_of, operands)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def convert(operand: Operand, dtype: DType) -> Node:
    """`operand` in `dtype`. A Python integer that does not fit is an error, as in NumPy."""
    if not isinstance(operand, Tensor):
        return prim.constant(operand, dtype)
    node = operand._node
    if operand._weak and node.dtype == INDEX and dtype.kind in "iu" and dtype != INDEX:
        limits = np.iinfo(dtype)
        fits = within(node, limits.min, min(limits.max, prim.UNBOUNDED))
        node = checked(node, fits, OverflowError, f"A Python integer is out of bounds for {dtype}.")
    if node.dtype.kind == "c" and dtype.kind not in "cb":
        if operand._weak:
            raise TypeError(f"A complex number cannot be converted to {dtype}.")
        node = prim.elementwise("real", node)
    return prim.cast(node, dtype)


def in_range(value: Any, dtype: DType) -> Any:
    """Nested lists that hold tensors, with their Python integers converted, and so checked."""

    def each(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [each(x) for x in item]
        is_integer = isinstance(item, int | Tensor) and kind_of(item) is int
        return Tensor(convert(item, dtype)) if is_integer else item

    return each(value) if dtype.kind in "iu" and dtype != INDEX and holds_tensor(value) else value


def within(x: Node, low: int, high: int) -> Node:
    above = prim.elementwise("greater_equal", x, prim.full(x.shape, low, x.dtype))
    below = prim.elementwise("less_equal", x, prim.full(x.shape, high, x.dtype))
    return prim.elementwise("bitwise_and", above, below)


def checked(value: Node, ok: Node, kind: type[Exception], message: str) -> Node:
    """`value`, or an error at the user's present line if any of `ok` is false at run time."""
    everywhere = prim.reduce("minimum", ok, range(len(ok.shape)))
    failure, trace = Failure(kind, message, user_line()), scope.current()
    if not (trace and trace.keeps_checks):
        return prim.check(value, everywhere, failure)
    scope.require(everywhere, failure)
    return value


def common_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        size, *others = set(sizes) - {1} or {1}
        if others:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"The shapes {listed} could not be broadcast together.")
        result.append(size)
    return arrays.check_size(tuple(result))


def broadcast_together(nodes: Sequence[Node]) -> list[Node]:
    shape = common_shape(*(node.shape for node in nodes))
    return [prim.broadcast(node, shape) for node in nodes]


def broadcasts(small: Shape, large: Shape) -> bool:
    sizes = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(m in (1, n) for m, n in sizes)


def broadcast_into(node: Node, shape: Shape) -> Node:
    if not broadcasts(node.shape, shape):
        raise ValueError(f"Could not broadcast an array of shape {node.shape} into shape {shape}.")
    return prim.broadcast(node, shape)


def is_known(tensor: Tensor) -> bool:
    """Whether its value can be computed now, and will not change."""
    if scope.current() and any(x.op == "effect" for x in nested_nodes([tensor._node])):
        return False
    sources = filter(None, map(ops.source_of, toposort([tensor._node])))
    return all(isinstance(source, Data) and not isinstance(source, State) for source in sources)


def known(value: Any, name: str, cure: str) -> NDArray[Any]:
    """Values that decide the shape of the function `name`'s result, so tracing must know them."""
    if not isinstance(value, Tensor) and not holds_tensor(value):
        return arrays.host_array(value)
    tensor, user = as_tensor(value), f"The shape that {name} gives"
    if any(
        isinstance(x, ops.Input) and isinstance(x.source, State) for x in toposort([tensor._node])
    ):
        raise TypeError(f"{user} cannot depend on a shared value, which may change.\n{cure}")
    return tensor._computed(user, cure).copy()


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def as_integers(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if is_sequence(value) else [value]))


def as_shape(value: Any) -> Shape:
    return arrays.check_size(as_integers(value))


def as_axis(axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(axis), rank)


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """None stands for every axis."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(as_integers(axis), rank)
