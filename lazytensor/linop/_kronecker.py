"""The Kronecker product, which is applied one factor at a time."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._algebra import Combination
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._foreign import aslinearoperator


def _on_leading(A: LinearOperator, x: Tensor) -> Tensor:
    columns = lt.vmap(lambda x: A._forward(x), -1, -1)(x.reshape(*A.input_shape, -1))
    return lt.reshape(columns, (*A.output_shape, *x.shape[len(A.input_shape) :]))


def _on_trailing(B: LinearOperator, x: Tensor) -> Tensor:
    rows = lt.vmap(lambda x: B._forward(x))(x.reshape(-1, *B.input_shape))
    return lt.reshape(rows, (*x.shape[: x.ndim - len(B.input_shape)], *B.output_shape))


@nest
class Kronecker(Combination):
    """Applies `A` along the leading axes and `B` along the trailing ones.

    For matrices that is `A @ x @ B.T`, and on a flat x it is `np.kron(A, B) @ x`.
    """

    @public
    def __init__(self, A: Any, B: Any) -> None:
        A, B = aslinearoperator(A), aslinearoperator(B)
        self._define(A.input_shape + B.input_shape, A.output_shape + B.output_shape, _parts=(A, B))

    def _forward(self, x: Tensor) -> Tensor:
        A, B = self._parts
        return _on_leading(A, _on_trailing(B, x))

    def _adjoint(self, y: Tensor) -> Tensor:
        A, B = self._parts
        return _on_trailing(B.H, _on_leading(A.H, y))

    def _bound(self) -> Bound:
        return math.prod(bounds) if (bounds := self._bounds()) else None

    @property
    def _bound_is_exact(self) -> bool:
        return all(part._bound_is_exact for part in self._parts)

    @property
    def is_orthogonal(self) -> bool:
        return all(part.is_orthogonal for part in self._parts)
