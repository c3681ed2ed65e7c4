"""Sparse matrices in the layouts whose products vectorise, for solvers that take many products.

Compressed rows need a short loop of unknown length for each row. A matrix from a grid is better
stored by diagonals, and one with rows of like lengths by padding them (Saad, section 3.4).
"""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language import scope
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_foreign
from lazytensor._vectors import total
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._matrices import Matrix

_FEWEST = 4096  # entries, below which packing costs more than it saves
_WIDEST = 32  # terms of a row, each of which is code
_FILL_OF_DIAGONALS, _FILL_OF_ROWS = 3.0, 1.5  # stored numbers for each entry, at most


@nest
class Packed(LinearOperator):
    entries: Any  # column i holds those of row i


@nest
class Diagonals(Packed):
    offsets: tuple[int, ...] = field(metadata=STATIC)

    def __init__(self, matrix: Any, offsets: list[int]) -> None:
        n = matrix.shape[0]
        entries = np.zeros((len(offsets), n), matrix.dtype)
        for row, k in zip(entries, offsets, strict=True):
            row[max(-k, 0) : n - max(k, 0)] = matrix.diagonal(k)
        self._define((n,), (n,), entries=entries, offsets=tuple(offsets))

    def _forward(self, x: Tensor) -> Tensor:
        before, after = max(-self.offsets[0], 0), max(self.offsets[-1], 0)
        wide = lt.pad(x, (before, after))
        shifted = (wide[before + k : before + k + len(x)] for k in self.offsets)
        return total(map(times, lt.asarray(self.entries), shifted))


@nest
class PaddedRows(Packed):
    columns: Any

    def __init__(self, matrix: Any, width: int) -> None:
        at = matrix.indptr[:-1] + np.arange(width)[:, None]
        is_stored = at < matrix.indptr[1:]
        at = np.minimum(at, matrix.nnz - 1)
        entries, columns = np.where(is_stored, matrix.data[at], 0), matrix.indices[at]
        self._define(matrix.shape[1:], matrix.shape[:1], entries=entries, columns=columns)

    def _forward(self, x: Tensor) -> Tensor:
        picked = (x[each] for each in lt.asarray(self.columns))
        return total(map(times, lt.asarray(self.entries), picked))


def packed(A: LinearOperator) -> LinearOperator:
    """The same operator, or a faster copy that does not follow changes to its matrix."""
    if scope.current() or not isinstance(A, Matrix) or len(A.input_shape) > 1:
        return A
    matrix = A.matrix
    if not is_foreign(matrix) or not isinstance(matrix.data, np.ndarray) or matrix.nnz < _FEWEST:
        return A
    matrix = matrix.tocsr()
    (m, n), count, lengths = matrix.shape, matrix.nnz, np.diff(matrix.indptr)
    width = int(lengths.max())
    if m == n and width <= _WIDEST:
        is_used = np.zeros(2 * n, bool)
        is_used[matrix.indices[:count] + np.repeat(np.arange(n, 0, -1), lengths)] = True
        offsets = np.flatnonzero(is_used) - n
        if len(offsets) <= min(_WIDEST, _FILL_OF_DIAGONALS * count / n):
            return Diagonals(matrix, offsets.tolist())
    if width <= min(_WIDEST, _FILL_OF_ROWS * count / m):
        return PaddedRows(matrix, width)
    return Matrix(matrix)
