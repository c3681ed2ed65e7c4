"""Dense linear least squares by a QR factorisation that never raises, for one member or a stack.

A matrix comes as its columns, one in each row of an array. A column that is zero, or that depends
on the earlier ones to within rounding, gets a row of zeros in R and takes no part in the solution.
"""

from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, quotient

_UNROLLED, _LOOPED = 8, 64  # columns; beyond both, LAPACK is called
_DEPENDENT = 16  # roundings of its length, which is all that is left of such a column


class Triangle(NamedTuple):
    """|A s - b| is least where |R s - c| is."""

    R: Tensor
    c: Tensor

    @classmethod
    def of(cls, columns: Tensor, b: Tensor, eps: float | None = None) -> "Triangle":
        """`eps` is the precision that the columns were computed in, if it is not their own."""
        n = len(columns)
        floors = (_DEPENDENT * (eps or epsilon(b))) ** 2 * lt.sum(columns * columns, axis=1)
        factor = _unrolled if n <= _UNROLLED else _looped if n <= _LOOPED else _householder
        rows = factor(columns, b, floors)
        return cls(rows[:, :n], rows[:, n])

    @property
    def is_dropped(self) -> Tensor:
        return lt.diagonal(self.R) == 0

    @property
    def squares(self) -> Tensor:
        """The squared length of each column."""
        return lt.sum(self.R * self.R, axis=0)

    def times(self, s: Tensor) -> Tensor:
        return lt.sum(self.R * s, axis=1)

    def without(self, is_fixed: Tensor, eps: float | None = None) -> "Triangle":
        return Triangle.of(lt.where(is_fixed[:, None], 0, self.R.T), self.c, eps)

    def solved(self, c: Tensor | None = None) -> Tensor:
        regular = lt.where(lt.eye(len(self.R), dtype=bool) & (self.R == 0), 1, self.R)
        return lt.linalg.solve_triangular(regular, self.c if c is None else c)


def _unrolled(columns: Tensor, b: Tensor, floors: Tensor) -> Tensor:
    """Modified Gram-Schmidt, which is stable if b is treated as a last column: Björck (1967)."""
    vectors, rows = [*columns, b], []
    for j, floor in enumerate(floors):
        products = [lt.sum(vectors[j] * each) for each in vectors[j:]]
        scale = _inverse_root(products[0], floor)
        row = [scale * each for each in products]
        for k in range(1, len(row)):
            vectors[j + k] = vectors[j + k] - scale * row[k] * vectors[j]
        rows.append(lt.stack([*[lt.zeros_like(scale)] * j, *row]))
    return lt.stack(rows)


def _inverse_root(square: Tensor, floor: Tensor) -> Tensor:
    is_dropped = square <= floor
    return lt.where(is_dropped, 0, 1 / lt.sqrt(lt.where(is_dropped, 1, square)))


def _looped(columns: Tensor, b: Tensor, floors: Tensor) -> Tensor:
    """The same, in code that does not grow with the matrix."""
    k = lt.arange(len(columns) + 1)

    def eliminate(vectors: Tensor, j: Tensor) -> tuple[Any, Tensor]:
        products = lt.sum(vectors * vectors[j], axis=1)
        scale = _inverse_root(products[j], floors[j])
        row = lt.where(k >= j, scale * products, 0)
        return vectors - (scale * row)[:, None] * vectors[j], row

    rows: Tensor = lt.scan(eliminate, lt.concatenate([columns, b[None]]), k[:-1])[1]
    return rows


def _householder(columns: Tensor, b: Tensor, floors: Tensor) -> Tensor:
    """LAPACK would give a dependent column a row that belongs to later ones, so each column gets
    an entry of its own, too small to matter, which takes that place.
    """
    n, least = len(columns), lt.finfo(b.dtype).tiny ** 0.5
    own = lt.eye(n + 1, n, dtype=b.dtype) * (lt.sqrt(floors) / 2 + least)
    rows = lt.linalg.qr(lt.concatenate([own, lt.concatenate([columns, b[None]])], axis=1).T, "r")
    is_dropped = (lt.diagonal(rows)[:n] ** 2 <= floors) | (floors == 0)
    return lt.where(is_dropped[:, None], 0, rows[:n])


def solve(matrix: Tensor, b: Tensor, is_transposed: bool) -> tuple[Tensor, Tensor]:
    """For a square matrix whose rows are of like sizes: a solution, and its relative residual."""
    lengths = lt.sqrt(lt.sum(matrix * matrix, axis=0))
    lengths = lt.where(lengths > 0, lengths, 1)
    columns, b = (matrix / lengths, b / lengths) if is_transposed else ((matrix / lengths).T, b)
    v = Triangle.of(columns, b).solved()
    left = quotient(lt.linalg.norm(b - v @ columns), lt.linalg.norm(b))
    return v if is_transposed else v / lengths, left
