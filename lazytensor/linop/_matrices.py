"""Operators that are given by their entries."""

import functools
import operator
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.errors import public
from lazytensor._language.promotion import broadcasts
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._vectors import matched
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import by_parts, magnitudes, times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._following import Derived, followed, now


@nest
class Identity(LinearOperator):
    """Leaves arrays of `shape` as they are."""

    @public
    def __init__(self, shape: Any) -> None:
        self._define(checked_shape(shape), checked_shape(shape))

    def _forward(self, x: Tensor) -> Tensor:
        return x

    def _adjoint(self, y: Tensor) -> Tensor:
        return y

    @property
    def is_orthogonal(self) -> bool:
        return True


@nest
class Diagonal(LinearOperator):
    """Multiplies by `weights`, such as a mask, which are broadcast to `shape`.

    In a product it also broadcasts to its neighbour's shape, so one mask serves every coil.
    """

    weights: Any

    @public
    def __init__(self, weights: Any, shape: Any = None) -> None:
        weights = followed(weights, "The weights")
        own = now(weights).shape
        shape = checked_shape(own if shape is None else shape)
        if not broadcasts(own, shape):
            raise ValueError(f"Weights of shape {own} do not broadcast to {shape}.")
        self._define(shape, shape, weights=weights)

    def _forward(self, x: Tensor) -> Tensor:
        return times(self.weights, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return times(self.weights.conj(), y)

    def _broadcast(self, shape: Shape) -> LinearOperator:
        fits = broadcasts(self.input_shape, shape)
        return Diagonal(self._held("weights"), shape) if fits else self

    def _bound(self) -> Bound:
        return lt.max(magnitudes(self.weights))

    @property
    def _bound_is_exact(self) -> bool:
        return True


def _product(matrix: Any, x: Tensor) -> Tensor:
    multiply = functools.partial(lt.matmul, matrix)
    return multiply(x) if matrix.dtype.kind == "c" else by_parts(multiply, x)


@nest
class Matrix(LinearOperator):
    """Multiplies vectors by a dense or sparse matrix or, given `columns`, that many at once."""

    matrix: Any

    @public
    def __init__(self, matrix: Any, columns: int | None = None) -> None:
        if not is_sparse(matrix):
            matrix = followed(matrix, "The matrix")
        elif matrix.format not in ("csr", "csc"):
            matrix = Derived(operator.methodcaller("tocsr"), matrix)  # not at every product
        if len(shape := now(matrix).shape) != 2:
            raise ValueError(
                f"A matrix has two axes, but this has shape {shape}.\n"
                "For elementwise weights, use lt.linop.Diagonal."
            )
        (m, n), more = shape, () if columns is None else (columns,)
        self._define(checked_shape((n, *more)), checked_shape((m, *more)), matrix=matrix)

    def _like(self, x: Tensor) -> Any:
        if is_sparse(self.matrix):
            return self.matrix.with_data(matched(self.matrix.data, x))
        return matched(self.matrix, x)

    def _forward(self, x: Tensor) -> Tensor:
        return _product(self._like(x), x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return _product(self._like(y).T, y.conj()).conj()
