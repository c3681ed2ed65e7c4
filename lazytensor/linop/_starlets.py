"""The starlet, or isotropic undecimated wavelet, transform (Starck, Fadili and Murtagh, 2007)."""

from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import one_of
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_axes, checked_level, checked_shape
from lazytensor.linop._arithmetic import along, times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._boundaries import extended
from lazytensor.linop._layout import Broadcast


@nest
class Starlet(LinearOperator):
    """`level` planes of detail, finest first, and then the smooth rest, on a new first axis.

    The planes sum to the input. `boundary` is "reflect" or "periodic".
    """

    axes: tuple[int, ...] = field(metadata=STATIC)
    boundary: str = field(metadata=STATIC)

    @public
    def __init__(
        self, shape: Any, level: int, axes: Any = None, *, boundary: str = "reflect"
    ) -> None:
        shape = checked_shape(shape)
        axes = checked_axes(axes, shape)
        boundary = one_of(("reflect", "periodic"), boundary, "boundary")
        self._define(
            shape, (checked_level(level, shape, axes) + 1, *shape), axes=axes, boundary=boundary
        )

    @property
    def inverse(self) -> LinearOperator:
        """The sum of the planes."""
        return Broadcast(self.input_shape, self.output_shape).H

    def _smoothed(self, x: Tensor, scale: int) -> Tensor:
        """By the cubic B-spline with holes, which under either boundary is its own adjoint."""
        hole = 2**scale
        for axis in self.axes:
            n, wide = x.shape[axis], extended(x, axis, 2 * hole, 2 * hole, self.boundary)
            a, b, c, d, e = (along(wide, axis, j * hole, j * hole + n) for j in range(5))
            x = times(1 / 16, a + e) + times(1 / 4, b + d) + times(3 / 8, c)
        return x

    def _forward(self, x: Tensor) -> Tensor:
        details = []
        for scale in range(self.output_shape[0] - 1):
            smooth = self._smoothed(x, scale)
            details.append(x - smooth)
            x = smooth
        return lt.stack([*details, x])

    def _adjoint(self, y: Tensor) -> Tensor:
        *details, x = y
        for scale, detail in reversed(list(enumerate(details))):
            x = detail + self._smoothed(x - detail, scale)
        return x

    def _bound(self) -> Bound:
        # The planes' responses are non-negative and sum to one, and a constant reaches the bound.
        return 1.0

    @property
    def _bound_is_exact(self) -> bool:
        return True
