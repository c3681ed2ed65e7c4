"""The forward model of parallel MRI (Pruessmann and others, 1999)."""

from typing import Any

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._algebra import Product
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._arithmetic import magnitudes, times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._following import followed, now
from lazytensor.linop._fourier import FFT
from lazytensor.linop._matrices import Diagonal
from lazytensor.linop._nufft import NUFFT


@nest
class Coils(LinearOperator):
    maps: Any

    def __init__(self, maps: Any) -> None:
        shape = now(maps).shape
        self._define(checked_shape(shape[1:]), checked_shape(shape), maps=maps)

    def _forward(self, x: Tensor) -> Tensor:
        return times(self.maps, x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return lt.sum(times(self.maps.conj(), y), 0)

    def _bound(self) -> Bound:
        return lt.sqrt(lt.max(lt.sum(magnitudes(self.maps) ** 2, 0)))

    @property
    def _bound_is_exact(self) -> bool:
        return True


@nest
class SENSE(Product):
    """From an image to each coil's k-space, given the coils' `maps`, of shape (coils, *image).

    That is the centred, orthonormal FFT or, given `points`, the `NUFFT` to accuracy `eps`.
    `mask` multiplies the result, and may hold any weights.
    """

    @public
    def __init__(
        self, maps: Any, mask: Any = None, *, points: Any = None, eps: float = 1e-6
    ) -> None:
        coils = followed(maps, "The maps")
        maps = now(coils)
        if maps.ndim < 2:
            raise ValueError(f"The maps have shape {maps.shape}, but must be (coils, *image).")
        if points is not None and held(points, "The points").shape[1:] != (maps.ndim - 1,):
            raise ValueError(
                f"The points need a column for each axis of the image, {maps.shape[1:]}.\n"
                "The maps' first axis counts the coils."
            )
        sampling: LinearOperator = (
            FFT(maps.shape, range(1, maps.ndim), centered=True)
            if points is None
            else NUFFT(points, maps.shape, eps)
        )
        if mask is not None:
            sampling = Product(Diagonal(mask, sampling.output_shape), sampling)
        super().__init__(sampling, Coils(coils))
