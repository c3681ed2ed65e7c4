"""The steps that the operators' maps are written with."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from lazytensor._language.promotion import as_tensor, inexact
from lazytensor._language.tensor import Tensor


def matched(coefficients: Any, x: Tensor) -> Tensor:
    """`coefficients` in the precision of `x`."""
    values, real = as_tensor(coefficients), np.finfo(x.dtype).dtype
    return values.astype(np.result_type(real, 1j) if values.dtype.kind == "c" else real)


def magnitudes(coefficients: Any) -> Tensor:
    return lt.abs(inexact(coefficients))


def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    return Tensor(prim.elementwise("complex", real._node, imaginary._node))


def by_parts(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A linear function with real coefficients, which as complex ones would triple the work."""
    return from_parts(function(x.real), function(x.imag)) if x.dtype.kind == "c" else function(x)


def times(coefficients: Any, x: Tensor) -> Tensor:
    """The elementwise product, in the precision of `x`."""
    factor = matched(coefficients, x)
    return factor * x if factor.dtype.kind == "c" else by_parts(lambda part: factor * part, x)


def along(x: Tensor, axis: int, *bounds: int | None) -> Tensor:
    """`x`, sliced on one axis."""
    return x[(*[slice(None)] * axis, slice(*bounds))]


def padded(x: Tensor, axis: int, before: int, after: int, mode: str = "constant") -> Tensor:
    return lt.pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)], mode)


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum, without `sum`'s leading zero, which the compiler may not drop."""
    first, *rest = terms
    return sum(rest, first)
