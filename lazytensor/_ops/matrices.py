"""Diagonals and small products, made of slices so that they fuse."""

import operator
from typing import Any

import numpy as np

from codegen.graph.node import Node
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_shape, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._language.views import View
from lazytensor._ops import reductions
from lazytensor._ops.creation import arange, eye, zeros
from lazytensor._ops.elementwise import where
from lazytensor._ops.joining import stack
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.padding import pad
from lazytensor._ops.products import tensordot
from lazytensor._ops.scans import cumprod
from lazytensor._ops.shapes import moveaxis


@public
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of the diagonal `offset` above the main one, as the last axis."""
    x, offset = as_tensor(a), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"A diagonal needs two or more axes, not the shape {x.shape}.")
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)

    def read(whole: Node) -> Node:
        flat = Tensor(whole).reshape(*batch, rows * columns)
        return flat[..., row * columns + column :: columns + 1][..., :count]._node

    return x._viewed(View(read, None))


@public
def diag(v: Any, k: int = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or the matrix with a vector as its `k`th diagonal."""
    x, k = as_tensor(v), operator.index(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not the shape {x.shape}.")
    row = pad(x, (max(k, 0), max(-k, 0)))
    return where(eye(row.size, k=k, dtype=bool), row, zeros((), x.dtype))


@public_with_out
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum along a diagonal."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@public
def inner(a: Any, b: Any, /) -> Tensor:
    """The sum of products over the last axes, without conjugation."""
    x, y = Tensor(as_node(a)), Tensor(as_node(b))
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@public
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of the 3-vectors along `axis`."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = moveaxis(Tensor(as_node(a)), axisa, -1), moveaxis(Tensor(as_node(b)), axisb, -1)
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise ValueError(f"cross needs vectors of length 3, not {x.shape[-1]} and {y.shape[-1]}.")
    pairs = (1, 2), (2, 0), (0, 1)
    return stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in pairs], axisc)


@public
def diagflat(v: Any, k: int = 0) -> Tensor:
    """The matrix with the flattened `v` as its `k`th diagonal."""
    return diag(Tensor(as_node(v)).ravel(), k)


@public
def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`."""
    x, y = Tensor(as_node(a)), Tensor(as_node(b))
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = x.reshape([size for n in outer for size in (n, 1)])
    y = y.reshape([size for n in inner for size in (1, n)])
    return (x * y).reshape(list(map(operator.mul, outer, inner)))._detached()


@public
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are the first `N` powers of `x`, by default the highest first."""
    points = Tensor(as_node(x))
    if points.ndim != 1:
        raise ValueError(f"vander needs a vector, not the shape {points.shape}.")
    columns = arange(*as_shape(points.size if N is None else N))
    factors = where(columns == 0, np.int64(1), points[:, None])
    powers = cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1]
