"""Total variation. Its prox is direct along one axis, and an iteration over more."""

import math
from dataclasses import field
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import non_negative, single
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_integers
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.prox._isotropic import Denoiser
from lazytensor.prox._penalties import L21
from lazytensor.prox._shrinkage import plain_lengths, unit_of, widened
from lazytensor.prox._taut_string import denoised_lines
from lazytensor.prox._term import Block, Term


def _enough(v: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A weight beyond which nothing changes: a flow without cycles carries less than all of `v`."""
    count = len(axes) * math.prod(v.shape[k] for k in axes)
    size = plain_lengths(lt.stop_gradient(v), axes)
    return lt.where(size == 0, 1, 2 * math.sqrt(count) * size)


@nest
class TV(Term):
    """Isotropic total variation: `L21(weight) @ Gradient(x.shape, axes)`.

    Along one axis of real data its prox is exact. Otherwise it iterates until the duality gap
    proves an error below `sqrt(tol)` times the change that it makes, and raises if that takes more
    than `max_iter` steps. `tol=0` takes just that many steps, whatever their error.
    """

    _norm: L21
    axes: tuple[int, ...] | None = field(metadata=STATIC)
    tol: Any  # None for 0, which is another program
    max_iter: Any

    @public
    def __init__(
        self, weight: Any = 1.0, axes: Any = None, *, tol: Any = 1e-6, max_iter: int = 1_000_000
    ) -> None:
        non_negative(weight, "TV's weight")
        tol = single(tol, "TV's tol")
        self._define(
            _norm=L21(weight),
            axes=None if axes is None else as_integers(axes),
            tol=tol if isinstance(tol, Tensor) or tol else None,
            max_iter=single(max_iter, "TV's max_iter", strict=True),
        )

    def _has(self, trait: str) -> bool:
        return trait == "convex"

    def _blocks(self, shape: Shape) -> list[Block]:
        return [(self._norm, lt.linop.Gradient(shape, self.axes))]

    def _value(self, x: Tensor) -> Any:
        return self._norm._value(lt.linop.Gradient(x.shape, self.axes) @ x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        u = widened(v)
        weight = widened(tau) * self._norm._group_weights(u[None])
        if not (axes := tuple(k for k in as_axes(self.axes, v.ndim) if v.shape[k] > 1)):
            return v
        # The prox commutes with any change of origin and units.
        unit = unit_of(u, axes)
        origin = lt.stop_gradient(lt.mean(u / unit, axes, keepdims=True))
        u = u / unit - origin
        weight = lt.minimum(lt.broadcast_to(weight, (1, *v.shape))[0] / unit, _enough(u, axes))
        if len(axes) == 1 and v.dtype.kind != "c":
            x = denoised_lines(u, weight, axes[0])
        else:
            denoiser = Denoiser(v.shape, axes, self.tol, lt.ceil(self.max_iter).astype(int))
            x = denoiser.after_all_steps(u, weight) if self.tol is None else denoiser(u, weight)
        return ((x + origin) * unit).astype(v.dtype)
