"""Dense linear least squares by a QR factorisation that never raises, for one member or a stack.

A matrix comes as its columns, one in each row of an array. A column that is zero, or that depends
on the earlier ones to within rounding, gets a row of zeros in R and takes no part in the solution.
"""

from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, quotient, total

_UNROLLED, _LOOPED = 8, 64  # columns; beyond both, LAPACK is called
_DEPENDENT = 16  # roundings of its length, which is all that is left of such a column


class Triangle(NamedTuple):
    """|A s - b| is least where |R s - c| is."""

    R: Tensor
    c: Tensor

    @classmethod
    def of(cls, columns: Tensor, b: Tensor, eps: float | None = None) -> "Triangle":
        """`eps` is the precision that the columns were computed in, if it is not their own."""
        return _factored(columns, b, None, eps or epsilon(b), is_triangular=False)

    @property
    def is_dropped(self) -> Tensor:
        return lt.diagonal(self.R) == 0

    @property
    def squares(self) -> Tensor:
        """The squared length of each column."""
        return lt.sum(self.R * self.R, axis=0)

    def times(self, s: Tensor) -> Tensor:
        return lt.sum(self.R * s, axis=1)

    def without(self, is_fixed: Tensor, eps: float, damping: Tensor | None = None) -> "Triangle":
        """With zeros for some columns, and with |damping * s|² added to the sum of squares."""
        columns = lt.where(is_fixed[:, None], 0, self.R.T)
        return _factored(columns, self.c, damping, eps, is_triangular=True)

    def solved(self, c: Tensor | None = None) -> Tensor:
        inverse = quotient(1, lt.diagonal(self.R))
        b = self.c * inverse if c is None else c * inverse[:, None]
        return lt.linalg.solve_triangular(self.R * inverse[:, None], b, unit_diagonal=True)


def _factored(
    columns: Tensor, b: Tensor, damping: Tensor | None, eps: float, is_triangular: bool
) -> Triangle:
    n, share = len(columns), (_DEPENDENT * eps) ** 2
    if n <= _UNROLLED:
        rows = _unrolled([*columns, b], damping, share, is_triangular)
    else:
        factor = _looped if n <= _LOOPED else _by_library
        floors = share * lt.sum(columns * columns, axis=1)
        rows = factor(lt.concatenate([columns, b[None]]), damping, floors)
    return Triangle(rows[:, :n], rows[:, n])


def _pivot(square: Tensor, floor: Any, damping: Tensor | None) -> tuple[Any, Any, Any]:
    """R's diagonal entry; and the factors that take a column's product with the pivot column to
    its entry in R, and to the multiple of the pivot column that it loses.

    This is Householder's reflection of the matrix beneath a diagonal of the damping. Without that
    it is modified Gram-Schmidt (Björck and Paige, 1992), which is stable if b is a last column.
    """
    square = square if damping is None else square + damping * damping
    is_dropped = square <= floor
    length = lt.sqrt(lt.where(is_dropped, 1, square))
    scale = lt.where(is_dropped, 0, 1 / length)
    return scale * square, scale, scale * scale if damping is None else scale / (length + damping)


def _unrolled(
    vectors: list[Tensor], damping: Tensor | None, share: float, is_triangular: bool
) -> Tensor:
    rows: list[list[Tensor]] = []
    for j in range(len(vectors) - 1):
        own = vectors[j][: j + 1] if is_triangular else vectors[j]
        floor = share * total(row[j] * row[j] for row in rows) if rows else 0
        diagonal, scale, loss = _pivot(
            inner(own, own), floor, None if damping is None else damping[j]
        )
        rows.append([*[lt.zeros_like(scale)] * j, diagonal])
        for k in range(j + 1, len(vectors)):
            head, tail = vectors[k][: len(own)], vectors[k][len(own) :]
            product = inner(own, head)
            rows[j].append(scale * product)
            vectors[k] = lt.concatenate([head - loss * product * own, tail])
    return lt.stack([lt.stack(row) for row in rows])


def _looped(vectors: Tensor, damping: Tensor | None, floors: Tensor) -> Tensor:
    """The same, in code that does not grow with the matrix."""
    k = lt.arange(len(vectors))

    def eliminate(vectors: Tensor, j: Tensor) -> tuple[Any, Tensor]:
        products = lt.where(k >= j, lt.sum(vectors * vectors[j], axis=1), 0)
        own = None if damping is None else damping[j]
        diagonal, scale, loss = _pivot(products[j], floors[j], own)
        row = lt.where(k == j, diagonal, scale * products)
        return vectors - (loss * products)[:, None] * vectors[j], row

    rows: Tensor = lt.scan(eliminate, vectors, k[:-1])[1]
    return rows


def _by_library(vectors: Tensor, damping: Tensor | None, floors: Tensor) -> Tensor:
    """LAPACK would give a dependent column a row that belongs to later ones. So each is damped,
    if only by too little to matter.
    """
    n, least = len(floors), lt.sqrt(floors) / 2 + lt.finfo(floors.dtype).tiny ** 0.5
    top = lt.eye(n + 1, n) * (least if damping is None else lt.maximum(damping, least))
    rows = lt.linalg.qr(lt.concatenate([top, vectors], axis=1).T, "r")[:n]
    is_dropped = abs(lt.diagonal(rows)) <= 2 * least
    return lt.where(is_dropped[:, None], 0 * rows, rows)  # a NaN stays


def solve(matrix: Tensor, b: Tensor, is_transposed: bool) -> tuple[Tensor, Tensor]:
    """For a square matrix whose rows are of like sizes: a solution, and its relative residual."""
    lengths = lt.sqrt(lt.sum(matrix * matrix, axis=0))
    lengths = lt.where(lengths > 0, lengths, 1)
    columns, b = (matrix / lengths, b / lengths) if is_transposed else ((matrix / lengths).T, b)
    v = Triangle.of(columns, b).solved()
    left = quotient(lt.linalg.norm(b - v @ columns), lt.linalg.norm(b))
    return v if is_transposed else v / lengths, left
