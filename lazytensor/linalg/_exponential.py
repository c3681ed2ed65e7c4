"""The matrix exponential, by scaling and squaring: Al-Mohy and Higham (2009), with degree 13."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.linalg._matrices import as_square, held, in_double, on_diagonal
from lazytensor.linalg._systems import identity_like, solve_unchecked

_THETA = 4.25  # the norm up to which the approximant's backward error is below rounding
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_LEADING_ERROR = math.factorial(13) ** 2 / (math.factorial(26) * math.factorial(27))


def _norm(a: Tensor) -> Tensor:
    return abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)


def _halvings(ratio: Tensor, power: int = 1) -> Tensor:
    return lt.where(lt.isfinite(ratio) & (ratio > 1), lt.ceil(lt.log2(ratio) / power), 0)


def _squarings(a: Tensor) -> Tensor:
    """The norms of powers, unlike that of `a`, do not ask for too many if it is far from normal."""
    size = lt.exp2(_halvings(_norm(a)))
    square = (a / size) @ (a / size)
    fourth = square @ square
    roots = (_norm(x) ** (1 / k) for k, x in ((6, fourth @ square), (8, fourth @ fourth)))
    count = _halvings(size * lt.maximum(*roots) / _THETA)
    moduli = abs(a) / lt.exp2(count)
    sums = lt.fori_loop(0, 27, lambda _, row: row @ moduli, lt.ones_like(moduli[..., :1, :]))
    error = _LEADING_ERROR * sums.max(-1, keepdims=True) / _norm(moduli)
    enough = _halvings(_norm(a) / _THETA)
    return lt.where(
        error == math.inf, enough, lt.minimum(count + _halvings(error * 2.0**53, 26), enough)
    )


@public
def expm(A: Any) -> Tensor:
    """The exponential of each matrix."""
    given = as_square(A)
    if given.shape[-1] < 2 or not given.size:
        return lt.exp(given)
    count = _squarings(held(in_double(given)))
    a = in_double(given) / lt.exp2(count)
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2

    def polynomial(b: list[float]) -> Tensor:
        low = b[3] * a6 + b[2] * a4 + b[1] * a2 + b[0] * identity_like(a)
        return a6 @ (b[6] * a6 + b[5] * a4 + b[4] * a2) + low

    odd, even = a @ polynomial(_PADE[1::2]), polynomial(_PADE[::2])

    is_upper, is_lower = (
        (x == 0).all((-2, -1), keepdims=True) for x in (lt.tril(a, -1), lt.triu(a, 1))
    )
    is_known = (is_upper | is_lower) & on_diagonal(a)

    def squared(k: Tensor, x: Tensor) -> Tensor:
        """A triangular matrix's diagonal is known, and squaring would lose its slow modes."""
        square, exact = x @ x, lt.exp(lt.where(is_known, held(a), 0) * lt.exp2(k + 1.0))
        square = square + lt.where(is_known & lt.isfinite(exact), exact - held(square), 0)
        return lt.where(k < count, square, x)

    start, _ = solve_unchecked(even - odd, even + odd)
    result: Tensor = lt.fori_loop(0, count.max().astype(int), squared, start)
    return result.astype(given.dtype)
