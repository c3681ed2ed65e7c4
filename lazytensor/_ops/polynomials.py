"""Polynomials as vectors of coefficients, the highest power's first."""

import operator
from typing import Any

import numpy as np

import lazytensor as lt  # `linalg` is looked up on use, as it is written with these operations
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_tensor
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, ones, zeros
from lazytensor._ops.elementwise import sqrt
from lazytensor._ops.joining import concat
from lazytensor._ops.matrices import vander
from lazytensor._ops.splitting import atleast_1d


def _coefficients(p: Any) -> Tensor:
    if isinstance(p, np.poly1d):
        raise NotImplementedError("np.poly1d is not supported with tensors.\nPass its `.coeffs`.")
    x: Tensor = atleast_1d(as_tensor(p))
    if x.ndim != 1:
        raise ValueError(f"A polynomial is a vector, not of the shape {x.shape}.")
    return x


def _order(m: Any, what: str) -> int:
    if (order := operator.index(m)) < 0:
        raise ValueError(f"The {what} cannot be negative, but is {order}.")
    return order


def _aligned(a1: Any, a2: Any) -> list[Tensor]:
    both = _coefficients(a1), _coefficients(a2)
    return [concat([zeros(max(map(len, both)) - len(p), p.dtype), p]) for p in both]


@public
def polyadd(a1: Any, a2: Any) -> Tensor:
    """The sum of two polynomials."""
    return lt.add(*_aligned(a1, a2))


@public
def polysub(a1: Any, a2: Any) -> Tensor:
    """The difference of two polynomials."""
    return lt.subtract(*_aligned(a1, a2))


@public
def polyder(p: Any, m: int = 1) -> Tensor:
    """The `m`th derivative of a polynomial."""
    x = _coefficients(p)
    for _ in range(_order(m, "order of a derivative")):
        x = x[:-1] * arange(len(x) - 1, 0, -1)
    return x


@public
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    """The `m`th antiderivative. `k` holds the constants in the order of integration, or one."""
    x, m = _coefficients(p), _order(m, "order of an integral")
    constants = zeros(m) if k is None else _coefficients(k)
    if len(constants) != 1 and len(constants) < m:
        raise ValueError(f"{m} integrations need one constant or {m}, not {len(constants)}.")
    for step in range(m):
        x = concat([x / arange(len(x), 0, -1), constants[step % len(constants), None]])
    return x


@public
def poly(seq_of_zeros: Any) -> Any:
    """The monic polynomial with these real roots."""
    roots = as_tensor(seq_of_zeros)
    if roots.ndim > 1 or roots.dtype.kind == "c":
        raise NotImplementedError(
            "poly is supported for a vector of real roots, as otherwise its dtype depends on "
            "values.\nMultiply the factors with lt.convolve."
        )
    if not roots.size:
        return 1.0
    roots = promotion.inexact(roots).ravel()
    p, zero = ones(1, roots.dtype), zeros(1, roots.dtype)
    for root in roots:
        p = concat([p, zero]) - concat([zero, p * root])
    return p


@public
def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits `y`, or each of its columns, by least squares.

    `full` adds the other results of `lstsq` and `rcond`; `cov` adds the coefficients' covariance.
    """
    points, values, terms = promotion.inexact(x), promotion.inexact(y), _order(deg, "degree") + 1
    if points.ndim != 1 or not points.size or values.ndim > 2 or values.shape[:1] != points.shape:
        raise TypeError(
            f"polyfit needs shapes (m,) and (m,) or (m, k), not {points.shape} and {values.shape}."
        )
    rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    powers = vander(points, terms)
    if w is not None:
        if (weights := Tensor(as_node(w))).shape != points.shape:
            raise TypeError(f"{len(points)} points need as many weights, not {weights.shape}.")
        powers = (powers * weights[:, None]).astype(powers.dtype, casting="same_kind")
        values = (values.T * weights).T.astype(values.dtype, casting="same_kind")
    norms = sqrt((powers * powers).sum(0))  # columns of one size make it better conditioned
    powers = powers / norms
    scaled, residuals, rank, singular = lt.linalg.lstsq(powers, values, rcond)
    coefficients = (scaled.T / norms).T.copy("K")
    if full:
        return coefficients, residuals, rank, singular, rcond
    if not cov:
        return coefficients
    covariance = lt.linalg.inv(powers.T @ powers) / lt.outer(norms, norms)
    if cov != "unscaled" and len(points) <= terms:
        raise ValueError("To scale the covariance, polyfit needs more points than coefficients.")
    variance = 1 if cov == "unscaled" else residuals / (len(points) - terms)
    return coefficients, (covariance if values.ndim == 1 else covariance[..., None]) * variance
