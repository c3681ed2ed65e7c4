"""Finite differences: derivatives, the gradient and the Laplacian."""

import math
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import one_of
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axis
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arguments import checked_axes, checked_shape
from lazytensor.linop._arithmetic import along, padded, times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._boundaries import PAD_MODES, extended


def _next(x: Tensor, axis: int, boundary: str) -> Tensor:
    return along(extended(x, axis, 0, 1, boundary), axis, 1, None)


def _previous(x: Tensor, axis: int, boundary: str) -> Tensor:
    return along(extended(x, axis, 1, 0, boundary), axis, -1)


def _forward(x: Tensor, axis: int, boundary: str) -> Tensor:
    return _next(x, axis, boundary) - x


def _backward(x: Tensor, axis: int, boundary: str) -> Tensor:
    return x - _previous(x, axis, boundary)


def _centered(x: Tensor, axis: int, boundary: str) -> Tensor:
    return times(0.5, _next(x, axis, boundary) - _previous(x, axis, boundary))


def _second(x: Tensor, axis: int, boundary: str) -> Tensor:
    return _forward(x, axis, boundary) - _backward(x, axis, boundary)


def _forward_adjoint(y: Tensor, axis: int, boundary: str) -> Tensor:
    if boundary != "reflect":
        return _previous(y, axis, boundary) - y
    inner = along(y, axis, -1)  # the last difference is always zero
    return padded(inner, axis, 1, 0) - padded(inner, axis, 0, 1)


_FIRST = {"forward": _forward, "backward": _backward, "centered": _centered}


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else times(factor, x)


def _squared_norm(n: int, boundary: str, order: int) -> float:
    """Of the forward difference (order 1), which is also the norm of the second (order 2)."""
    if boundary == "periodic":
        return 4 * math.sin(math.pi * (n // 2) / n) ** 2
    if boundary == "reflect":
        return 4 * math.sin(math.pi * (n - 1) / (2 * n)) ** 2
    return 4 * math.cos(math.pi / (2 * n + order)) ** 2


@nest
class _Differences(LinearOperator):
    _steps: tuple[tuple[int, float], ...] = field(metadata=STATIC)  # each axis, and its spacing
    boundary: str = field(metadata=STATIC)

    def _settings(self, shape: tuple[int, ...], axes: Any, spacing: Any, boundary: str) -> Any:
        axes, spacings = checked_axes(axes, shape), np.atleast_1d(np.asarray(spacing, float))
        if spacings.shape not in ((1,), (len(axes),)) or not np.all(spacings > 0):
            raise ValueError(
                f"spacing is {spacing}, but must be one positive number, or one for each axis."
            )
        steps = tuple(zip(axes, np.broadcast_to(spacings, len(axes)).tolist(), strict=True))
        return {"_steps": steps, "boundary": one_of(PAD_MODES, boundary, "boundary")}

    def _eigenvalue(self, order: int) -> float:
        shape = self.input_shape
        return sum(_squared_norm(shape[k], self.boundary, order) / h**2 for k, h in self._steps)

    @property
    def _bound_is_exact(self) -> bool:
        return True


@nest
class Gradient(_Differences):
    """Forward differences along each of `axes`, stacked on a new first axis.

    `boundary` is "reflect", which makes each last difference zero, "periodic" or "zero".
    """

    @public
    def __init__(
        self, shape: Any, axes: Any = None, *, spacing: Any = 1.0, boundary: str = "reflect"
    ) -> None:
        shape = checked_shape(shape)
        settings = self._settings(shape, axes, spacing, boundary)
        self._define(shape, (len(settings["_steps"]), *shape), **settings)

    def _forward(self, x: Tensor) -> Tensor:
        return lt.stack([_scaled(_forward(x, k, self.boundary), 1 / h) for k, h in self._steps])

    def _adjoint(self, y: Tensor) -> Tensor:
        return total(
            _scaled(_forward_adjoint(part, k, self.boundary), 1 / h)
            for part, (k, h) in zip(y, self._steps, strict=True)
        )

    def _bound(self) -> Bound:
        return math.sqrt(self._eigenvalue(1))


@nest
class Laplacian(_Differences):
    """The sum of second differences along `axes`, with `Gradient`'s boundaries."""

    @public
    def __init__(
        self, shape: Any, axes: Any = None, *, spacing: Any = 1.0, boundary: str = "reflect"
    ) -> None:
        shape = checked_shape(shape)
        self._define(shape, shape, **self._settings(shape, axes, spacing, boundary))

    def _forward(self, x: Tensor) -> Tensor:
        return total(_scaled(_second(x, k, self.boundary), h**-2) for k, h in self._steps)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def _bound(self) -> Bound:
        return self._eigenvalue(2)


@nest
class Derivative(_Differences):
    """The first difference along `axis`: "forward", "backward" or "centered".

    For a second derivative, use `Laplacian` on that axis.
    """

    kind: str = field(metadata=STATIC)

    @public
    def __init__(
        self,
        shape: Any,
        axis: int = -1,
        *,
        kind: str = "forward",
        spacing: float = 1.0,
        boundary: str = "reflect",
    ) -> None:
        shape = checked_shape(shape)
        settings = self._settings(shape, as_axis(axis, len(shape)), spacing, boundary)
        self._define(shape, shape, kind=one_of(_FIRST, kind, "kind"), **settings)

    def _forward(self, x: Tensor) -> Tensor:
        ((axis, spacing),) = self._steps
        return _scaled(_FIRST[self.kind](x, axis, self.boundary), 1 / spacing)

    def _bound(self) -> Bound:
        return 1 / self._steps[0][1] if self.kind == "centered" else math.sqrt(self._eigenvalue(1))

    @property
    def _bound_is_exact(self) -> bool:
        return self.kind != "centered"
