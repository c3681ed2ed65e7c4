"""Norms and condition numbers."""

import math
from typing import Any

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise, reductions
from lazytensor._ops.shapes import expand_dims, moveaxis
from lazytensor.linalg._matrices import as_matrices, as_square, in_double, real_dtype
from lazytensor.linalg._spectra import nuclear_norm, svdvals
from lazytensor.linalg._systems import identity_like, solve_unchecked


@public
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    """The `ord`-norm of the elements along `axis`."""
    values = inexact(x)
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
    if ord == 1:
        return reductions.sum(moduli, axis, keepdims=keepdims)
    total = reductions.sum(moduli ** float(ord), axis, keepdims=keepdims)
    length = total ** (1 / float(ord))
    return elementwise.where(total == 0, 0, length) if ord > 1 else length  # a slope of 0 at 0


@public
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """A vector norm along one axis or a matrix norm along two; by default, the 2-norm of all."""
    values = inexact(x)
    axes = as_axes(axis, values.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"A norm is taken along one or two axes, not {len(axes)}.")
    if ord in (None, "fro", "f"):
        return vector_norm(values, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        matrices = moveaxis(values, axes, (-2, -1))
        if ord == "nuc":
            result = nuclear_norm(matrices)
        else:
            result = vector_norm(svdvals(matrices), axis=-1, ord=ord * math.inf)
        return expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"Invalid norm order {ord!r} for matrices.")
    sums = reductions.sum(abs(values), axes[abs(ord) != 1], keepdims=True)
    if ord > 0:
        return reductions.max(sums, axes, keepdims=keepdims, initial=0)
    return reductions.min(sums, axes, keepdims=keepdims)


@public
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of the matrices in the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)


@public
def cond(x: Any, p: Any = None) -> Tensor:
    """The condition number in the norm of order `p`, by default 2. It is infinite if singular."""
    given = as_matrices(x)
    a = in_double(given)
    if 0 in a.shape[-2:]:
        raise np.linalg.LinAlgError("An empty matrix has no condition number.")
    if p in (None, 2, -2):
        singular = svdvals(a)
        largest, least = singular[..., 0], singular[..., -1]
        ratio = least / largest if p == -2 else largest / least
    else:
        inverse, ok = solve_unchecked(as_square(a), identity_like(a))
        is_regular = ok.all(-1)
        inverse = elementwise.where(is_regular[..., None, None], inverse, 0)
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
        ratio = elementwise.where(is_regular, ratio, math.nan)
    is_singular = elementwise.isnan(ratio) & ~elementwise.isnan(a).any((-2, -1))
    return elementwise.where(is_singular, math.inf, ratio).astype(real_dtype(given))
