"""Brings M y' = f into a normal form, on the host.

Both sides are multiplied by a matrix that makes each small block of M the projector onto its row
space. So a regular one vanishes, and the right-hand side is the true slope of whatever has one,
plus the constraints' residual. A large block, as from finite elements, only has its rows scaled.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._capture import pure
from lazytensor._language import arrays, promotion
from lazytensor._sparse import is_foreign
from lazytensor.ode import _model
from lazytensor.ode._problem import Rhs

LARGEST_BLOCK = 256
MOST_WITHOUT_INDICES = 16  # states


class Matrix(NamedTuple):
    """A diagonal, a dense matrix, or as many entries of each row as the fullest has."""

    values: Any
    columns: Any

    @staticmethod
    def of(matrix: Any, like: Tensor) -> "Matrix":
        n, dtype, counts = like.size, np.finfo(like.dtype).dtype, np.diff(matrix.indptr)
        rows = np.repeat(np.arange(n), counts)
        if np.array_equal(rows, matrix.indices):
            return Matrix(lt.asarray(matrix.diagonal().astype(dtype)), None)
        if n <= MOST_WITHOUT_INDICES:
            return Matrix(lt.asarray(matrix.toarray().astype(dtype)), None)
        values = np.zeros((counts.max(), n), dtype)
        columns = np.broadcast_to(np.arange(n, dtype=np.int32), values.shape).copy()
        at = np.arange(matrix.nnz) - matrix.indptr[rows], rows
        values[at], columns[at] = matrix.data, matrix.indices
        return Matrix(lt.asarray(values), lt.asarray(columns))

    def times(self, y: Tensor) -> Tensor:
        x = y.ravel()
        if self.columns is not None:
            return lt.sum(self.values * x[self.columns], 0).reshape(y.shape)
        product: Tensor = self.values * x if self.values.ndim == 1 else self.values @ x
        return product.reshape(y.shape)


class NormalForm(NamedTuple):
    """SciPy's matrices."""

    multiplier: Any
    mass: Any  # None if it is the identity
    constraints: Any  # the projector onto the null space of its transpose, or None if that is zero

    def applied(self, rhs: Rhs) -> Rhs:
        return functools.partial(_multiplied, self.multiplier, rhs)


def _multiplied(multiplier: Any, rhs: Rhs, t: Tensor, y: Tensor, p: Any) -> Tensor:
    like = y.copy()
    return Matrix.of(multiplier, like).times(_model.slope_of(pure.call(rhs, t, y, p), like))


def checked(mass: Any, state: tuple[int, ...]) -> tuple[Any, ...] | None:
    """The compressed rows of what the caller gave."""
    if mass is None:
        return None
    from scipy.sparse import csr_array, diags_array

    if callable(mass) or isinstance(mass, Tensor) or promotion.holds_tensor(mass):
        raise TypeError(
            "mass must be a constant array or a SciPy sparse matrix.\nDivide the right-hand side "
            "by a factor that varies, is traced or differs between members."
        )
    n = int(np.prod(state))
    if not is_foreign(mass):
        mass = np.asarray(arrays.host_array(mass) if arrays.place_of(mass) else mass)
    if mass.dtype.kind not in "fiub":
        raise TypeError(f"mass must be real, not {mass.dtype}.")
    matrix = mass.astype(np.float32 if mass.dtype.char == "f" else np.float64)
    if (
        not is_foreign(matrix)
        and matrix.shape != (n, n)
        and promotion.broadcasts(mass.shape, state)
    ):
        matrix = diags_array(np.broadcast_to(matrix, state).ravel())
    if matrix.shape != (n, n):
        raise ValueError(
            f"mass has the shape {mass.shape}, which does not fit a state of {state}.\n"
            f"Give a matrix of shape {(n, n)}, or its diagonal in the shape of the state."
        )
    matrix = csr_array(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ValueError("mass must be finite.")
    return matrix.data, matrix.indices, matrix.indptr


def normal_form(rows: tuple[Any, ...]) -> NormalForm:
    from scipy.sparse import coo_array, csr_array, diags_array
    from scipy.sparse.csgraph import connected_components

    n, noise = len(rows[2]) - 1, 8 * np.finfo(rows[0].dtype).eps
    given = csr_array(rows, (n, n), np.float64)
    sizes = abs(given).max(axis=1).toarray().ravel()
    scaling = diags_array(1 / np.where(sizes > 0, sizes, 1))
    scaled = (scaling @ given).tocsr()
    _, blocks = connected_components(scaled, directed=False)
    is_large = np.bincount(blocks)[blocks] > LARGEST_BLOCK
    large, empty = (diags_array(x * 1.0) for x in (is_large, is_large & (sizes == 0)))
    parts = [large, large @ scaled, empty]
    for states in _small_blocks(blocks):
        i, j = (x.ravel() for x in np.broadcast_arrays(states[:, :, None], states[:, None]))
        stack = scaled[i, j].reshape(*states.shape, -1)
        for k, x in enumerate(_normalised(stack, noise)):
            parts[k] = parts[k] + coo_array((x.ravel(), (i, j)), (n, n))
    multiplier, mass, constraints = (csr_array(x) for x in (parts[0] @ scaling, *parts[1:]))
    for each in multiplier, mass, constraints:
        each.eliminate_zeros()
    if is_large.any():
        _check_regular(mass + constraints)
    is_plain = not (constraints.nnz or is_large.any())
    return NormalForm(
        multiplier, None if is_plain else mass, constraints if constraints.nnz else None
    )


def _small_blocks(blocks: Any) -> Iterator[Any]:
    """For each size, the states of the blocks that have it, as rows."""
    order = np.argsort(blocks, kind="stable")
    sizes = np.bincount(blocks)[blocks[order]]
    for size in np.unique(sizes[sizes <= LARGEST_BLOCK]):
        yield order[sizes == size].reshape(-1, size)


def _normalised(stack: Any, noise: float) -> tuple[Any, Any, Any]:
    """The parts of a `NormalForm`, for each of these matrices."""
    u, s, vh = np.linalg.svd(stack)
    is_null = s <= noise * s.shape[-1] * s[:, :1]
    multiplier = vh.mT @ (u.mT / np.where(is_null, 1, s)[..., None])
    constraints = vh.mT @ (is_null[..., None] * vh)
    return multiplier, np.eye(s.shape[-1]) - constraints, constraints


def _check_regular(matrix: Any) -> None:
    from scipy.sparse.linalg import splu

    try:
        pivots = abs(splu(matrix.tocsc()).U.diagonal())
    except RuntimeError:
        pivots = np.zeros(1)
    if pivots.min() <= 1e-12 * pivots.max():
        raise ValueError(
            f"mass couples more than {LARGEST_BLOCK} states in a block that is singular.\n"
            "Combine the equations so that each constraint has a row of zeros."
        )
