"""Preconditioners that are made of products alone, and so fuse with the solver."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import check_count, required
from lazytensor._language import arrays
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._packing import packed
from lazytensor.solvers._system import mapped_by

_MARGIN = 1.1  # beyond the interval the polynomial may be negative


def _square(A: Any, who: str) -> LinearOperator:
    operator = lt.linop.aslinearoperator(A)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"{who} needs a square operator, not {operator!r}.")
    return operator


def _has_entries(A: LinearOperator) -> bool:
    return isinstance(A, lt.linop.Matrix) and len(A.input_shape) == 1


def _diagonal(A: Any) -> Any:
    matrix = lt.to_host(A.matrix) if arrays.place_of(A.matrix) else A.matrix
    diagonal = matrix.diagonal()
    demand = "must be finite and not zero, or else use ilu"
    sizes = required(abs(diagonal), "A's diagonal", lambda d: (d > 0) & (d < lt.inf), demand)
    return diagonal / abs(diagonal) * sizes  # so that a traced one waits for its check


@public
def jacobi(A: Any) -> LinearOperator:
    """The preconditioner that divides by the diagonal of a dense or sparse matrix."""
    if not _has_entries(operator := _square(A, "jacobi")):
        raise TypeError(
            f"The diagonal of {operator!r} is not known.\n"
            "Use lt.linop.Diagonal(1 / diagonal), or lt.solvers.polynomial."
        )
    return lt.linop.Diagonal(1 / _diagonal(operator))


@nest
class Chebyshev(LinearOperator):
    """Approximates the inverse of A, where `scaling` times A has eigenvalues in (0, 1]."""

    A: LinearOperator
    scaling: Any
    degree: int = field(metadata=STATIC)

    def __init__(self, A: LinearOperator, scaling: Any, degree: int) -> None:
        self._define(A.input_shape, A.input_shape, A=A, scaling=scaling, degree=degree)

    def _forward(self, x: Tensor) -> Tensor:
        """Chebyshev's iteration from zero: Saad's algorithm 12.1."""
        lowest = 0.5 / (self.degree + 1) ** 2  # a polynomial of this degree resolves no lower
        centre, radius = (1 + lowest) / 2, (1 - lowest) / 2
        r, rho = times(self.scaling, x), radius / centre
        y = d = times(1 / centre, r)
        for _ in range(self.degree):
            r = r - times(self.scaling, mapped_by(self.A, d))
            rho, last = 1 / (2 * centre / radius - rho), rho
            d = times(rho * last, d) + times(2 * rho / radius, r)
            y = y + d
        return y


@public
def polynomial(A: Any, degree: int = 4) -> LinearOperator:
    """A preconditioner that takes `degree` products with A, and no inner products.

    It suits eigenvalues that lie near the positive real axis, once a matrix has been divided by its
    diagonal. If A is Hermitian and positive definite, so is the result.
    """
    operator = _square(A, "polynomial")
    check_count("degree", degree, least=0)
    scaling, balanced = 1.0, operator
    if _has_entries(operator):
        scaling = 1 / _diagonal(operator)
        half = lt.linop.Diagonal(abs(scaling) ** 0.5)
        balanced = half @ operator @ half
    return Chebyshev(packed(operator), scaling / (_MARGIN * balanced.norm_bound()), int(degree))
