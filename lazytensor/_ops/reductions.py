"""Reductions over any axes."""

import builtins
import math
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, DType, Node
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_node, as_operand, convert
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise
from lazytensor._ops.outputs import as_mask, public_with_out


def _axes(x: Node, axis: Any) -> tuple[int, ...]:
    # NumPy lets a scalar be reduced along an axis that it does not have.
    return (
        () if not x.shape and type(axis) is int and axis in (0, -1) else as_axes(axis, len(x.shape))
    )


def reduce(
    op: str,
    x: Node,
    axis: Any,
    dtype: DType,
    keepdims: bool,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    axes = _axes(x, axis)
    x = convert(Tensor(x), dtype)
    is_extreme = op in ("maximum", "minimum")
    if is_extreme and initial is None and (where is not True or not _count(x, axes)):
        raise ValueError(f"The {op} of an empty or masked array needs an `initial` value.")
    is_lexical = is_extreme and dtype.kind == "c"
    if where is not True:
        neutral = prim.identity(op, prim.real_dtype(dtype))
        fill = prim.full(x.shape, complex(neutral, neutral) if is_lexical else neutral, dtype)
        x = prim.elementwise("where", as_mask(where, x.shape), x, fill)
    result = _complex_extreme(op, x, axes) if is_lexical else prim.reduce(op, x, axes)
    if initial is not None:
        start = promotion.broadcast_into(convert(as_operand(initial), dtype), result.shape)
        result = prim.elementwise(op, start, result)
    if keepdims:
        result = prim.reshape(result, tuple(1 if k in axes else n for k, n in enumerate(x.shape)))
    return Tensor(result)


def _is_extreme(op: str, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The NaNs if there are any, and otherwise the extremes, by real part first."""

    def is_best(values: Tensor) -> Tensor:
        start = prim.identity(op, values.dtype) if not _count(values._node, axes) else None
        return elementwise.equal(values, reduce(op, values._node, axes, values.dtype, True, start))

    is_nan = elementwise.isnan(x)
    if x.dtype.kind != "c":
        return is_best(x) | is_nan
    leads = is_best(x.real)
    wins = leads & is_best(elementwise.where(leads, x.imag, prim.identity(op, x.real.dtype)))
    return elementwise.where(any(is_nan, axes, keepdims=True), is_nan, wins)


def _first_extreme(op: str, x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Its position, with the axes kept, and the position of every element."""
    count = _count(x._node, axes)
    shape = tuple(n if k in axes else 1 for k, n in enumerate(x.shape))
    positions = Tensor(prim.reshape(prim.iota(count), shape))
    candidates = elementwise.where(_is_extreme(op, x, axes), positions, count)
    return min(candidates, axes, keepdims=True, initial=None if count else 0), positions


def _complex_extreme(op: str, x: Node, axes: tuple[int, ...]) -> Node:
    z = Tensor(x)
    is_chosen = elementwise.equal(*_first_extreme(op, z, axes))
    neutral = prim.identity(op, z.real.dtype)
    parts = (elementwise.where(is_chosen, part, neutral)._node for part in (z.real, z.imag))
    return prim.elementwise("complex", *(prim.reduce(op, part, axes) for part in parts))


def accumulator(x: Node, dtype: Any) -> DType:
    if dtype is not None:
        return arrays.check_dtype(dtype)
    return {"b": INDEX, "i": INDEX, "u": np.dtype(np.uint64)}.get(x.dtype.kind, x.dtype)


@public_with_out
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """The sum over `axis`, added in blocks."""
    x = as_node(a)
    return reduce("add", x, axis, accumulator(x, dtype), keepdims, initial, where)


@public_with_out
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """The product over `axis`."""
    x = as_node(a)
    return reduce("multiply", x, axis, accumulator(x, dtype), keepdims, initial, where)


@public_with_out
def max(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The maximum over `axis`; NaN if there is one."""
    x = as_node(a)
    return reduce("maximum", x, axis, x.dtype, keepdims, initial, where)


@public_with_out
def min(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The minimum over `axis`; NaN if there is one."""
    x = as_node(a)
    return reduce("minimum", x, axis, x.dtype, keepdims, initial, where)


amax, amin = max, min


@public_with_out
def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether some element along `axis` is true."""
    return reduce("maximum", as_node(a), axis, BOOL, keepdims, False, where)


@public_with_out
def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether every element along `axis` is true."""
    return reduce("minimum", as_node(a), axis, BOOL, keepdims, True, where)


@public
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The number of true elements along `axis`."""
    return sum(elementwise.astype(a, BOOL), axis, keepdims=keepdims)


@public
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `lt.isclose` holds everywhere."""
    return all(elementwise.isclose(a, b, rtol, atol, equal_nan))


@public
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all the elements are equal."""
    x, y = Tensor(as_node(a1)), Tensor(as_node(a2))
    if x.shape != y.shape:
        return Tensor(prim.constant(False, BOOL))
    return all((x == y) | (elementwise.isnan(x) & elementwise.isnan(y) & equal_nan))


def _count(x: Node, axis: Any) -> int:
    return math.prod(x.shape[k] for k in _axes(x, axis))


def _included(x: Node, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result."""
    if where is True:
        return _count(x, axis)
    return sum(Tensor(as_mask(where, x.shape)), axis, keepdims=keepdims)


@public_with_out
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    """The arithmetic mean over `axis`."""
    x = as_node(a)
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.float64
    total = sum(Tensor(x), axis, dtype, keepdims=keepdims, where=where)
    return Tensor(convert(total / _included(x, axis, keepdims, where), total.dtype))


_mean = mean  # `var` has a keyword of that name


@public_with_out
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    """The variance over `axis`, taken about the mean in a second pass."""
    x = Tensor(as_node(a))
    if correction is not None and ddof != 0:
        raise ValueError("`ddof` and `correction` mean the same.\nGive one of them.")
    dtype = np.float64 if dtype is None and x.dtype.kind in "biu" else dtype
    deviation = x - (_mean(x, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    if where is not True:  # before squaring, so that a NaN left out stays out of derivatives
        deviation = elementwise.where(Tensor(as_mask(where, x.shape)), deviation, 0)
    total = sum(squared_modulus(deviation), axis, dtype, keepdims=keepdims)
    count = _included(x._node, axis, keepdims, where)
    freedom = count - (ddof if correction is None else correction)
    return Tensor(convert(total / (freedom * (freedom > 0) + 0), total.dtype))


@public_with_out
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    """The standard deviation over `axis`."""
    options = {"ddof": ddof, "where": where, "mean": mean, "correction": correction}
    return elementwise.sqrt(var(a, axis, dtype, keepdims=keepdims, **options))


def squared_modulus(x: Tensor) -> Tensor:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _position(op: str, a: Any, axis: Any, keepdims: bool) -> Tensor:
    """The first NaN if there is one, and otherwise the first extreme."""
    x = Tensor(as_node(a))
    axes = _axes(
        x._node, axis if axis is None else promotion.as_axis(axis, builtins.max(x.ndim, 1))
    )
    if not _count(x._node, axes):
        raise ValueError(f"An empty array has no position for its {op}.")
    first = _first_extreme(op, x, axes)[0]._node
    return Tensor(first if keepdims else prim.reshape(first, prim.other_axes(x.shape, axes)))


@public_with_out
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first maximum along `axis`, or in the flattened array."""
    return _position("maximum", a, axis, keepdims)


@public_with_out
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first minimum along `axis`, or in the flattened array."""
    return _position("minimum", a, axis, keepdims)
