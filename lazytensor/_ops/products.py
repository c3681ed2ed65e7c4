"""Matrix and vector products."""

import math
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor import _sparse
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_integers, as_node, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.shapes import moveaxis


def _promoted(a: Any, b: Any) -> tuple[Node, Node]:
    x, y = as_node(a), as_node(b)
    dtype = np.result_type(x.dtype, y.dtype)
    return prim.cast(x, dtype), prim.cast(y, dtype)


@public_with_out
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product `x1 @ x2`, broadcast over leading axes."""
    if _sparse.is_sparse(x1) or _sparse.is_sparse(x2):
        return _sparse.matmul(x1, x2)
    a, b = _promoted(x1, x2)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2 if len(b.shape) > 1 else 0]:
        raise ValueError(
            f"matmul cannot multiply shapes {a.shape} and {b.shape}.\nThe last axis of the first "
            "must match the second's only axis, or its last but one."
        )
    batch = promotion.common_shape(a.shape[:-2], b.shape[:-2])
    rows, inner = a.shape[-2:-1], a.shape[-1]
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    if len(b.shape) <= 2:  # one product with more rows
        a = prim.reshape(a, (math.prod(a.shape[:-1]), inner))
        b = prim.reshape(b, (inner, math.prod(columns)))
    else:
        a = prim.broadcast(a, (*batch, math.prod(rows), inner))
        b = prim.broadcast(b, (*batch, inner, *columns))
    return Tensor(prim.reshape(prim.dot(a, b), (*batch, *rows, *columns)))


@public
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """The sum of products over pairs of axes: the last and first `axes`, or two lists of them."""
    x, y = _promoted(a, b)
    if isinstance(axes, tuple | list):
        left, right = map(as_integers, axes)
    else:
        left, right = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = as_axes(left, len(x.shape)), as_axes(right, len(y.shape))
    if [x.shape[k] for k in left] != [y.shape[k] for k in right]:
        raise ValueError(
            f"The axes {left} of shape {x.shape} and {right} of {y.shape} do not match."
        )
    rows = [k for k in range(len(x.shape)) if k not in left]
    columns = [k for k in range(len(y.shape)) if k not in right]
    tall, wide = [x.shape[k] for k in rows], [y.shape[k] for k in columns]
    inner = math.prod(x.shape[k] for k in left)
    x = prim.reshape(prim.transpose(x, [*rows, *left]), (math.prod(tall), inner))
    y = prim.reshape(prim.transpose(y, [*right, *columns]), (inner, math.prod(wide)))
    return Tensor(prim.reshape(prim.dot(x, y), (*tall, *wide)))


@public_with_out
def dot(a: Any, b: Any) -> Tensor:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    x, y = Tensor(as_node(a)), Tensor(as_node(b))
    if not x.ndim or not y.ndim:
        return x * y
    return tensordot(x, y, (-1, max(y.ndim - 2, 0)))


@public
def vdot(a: Any, b: Any, /) -> Tensor:
    """The inner product of flattened arrays, conjugating the first."""
    x, y = _promoted(a, b)
    if x.size != y.size:
        raise ValueError(f"vdot needs arrays of one size, not of shapes {x.shape} and {y.shape}.")
    return _inner_product(x, prim.reshape(y, x.shape), range(len(x.shape)))


@public_with_out
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Inner products along `axis`, conjugating `x1`."""
    x, y = (moveaxis(Tensor(each), axis, -1)._node for each in _promoted(x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(
            f"vecdot needs vectors of one length, not {x.shape[-1]} and {y.shape[-1]}."
        )
    x, y = promotion.broadcast_together([x, y])
    return _inner_product(x, y, [len(x.shape) - 1])


@public_with_out
def matvec(x1: Any, x2: Any, /) -> Tensor:
    """Each matrix of `x1` times each vector of `x2`."""
    a, x = as_tensor(x1), as_tensor(x2)
    if a.ndim < 2 or not x.ndim:
        raise ValueError(f"Expected matrices and vectors, not the shapes {a.shape} and {x.shape}.")
    return matmul(a, x[..., None])[..., 0]


@public_with_out
def vecmat(x1: Any, x2: Any, /) -> Tensor:
    """Each vector of `x1`, conjugated, times each matrix of `x2`."""
    return matvec(as_tensor(x2).mT, as_tensor(x1).conj())


def _inner_product(x: Node, y: Node, axes: Any) -> Tensor:
    x = prim.elementwise("conjugate", x) if x.dtype.kind == "c" else x
    return Tensor(prim.reduce("add", prim.elementwise("multiply", x, y), axes))


@public_with_out
def outer(a: Any, b: Any) -> Tensor:
    """The product of each element of `a` with each of `b`."""
    return as_tensor(a).ravel()[:, None] * as_tensor(b).ravel()
