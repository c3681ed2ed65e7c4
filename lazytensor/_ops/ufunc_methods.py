"""A ufunc's `reduce`, `reduceat`, `accumulate`, `outer` and `at`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, DType, Node
from lazytensor._language import arrays
from lazytensor._language.promotion import (
    as_axes,
    as_axis,
    as_node,
    as_operand,
    as_tensor,
    checked,
    convert,
    within,
)
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions, ufuncs
from lazytensor._ops.outputs import as_mask, destination
from lazytensor._ops.taking import as_indices

# The graph folds with these. On Booleans the logical and bitwise ones are among them.
_FOLDS = "add", "multiply", "maximum", "minimum"
_BOOLEAN_FOLDS = {
    **dict.fromkeys(("logical_or", "bitwise_or"), "maximum"),
    **dict.fromkeys(("logical_and", "bitwise_and"), "minimum"),
}
# These are associative too, so a tree of elementwise steps folds them.
_ASSOCIATIVE = {*_FOLDS, *_BOOLEAN_FOLDS, "logical_xor", "bitwise_xor"}
_ASSOCIATIVE |= {"fmax", "fmin", "hypot", "logaddexp", "logaddexp2", "gcd", "lcm"}
_UPDATES = {"maximum": "max", "minimum": "min"} | {x: x for x in ("add", "subtract", "multiply")}


def _operand(ufunc: np.ufunc, method: str, array: Any, dtype: Any) -> tuple[Node, str | None]:
    """The array in the result's dtype, and the graph's fold if it has one."""
    x, name = as_node(array), ufunc.__name__
    if name not in _ASSOCIATIVE:
        raise NotImplementedError(f"{name}.{method} is not supported on tensors.\nUse lt.scan.")
    result: DType = arrays.check_dtype(ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype)
    fold = name if name in _FOLDS else _BOOLEAN_FOLDS.get(name) if result.kind == "b" else None
    return convert(Tensor(x), result), fold


def _combined(ufunc: np.ufunc, x: Node, first: slice, second: slice) -> Node:
    return ufuncs.apply(ufunc, *(Tensor(prim.slice_axis(x, 0, part)) for part in (first, second)))


def _running_lcm(rows: Node) -> Node:
    """In order, as it is not associative once it overflows."""
    first, rest = Tensor(rows)[:1], Tensor(rows)[1:]
    later = lt.scan(lambda total, row: (lt.lcm(total, row),) * 2, first[0], rest)[1]
    return lt.concat([first, later])._node


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    x, fold = _operand(ufunc, "reduce", array, dtype)
    neutral = None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    if fold:
        initial = neutral if initial is None and ufunc.__name__ != fold else initial
        return reductions.reduce(fold, x, axis, x.dtype, keepdims, initial, where)
    axes = as_axes(axis if x.shape else None, len(x.shape))
    others, start = prim.other_axes(x.shape, axes), neutral if initial is None else initial
    count = math.prod(x.shape[k] for k in axes)
    if start is None and (where is not True or not count):
        raise ValueError(f"{ufunc.__name__} of an empty or masked array needs an `initial` value.")
    if where is not True:
        fill = convert(as_operand(start if neutral is None else neutral), x.dtype)
        x = prim.elementwise("where", as_mask(where, x.shape), x, prim.broadcast(fill, x.shape))
    rows = prim.transpose(x, [*axes, *(k for k in range(len(x.shape)) if k not in axes)])
    rows = prim.reshape(rows, (count, *others))
    if start is not None:
        first = prim.broadcast(convert(as_operand(start), x.dtype), (1, *others))
        rows = prim.concat([first, rows], 0)
    if ufunc is np.lcm:
        rows = prim.slice_axis(_running_lcm(rows), 0, slice(-1, None))
    while half := rows.shape[0] // 2:
        paired = _combined(ufunc, rows, slice(half), slice(half, 2 * half))
        rows = prim.concat([paired, prim.slice_axis(rows, 0, slice(2 * half, None))], 0)
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    return Tensor(prim.reshape(rows, kept if keepdims else others))


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    (x, fold), starts = _operand(ufunc, "reduceat", array, dtype), as_tensor(as_indices(indices))
    if not fold or (x.dtype.kind == "c" and fold != "add"):
        raise NotImplementedError(f"{ufunc.__name__}.reduceat is not supported for {x.dtype}.")
    if starts.ndim != 1:
        raise ValueError(f"reduceat needs a vector of starts, not the shape {starts.shape}.")
    axis = as_axis(axis, len(x.shape))
    rows, n, first = prim.move_axis(x, axis, 0), x.shape[axis], starts.astype(INDEX)._node
    message = f"An index is out of bounds for axis {axis} with size {n}."
    first = checked(first, within(first, 0, n - 1), IndexError, message)
    bounds = Tensor(prim.concat([first, prim.full((1,), n, INDEX)], 0))
    message = "reduceat is supported only for starts that ascend."
    offsets = checked(bounds._node, (bounds[:-1] <= bounds[1:])._node, NotImplementedError, message)
    folded = prim.fold_segments(fold, rows, offsets)
    # For an empty segment NumPy gives the element at its start.
    is_empty = (bounds[:-1] == bounds[1:]).reshape(-1, *[1] * (len(x.shape) - 1))._node
    choices = prim.broadcast(is_empty, folded.shape), prim.gather(rows, [0], [first]), folded
    return Tensor(prim.move_axis(prim.elementwise("where", *choices), 0, axis))


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    x, fold = _operand(ufunc, "accumulate", array, dtype)
    if not x.shape:
        raise TypeError("A scalar has no axis to accumulate along.")
    axis = as_axis(axis, len(x.shape))
    if fold and (x.dtype.kind != "c" or fold in ("add", "multiply")):
        return Tensor(prim.cumulate(fold, x, axis))
    rows, reach = prim.move_axis(x, axis, 0), 1
    if ufunc is np.lcm and x.size:
        return Tensor(prim.move_axis(_running_lcm(rows), 0, axis))
    while reach < x.shape[axis]:  # Hillis and Steele's scan
        later = _combined(ufunc, rows, slice(-reach), slice(reach, None))
        rows, reach = prim.concat([prim.slice_axis(rows, 0, slice(reach)), later], 0), 2 * reach
    return Tensor(prim.move_axis(rows, 0, axis))


def outer(call: Callable[..., Any], a: Any, b: Any, /, **options: Any) -> Any:
    x, y = Tensor(as_node(a)), Tensor(as_node(b))
    return call(x.reshape(x.shape + (1,) * y.ndim), y, **options)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if ufunc.__name__ not in _UPDATES:
        raise NotImplementedError(
            f"{ufunc.__name__}.at is not supported on tensors.\nThat of {', '.join(_UPDATES)} is."
        )
    x = destination(a)
    x._write(getattr(x.at[indices], _UPDATES[ufunc.__name__])(as_tensor(b))._node)
