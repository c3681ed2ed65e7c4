"""`lt.finite_difference`: weights from sympy, applied to slices so that they fuse."""

import functools
import operator
from typing import Any

import numpy as np

from lazytensor._arguments import one_of
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis, as_tensor, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops.joining import concat
from lazytensor._ops.padding import pad

_BOUNDARIES = "one-sided", "periodic", "valid"


@functools.lru_cache(maxsize=256)
def _weights(order: int, points: int, at: int) -> tuple[float, ...]:
    """For the derivative at the point `at`, from the points 0, 1, ... `points - 1`."""
    import sympy

    grid = list(map(sympy.Integer, range(points)))
    return tuple(map(float, sympy.finite_diff_weights(order, grid, grid[at])[order][-1]))


def _combined(u: Tensor, axis: int, weights: tuple[float, ...], start: int, count: int) -> Tensor:
    """`count` weighted sums of neighbours. Those of one magnitude share a multiplication."""
    groups: dict[float, tuple[float, Tensor]] = {}
    for k, weight in enumerate(weights, start):
        term = u[(slice(None),) * axis + (slice(k, k + count),)]
        if abs(weight) in groups:
            shared, total = groups[abs(weight)]
            groups[abs(weight)] = shared, total + term if weight == shared else total - term
        elif weight:
            groups[abs(weight)] = weight, term
    return functools.reduce(operator.add, (weight * total for weight, total in groups.values()))


@public
def finite_difference(
    u: Any,
    axis: int = -1,
    order: int = 1,
    accuracy: int = 2,
    spacing: Any = 1,
    boundary: str = "one-sided",
) -> Tensor:
    """The `order`th derivative along `axis`, by central differences on an even grid.

    Args:
        accuracy: The error falls at least as fast as `spacing` to this power.
        spacing: The grid's step, which may be a run-time value.
        boundary: "one-sided" keeps the accuracy up to the edges, "periodic" wraps around, and
            "valid" leaves out the points whose stencil does not fit. Very wide one-sided stencils
            get a small kernel of their own.
    """
    x, step = inexact(u), as_tensor(spacing)
    axis, order, accuracy = as_axis(axis, x.ndim), operator.index(order), operator.index(accuracy)
    if order < 1 or accuracy < 1:
        raise ValueError(f"order and accuracy must be at least 1, not {order} and {accuracy}.")
    one_of(_BOUNDARIES, boundary, "boundary")
    if step.shape or step.dtype.kind not in "iuf":
        raise TypeError(f"spacing must be one real number, not a {step._value.type}.")
    radius = (order + 1) // 2 + (accuracy + 1) // 2 - 1
    n, width, edge_width = x.shape[axis], 2 * radius + 1, order + accuracy
    least = {"one-sided": edge_width, "periodic": 1, "valid": width}[boundary]
    if n < least:
        raise ValueError(f"This stencil needs {least} points along axis {axis}, which has {n}.")
    if boundary == "periodic":
        x = pad(x, [(radius * (k == axis),) * 2 for k in range(x.ndim)], "wrap")
    pieces = [_combined(x, axis, _weights(order, width, radius), 0, x.shape[axis] - 2 * radius)]
    if boundary == "one-sided":

        def edge(at: int, start: int) -> Tensor:
            return _combined(x, axis, _weights(order, edge_width, at - start), start, 1)

        pieces[:0] = [edge(k, 0) for k in range(radius)]
        pieces += [edge(k, n - edge_width) for k in range(n - radius, n)]
    scale = functools.reduce(operator.mul, [1 / step.astype(np.float64)] * order)
    return concat(pieces, axis) * scale.astype(np.finfo(x.dtype).dtype)
