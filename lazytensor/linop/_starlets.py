"""The starlet, or isotropic undecimated wavelet, transform (Starck, Fadili and Murtagh, 2007)."""

import operator
from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import along, checked_axes, checked_shape, one_of
from lazytensor.linop._base import STATIC, Bound, LinearOperator, nest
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
        shape, level = checked_shape(shape), operator.index(level)
        axes = checked_axes(axes, shape)
        boundary = one_of(("reflect", "periodic"), boundary, "boundary")
        if not 1 <= level <= (most := (min(shape[k] for k in axes) - 1).bit_length()):
            raise ValueError(
                f"level is {level}, but the axes {axes} of shape {shape} allow 1 to {most}.\n"
                "Leave batch and colour axes out of `axes`."
            )
        self._define(shape, (level + 1, *shape), axes=axes, boundary=boundary)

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
            x = (a + e) * (1 / 16) + (b + d) * (1 / 4) + c * (3 / 8)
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
