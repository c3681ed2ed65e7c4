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


def _axes(x: Node, axis: Any) -> tuple[int, ...]:
    # NumPy lets a scalar be reduced along an axis that it does not have.
    return (
        () if not x.shape and type(axis) is int and axis in (0, -1) else as_axes(axis, len(x.shape))
    )


def _reduce(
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
    if op in ("maximum", "minimum"):
        if dtype.kind == "c":
            raise TypeError(f"Complex values have no {op}.\nTake their abs, or their real part.")
        if initial is None and (where is not True or 0 in [x.shape[k] for k in axes]):
            raise ValueError(f"The {op} of an empty or masked array needs an `initial` value.")
    if where is not True:
        mask = promotion.broadcast_into(as_node(where), x.shape)
        if mask.dtype != BOOL:
            raise TypeError(f"`where` must be Boolean, not {mask.dtype}.")
        x = prim.elementwise("where", mask, x, prim.full(x.shape, prim.identity(op, dtype), dtype))
    result = prim.reduce(op, x, axes)
    if initial is not None:
        start = promotion.broadcast_into(convert(as_operand(initial), dtype), result.shape)
        result = prim.elementwise(op, start, result)
    if keepdims:
        result = prim.reshape(result, tuple(1 if k in axes else n for k, n in enumerate(x.shape)))
    return Tensor(result)


def accumulator(x: Node, dtype: Any) -> DType:
    if dtype is not None:
        return arrays.check_dtype(dtype)
    return {"b": INDEX, "i": INDEX, "u": np.dtype(np.uint64)}.get(x.dtype.kind, x.dtype)


@public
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
    return _reduce("add", x, axis, accumulator(x, dtype), keepdims, initial, where)


@public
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
    return _reduce("multiply", x, axis, accumulator(x, dtype), keepdims, initial, where)


@public
def max(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The maximum over `axis`; NaN if there is one."""
    x = as_node(a)
    return _reduce("maximum", x, axis, x.dtype, keepdims, initial, where)


@public
def min(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The minimum over `axis`; NaN if there is one."""
    x = as_node(a)
    return _reduce("minimum", x, axis, x.dtype, keepdims, initial, where)


amax, amin = max, min


@public
def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether some element along `axis` is true."""
    return _reduce("maximum", as_node(a), axis, BOOL, keepdims, False, where)


@public
def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether every element along `axis` is true."""
    return _reduce("minimum", as_node(a), axis, BOOL, keepdims, True, where)


@public
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The number of true elements along `axis`."""
    return sum(elementwise.astype(a, BOOL), axis, keepdims=keepdims)


@public
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `lt.isclose` holds everywhere."""
    return all(elementwise.isclose(a, b, rtol, atol, equal_nan))


def _count(x: Node, axis: Any) -> int:
    return math.prod(x.shape[k] for k in _axes(x, axis))


@public
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean over `axis`."""
    x = as_node(a)
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.float64
    total = sum(Tensor(x), axis, dtype, keepdims=keepdims)
    return Tensor(convert(total / _count(x, axis), total.dtype))


@public
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Tensor:
    """The variance over `axis`, taken about the mean in a second pass."""
    x = Tensor(as_node(a))
    deviation = x - mean(x, axis, dtype, keepdims=True)
    total = sum(squared_modulus(deviation), axis, dtype, keepdims=keepdims)
    freedom = _count(x._node, axis) - (ddof if correction is None else correction)
    return Tensor(convert(total / (freedom * (freedom > 0) + 0), total.dtype))


@public
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Tensor:
    """The standard deviation over `axis`."""
    return elementwise.sqrt(
        var(a, axis, dtype, ddof=ddof, keepdims=keepdims, correction=correction)
    )


def squared_modulus(x: Tensor) -> Tensor:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _position(op: str, a: Any, axis: Any, keepdims: bool) -> Tensor:
    """The first NaN if there is one, and otherwise the first extreme."""
    x = Tensor(as_node(a))
    axes = _axes(
        x._node, axis if axis is None else promotion.as_axis(axis, builtins.max(x.ndim, 1))
    )
    count = _count(x._node, axes)
    if not count:
        raise ValueError(f"An empty array has no position for its {op}.")
    shape = tuple(n if k in axes else 1 for k, n in enumerate(x.shape))
    positions = Tensor(prim.reshape(prim.iota(count), shape))
    found = (x == _reduce(op, x._node, axes, x.dtype, True)) | elementwise.isnan(x)
    return min(elementwise.where(found, positions, count), axes, keepdims=keepdims)


@public
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first maximum along `axis`, or in the flattened array."""
    return _position("maximum", a, axis, keepdims)


@public
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first minimum along `axis`, or in the flattened array."""
    return _position("minimum", a, axis, keepdims)
