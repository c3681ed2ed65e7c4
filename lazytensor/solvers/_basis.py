"""An orthonormal basis that grows: the first `count` rows of an array."""

from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor


def orthogonalised(w: Tensor, basis: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """What is left of `w` after modified Gram-Schmidt, and its coefficients.

    Each pass removes one row and measures the next, so that a row is fetched only once.
    """

    def remove(i: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
        w, share, shares = state
        w = w - share * basis[i - 1]
        return w, lt.vdot(basis[i], w), shares.at[i - 1].set(share)

    start = w, lt.vdot(basis[0], w), lt.zeros(len(basis), w.dtype)
    w, share, shares = lt.fori_loop(1, count, remove, start)
    return w - share * basis[count - 1], shares.at[count - 1].set(share)
