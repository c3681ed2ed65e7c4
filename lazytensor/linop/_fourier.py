"""The discrete Fourier transform as an operator."""

import math
from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import one_of
from lazytensor._fourier import OPPOSITE_NORM
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arguments import checked_axes, checked_shape
from lazytensor.linop._base import Bound, LinearOperator


def _alternated(x: Tensor, axes: list[int], offset: int) -> Tensor:
    """`x`, negated where `offset` and the indices on `axes` have an odd sum."""
    if not axes:
        return x
    indices = lt.indices(x.shape, "int32", sparse=True)
    is_odd = (total(indices[k] for k in axes) & 1) != offset % 2
    return lt.where(is_odd, -x, x)


@nest
class FFT(LinearOperator):
    """The Fourier transform over `axes`. Centred, it is `fftshift(fftn(ifftshift(x)))`."""

    axes: tuple[int, ...] = field(metadata=STATIC)
    centered: bool = field(metadata=STATIC)
    _scaling: str = field(metadata=STATIC)

    @public
    def __init__(
        self, shape: Any, axes: Any = None, centered: bool = False, norm: str = "ortho"
    ) -> None:
        shape, scaling = checked_shape(shape), one_of(OPPOSITE_NORM, norm, "norm")
        axes = checked_axes(axes, shape)
        self._define(shape, shape, axes=axes, centered=bool(centered), _scaling=scaling)

    def _transformed(self, x: Tensor, transform: Any, norm: str) -> Tensor:
        # On an axis of even length, each shift is an alternating sign on the other side, which
        # leaves every element in its place and so fuses with its neighbours.
        even = [k for k in self.axes if self.centered and x.shape[k] % 2 == 0]
        odd = [k for k in self.axes if self.centered and x.shape[k] % 2 == 1]
        y = transform(_alternated(lt.fft.ifftshift(x, odd), even, 0), axes=self.axes, norm=norm)
        return _alternated(lt.fft.fftshift(y, odd), even, sum(x.shape[k] // 2 for k in even))

    def _forward(self, x: Tensor) -> Tensor:
        return self._transformed(x, lt.fft.fftn, self._scaling)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._transformed(y, lt.fft.ifftn, OPPOSITE_NORM[self._scaling])

    def _bound(self) -> Bound:
        root = math.sqrt(math.prod(self.input_shape[k] for k in self.axes))
        return {"ortho": 1.0, "backward": root, "forward": 1 / root}[self._scaling]

    @property
    def _bound_is_exact(self) -> bool:
        return True

    @property
    def _is_complex(self) -> bool:
        return True

    @property
    def is_orthogonal(self) -> bool:
        return self._scaling == "ortho"
