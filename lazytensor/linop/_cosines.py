"""The discrete cosine transform as an operator."""

from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import one_of
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_axes, checked_shape
from lazytensor.linop._base import LinearOperator


@nest
class DCT(LinearOperator):
    """`scipy.fft.dctn(x, type, axes=axes, norm="ortho")`, which is orthogonal."""

    axes: tuple[int, ...] = field(metadata=STATIC)
    type: int = field(metadata=STATIC)

    @public
    def __init__(self, shape: Any, axes: Any = None, *, type: int = 2) -> None:
        shape, type = checked_shape(shape), int(one_of((1, 2, 3, 4), type, "type"))
        self._define(shape, shape, axes=checked_axes(axes, shape), type=type)

    def _forward(self, x: Tensor) -> Tensor:
        return lt.fft.dctn(x, self.type, axes=self.axes, norm="ortho")

    def _adjoint(self, y: Tensor) -> Tensor:
        return lt.fft.idctn(y, self.type, axes=self.axes, norm="ortho")

    @property
    def is_orthogonal(self) -> bool:
        return True
