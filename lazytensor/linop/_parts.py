"""The real and imaginary parts. They are linear only over the reals, so their adjoints are those
for the real part of the inner product, which is what solvers need.
"""

from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import from_parts
from lazytensor.linop._base import Bound, LinearOperator


@nest
class _Part(LinearOperator):
    @public
    def __init__(self, shape: Any) -> None:
        self._define(checked_shape(shape), checked_shape(shape))

    def _bound(self) -> Bound:
        return 1.0

    @property
    def _bound_is_exact(self) -> bool:
        return True

    @property
    def _is_complex(self) -> bool:
        return True


@nest
class Real(_Part):
    """The real part of complex arrays of `shape`. Its adjoint takes y to `y + 0j`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.real

    def _adjoint(self, y: Tensor) -> Tensor:
        return from_parts(y.real, lt.zeros_like(y.real))


@nest
class Imag(_Part):
    """The imaginary part of complex arrays of `shape`. Its adjoint takes y to `1j * y`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.imag

    def _adjoint(self, y: Tensor) -> Tensor:
        return from_parts(lt.zeros_like(y.real), y.real)
