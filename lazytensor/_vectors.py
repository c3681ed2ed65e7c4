"""Tensors of any shape as vectors of a real inner-product space, for solvers and their terms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.promotion import as_tensor
from lazytensor._language.tensor import Tensor


def products(a: Any, b: Any) -> Any:
    """The real part of conj(a) * b, element by element."""
    if a.dtype.kind == "c" and b.dtype.kind == "c":
        return a.real * b.real + a.imag * b.imag
    return a.real * b.real


def inner(a: Any, b: Any) -> Tensor:
    return lt.sum(products(a, b))


def squared_norm(a: Any) -> Tensor:
    return inner(a, a)


def norm(a: Any) -> Tensor:
    return root(squared_norm(a))


def root(square: Any) -> Tensor:
    """A square root whose derivative at zero is zero, not NaN."""
    is_zero = square == 0
    return lt.where(is_zero, 0, lt.sqrt(lt.where(is_zero, 1, square)))


def ratio(a: Any, b: Any) -> Tensor:
    """A residual on the scale b. On a scale of zero it is 1, or 0 if it vanishes too."""
    return lt.divide(a, lt.where(b == 0, lt.where(a == 0, 1, a), b))


def quotient(a: Any, b: Any) -> Tensor:
    """a / b, or 0 where b is 0, so that a recurrence that has ended exactly stands still."""
    is_zero = b == 0
    return lt.where(is_zero, 0, a / lt.where(is_zero, 1, b))


def epsilon(x: Any) -> float:
    return float(lt.finfo(x.dtype).eps)


def real_like(value: Any, model: Any) -> Tensor:
    """A real number in the precision of `model`, which it must not promote."""
    return lt.astype(lt.asarray(value), lt.finfo(model.dtype).dtype)


def matched(coefficients: Any, x: Tensor) -> Tensor:
    """`coefficients` in the precision of `x`."""
    values, real = as_tensor(coefficients), np.finfo(x.dtype).dtype
    return values.astype(np.result_type(real, 1j) if values.dtype.kind == "c" else real)


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum, without `sum`'s leading zero, which the compiler may not drop."""
    first, *rest = terms
    return sum(rest, first)
