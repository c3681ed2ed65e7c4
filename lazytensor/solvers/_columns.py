"""A least-squares problem as coordinate descent needs it: by columns, weighted and centred."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from lazytensor._language.promotion import as_node
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import SparseMatrix, is_foreign, is_sparse
from lazytensor._vectors import matched, norm, products, quotient
from lazytensor.loss import LeastSquares
from lazytensor.loss._regression import Centred


@dataclass(frozen=True)
class Dense:
    """|b - x @ columns|^2 / 2, whose misfit is a vector."""

    columns: Any
    b: Any

    def like(self, x: Tensor) -> Dense:
        return Dense(matched(self.columns, x), matched(self.b, x).reshape(-1))

    def curvatures(self) -> Tensor:
        return lt.sum(products(self.columns, self.columns), axis=1)

    def misfit(self, x: Tensor) -> Any:
        return self.b - x @ self.columns

    def vector(self, r: Any) -> Any:
        return r

    def pulls(self, vector: Tensor) -> Any:
        return self.columns.conj() @ vector

    def pull(self, j: Tensor, r: Any) -> Any:
        return lt.vdot(self.columns[j], r)

    def moved(self, r: Any, j: Tensor, step: Any) -> Any:
        """The misfit once x[j] has grown by `step`."""
        return r - step * self.columns[j]

    def blank(self, dtype: Any) -> Any:
        """The misfit at zero."""
        return self.b.astype(dtype)


@dataclass(frozen=True)
class Sparse:
    """The same for columns[j] - means[j] * roots, which is never formed.

    Its misfit is a pair (r, c), which stands for r + c * roots. That is orthogonal to `roots`.
    """

    columns: Any
    b: Any
    means: Any = None
    roots: Any = None  # of the weights, as a unit vector

    def like(self, x: Tensor) -> Sparse:
        columns = self.columns.with_data(matched(self.columns.data, x))
        rest = (None if each is None else matched(each, x) for each in (self.means, self.roots))
        return Sparse(columns, matched(self.b, x).reshape(-1), *rest)

    def curvatures(self) -> Any:
        columns, ones = self.columns, lt.ones(len(self.b), self.b.real.dtype)
        if self.means is None:
            return columns.with_data(products(columns.data, columns.data)) @ ones
        # Stored and absent entries apart, as a difference of two sums of squares would cancel.
        roots = self.roots[columns.indices]
        stored = columns.data - self.means[Tensor(columns._coordinates()[0])] * roots
        absent = 1 - columns.with_data(roots * roots) @ ones
        absent = lt.where(lt.diff(columns.indptr) == len(ones), 0, lt.maximum(absent, 0))
        squares = columns.with_data(products(stored, stored)) @ ones
        return squares + products(self.means, self.means) * absent

    def misfit(self, x: Tensor) -> Any:
        r = self.b - self.columns.T @ x
        return r, None if self.means is None else -lt.vdot(self.roots, r)

    def vector(self, r: Any) -> Any:
        return r[0] if self.means is None else r[0] + r[1] * self.roots

    def pulls(self, vector: Tensor) -> Any:
        pulls = self.columns.conj() @ vector
        return pulls if self.means is None else pulls - self.means.conj() * (self.roots @ vector)

    def _along(self, j: Tensor, function: Any, start: Any) -> Any:
        """Folds `function(carry, row, entry)` over column j."""
        a = self.columns

        def step(k: Tensor, carry: Any) -> Any:
            return function(carry, _element(a.indices, k), _element(a.data, k))

        return lt.fori_loop(_element(a.indptr, j), _element(a.indptr, j + 1), step, start)

    def pull(self, j: Tensor, r: Any) -> Any:
        start = lt.zeros((), r[0].dtype) if self.means is None else self.means[j].conj() * r[1]
        return self._along(j, lambda sum, i, entry: sum + entry.conj() * _element(r[0], i), start)

    def moved(self, r: Any, j: Tensor, step: Any) -> Any:
        def lowered(v: Tensor, i: Tensor, entry: Tensor) -> Tensor:
            change = (-step * entry).astype(v.dtype)
            return Tensor(prim.scatter(v._node, (0,), [i._node], change._node, "add"))

        vector = self._along(j, lowered, r[0])
        return vector, None if self.means is None else r[1] + step * self.means[j]

    def blank(self, dtype: Any) -> Any:
        return self.b.astype(dtype), None if self.means is None else lt.zeros((), dtype)


Columns = Dense | Sparse


def _element(x: Any, at: Tensor) -> Tensor:
    """As in a sparse product, the index is neither wrapped nor checked, which would cost double."""
    return Tensor(prim.gather(as_node(x), (0,), [at._node]))


def matrix_of(f: Any) -> Any:
    """That of a least-squares problem in one vector, or else None."""
    A = f._uncentred if isinstance(f, LeastSquares) else None
    return A.matrix if isinstance(A, lt.linop.Matrix) and len(A.input_shape) == 1 else None


def columns_of(f: LeastSquares) -> Columns:
    matrix, misfit = matrix_of(f), f._misfit
    columns: Columns
    if is_foreign(matrix):
        rows = matrix.T.tocsr()
        if not rows.has_canonical_format:  # repeated entries would falsify the curvatures
            (rows := rows.copy()).sum_duplicates()
        columns = Sparse(rows, misfit.data)
    elif is_sparse(matrix):
        columns = Sparse(_by_rows(matrix.T), misfit.data)
    else:
        is_on_host = isinstance(matrix, np.ndarray)
        rows = np.ascontiguousarray(matrix.T) if is_on_host else _transposed(matrix)
        columns = Dense(rows, misfit.data)
    if misfit.sample_weight is not None or f._has_intercept:
        columns = _standardised(columns, misfit, f._operator if f._has_intercept else None)
    return columns


@lt.jit
def _transposed(matrix: Tensor) -> Tensor:
    return matrix.T


def _by_rows(matrix: SparseMatrix) -> SparseMatrix:
    if matrix.format == "csr":
        return matrix
    rows, columns = map(Tensor, matrix._coordinates())
    order = lt.argsort(rows)
    starts = lt.cumsum(lt.zeros(matrix.shape[0] + 1, int).at[rows + 1].add(1))
    data = lt.asarray(matrix.data)[order]
    return replace(matrix, data=data, indices=columns[order], indptr=starts, format="csr")


@lt.jit
def _standardised(given: Columns, misfit: Any, centred: Centred | None) -> Columns:
    model = lt.zeros((), lt.result_type(given.columns.dtype, given.b.dtype, 1.0))
    given = given.like(model)
    a, b = given.columns, misfit._data(given.b)
    roots = misfit._weighted(lt.ones_like(b.real), b) ** 0.5
    unit = roots * quotient(1, norm(roots))
    b = roots * (b - misfit._mean(b) if centred else b)
    if isinstance(given, Dense):
        if centred:
            a = lt.where(centred.varies()[:, None], a - (a @ unit**2)[:, None], 0)
        return Dense(roots * a, b)
    a = a.with_data(a.data * roots[a.indices])
    if not centred:
        return Sparse(a, b)
    a = a.with_data(lt.where(centred.varies()[Tensor(a._coordinates()[0])], a.data, 0))
    return Sparse(a, b, a @ unit, unit)
