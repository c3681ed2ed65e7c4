"""The steps that the operators' maps are written with."""

import math
from collections.abc import Callable
from typing import Any

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Shape
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched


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


def one_by_one(function: Callable[[Any], Tensor], batch: Shape, shape: Shape, dtype: Any) -> Tensor:
    """`function(k)` for each flat index into `batch`, with the working memory of only one."""

    def step(k: Any, results: Tensor) -> Tensor:
        results[k] = function(k)
        return results

    count = math.prod(batch)
    results: Tensor = lt.fori_loop(0, count, step, lt.zeros((count, *shape), dtype))
    return results.reshape(*batch, *shape)
