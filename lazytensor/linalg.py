"""Linear algebra, under the names of `numpy.linalg`."""

import math
from typing import Any

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise, reductions
from lazytensor._ops.products import matmul, vecdot
from lazytensor._ops.shapes import matrix_transpose

__all__ = ["matmul", "matrix_norm", "matrix_transpose", "norm", "vecdot", "vector_norm"]


def _inexact(value: Any) -> Tensor:
    x = Tensor(as_node(value))
    return x if x.dtype.kind in "fc" else x.astype("float64")


@public
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """The `ord`-norm of the elements along `axis`."""
    values = _inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors.")
    if ord == 2:
        squares = reductions.squared_modulus(values)
        return elementwise.sqrt(reductions.sum(squares, axis, keepdims=keepdims))
    moduli = abs(values)
    if ord == math.inf:
        return reductions.max(moduli, axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return reductions.min(moduli, axis, keepdims=keepdims)
    if ord == 0:
        return reductions.sum(moduli != 0, axis, moduli.dtype, keepdims=keepdims)
    return reductions.sum(moduli ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))


@public
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A vector norm along one axis or a matrix norm along two; by default, the 2-norm of all."""
    values = _inexact(x)
    axes = as_axes(axis, values.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"A norm is taken along one or two axes, not {len(axes)}.")
    if ord in (None, "fro", "f"):
        return vector_norm(values, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        raise NotImplementedError(f"The matrix norm of order {ord!r} is not supported.")
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"Invalid norm order {ord!r} for matrices.")
    sums = reductions.sum(abs(values), axes[abs(ord) != 1], keepdims=True)
    return (reductions.max if ord > 0 else reductions.min)(sums, axes, keepdims=keepdims)


@public
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of the matrices in the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)
