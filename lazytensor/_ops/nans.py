"""Functions that replace or pass over NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, checked
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions, scans
from lazytensor._ops.elementwise import from_parts, isnan, where
from lazytensor._ops.outputs import public_with_out, write_result
from lazytensor._ops.shapes import broadcast_to


@public
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """`x` with numbers for NaN and the infinities: by default zero and the largest finite ones."""
    y = Tensor(as_node(x))
    if y.dtype.kind == "c":
        y = from_parts(*(nan_to_num(part, True, nan, posinf, neginf) for part in (y.real, y.imag)))
    elif y.dtype.kind == "f":
        largest = np.finfo(y.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for found, number in (isnan(y), nan), (y == np.inf, high), (y == -np.inf, low):
            y = where(found, Tensor(as_node(number)).astype(y.dtype), y)
    if copy or not isinstance(x, Tensor) or x._scalar:
        return y
    return write_result("nan_to_num", y._node, x)


def _filled(a: Any, value: Any) -> Tensor:
    x = Tensor(as_node(a))
    return where(isnan(x), value, x) if x.dtype.kind in "fc" else x


def _counted(a: Any, options: dict[str, Any]) -> dict[str, Any]:
    return options | {"where": ~isnan(a) & options.get("where", True)}


@public
def nansum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.sum`, with NaN as zero."""
    return reductions.sum(_filled(a, 0), axis, dtype, **options)


@public
def nanprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.prod`, with NaN as one."""
    return reductions.prod(_filled(a, 1), axis, dtype, **options)


@public
def nancumsum(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.cumsum`, with NaN as zero."""
    return scans.cumsum(_filled(a, 0), axis, dtype, **options)


@public
def nancumprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.cumprod`, with NaN as one."""
    return scans.cumprod(_filled(a, 1), axis, dtype, **options)


@public
def nanmean(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.mean` of what is not NaN."""
    return reductions.mean(a, axis, dtype, **_counted(a, options))


@public
def nanvar(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.var` of what is not NaN."""
    return _spread(reductions.var, a, axis, dtype, **options)


@public
def nanstd(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """`lt.std` of what is not NaN."""
    return _spread(reductions.std, a, axis, dtype, **options)


@public_with_out
def _spread(
    measure: Callable[..., Tensor], a: Any, axis: Any, dtype: Any, **options: Any
) -> Tensor:
    options = _counted(a, options)
    result = measure(a, axis, dtype, **options)
    mask = broadcast_to(options["where"], as_node(a).shape)
    count = reductions.sum(mask, axis).reshape(result.shape)
    return where(count > options.get("correction", options.get("ddof", 0)), result, np.nan)


def _extreme(op: str, a: Any, axis: Any, keepdims: bool, initial: Any, mask: Any) -> Tensor:
    x = Tensor(as_node(a))
    filled = _filled(x, -np.inf if op == "maximum" else np.inf)
    result = reductions.reduce(op, filled._node, axis, x.dtype, keepdims, initial, mask)
    if initial is not None or x.dtype.kind not in "fc":
        return result
    return where(reductions.all(isnan(x), axis, keepdims=keepdims), np.nan, result)


@public_with_out
def nanmax(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`lt.max` of what is not NaN; NaN if there is nothing else."""
    return _extreme("maximum", a, axis, keepdims, initial, where)


@public_with_out
def nanmin(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """`lt.min` of what is not NaN; NaN if there is nothing else."""
    return _extreme("minimum", a, axis, keepdims, initial, where)


def _of_a_number(position: Tensor, a: Any, axis: Any) -> Tensor:
    has_number = reductions.any(~isnan(a), axis)._node
    return Tensor(checked(position._node, has_number, ValueError, "A slice holds only NaN."))


@public_with_out
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`lt.argmax` of what is not NaN."""
    return _of_a_number(reductions.argmax(_filled(a, -np.inf), axis, keepdims=keepdims), a, axis)


@public_with_out
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`lt.argmin` of what is not NaN."""
    return _of_a_number(reductions.argmin(_filled(a, np.inf), axis, keepdims=keepdims), a, axis)
