"""Checks and conversions that the operators' constructors and maps share."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language import arrays
from lazytensor._language.promotion import (
    as_axes,
    as_integers,
    as_tensor,
    holds_tensor,
    is_array_like,
)
from lazytensor._language.tensor import Tensor


def held(value: Any, name: str) -> Any:
    """An array or tensor for `value`: itself, wherever that is possible."""
    if isinstance(value, Tensor) or holds_tensor(value):
        return as_tensor(value)
    if not is_array_like(value):
        raise TypeError(f"{name} must be an array, not a {type(value).__name__}.")
    return arrays.dense(value)[0] if arrays.place_of(value) else arrays.host_array(value)


def matched(coefficients: Any, x: Tensor) -> Tensor:
    """`coefficients` in the precision of `x`."""
    values, real = as_tensor(coefficients), np.finfo(x.dtype).dtype
    return values.astype(np.result_type(real, 1j) if values.dtype.kind == "c" else real)


def magnitudes(coefficients: Any) -> Tensor:
    values = as_tensor(coefficients)
    return lt.abs(values if values.dtype.kind in "fc" else values.astype(float))


def checked_shape(shape: Any) -> Shape:
    sizes = as_integers(shape)
    if min(sizes, default=0) < 1:
        raise ValueError(f"An operator's shape needs one or more positive lengths, not {sizes}.")
    return sizes


def checked_axes(axes: Any, shape: Shape) -> tuple[int, ...]:
    """None stands for every axis."""
    if not (chosen := as_axes(axes, len(shape))):
        raise ValueError("`axes` is empty.\nName one or more axes, or pass None for all of them.")
    return chosen


def one_of(choices: Collection[Any], value: Any, name: str) -> Any:
    if value not in list(choices):
        raise ValueError(
            f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}."
        )
    return value


def along(x: Tensor, axis: int, *bounds: int | None) -> Tensor:
    """`x`, sliced on one axis."""
    return x[(*[slice(None)] * axis, slice(*bounds))]


def padded(x: Tensor, axis: int, before: int, after: int, mode: str = "constant") -> Tensor:
    return lt.pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)], mode)


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum, without `sum`'s leading zero, which the compiler may not drop."""
    first, *rest = terms
    return sum(rest, first)
