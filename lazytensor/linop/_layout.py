"""Operators that only move, pick or repeat elements."""

import functools
import math
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import gathered, held, one_of
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_axis, broadcasts
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._boundaries import PAD_MODES, extended, folded
from lazytensor.linop._following import Derived, followed, now


@nest
class Reshape(LinearOperator):
    """Gives arrays of `shape` the `new_shape`, in which one length may be -1."""

    @public
    def __init__(self, shape: Any, new_shape: Any) -> None:
        shape = checked_shape(shape)
        self._define(shape, checked_shape(lt.zeros(shape).reshape(new_shape).shape))

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self.output_shape)

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.reshape(self.input_shape)

    @property
    def is_orthogonal(self) -> bool:
        return True


@nest
class Transpose(LinearOperator):
    """Puts the axes in the order `axes`; by default, reverses them."""

    axes: tuple[int, ...] = field(metadata=STATIC)

    @public
    def __init__(self, shape: Any, axes: Any = None) -> None:
        shape = checked_shape(shape)
        order = as_axes(range(len(shape))[::-1] if axes is None else axes, len(shape))
        self._define(shape, lt.zeros(shape).transpose(order).shape, axes=order)

    def _forward(self, x: Tensor) -> Tensor:
        return x.transpose(self.axes)

    def _adjoint(self, y: Tensor) -> Tensor:
        return y.transpose(np.argsort(self.axes).tolist())

    @property
    def is_orthogonal(self) -> bool:
        return True


@nest
class Broadcast(LinearOperator):
    """Repeats arrays of `shape` to fill `new_shape`. Its adjoint sums."""

    @public
    def __init__(self, shape: Any, new_shape: Any) -> None:
        shape, new_shape = checked_shape(shape), checked_shape(new_shape)
        if not broadcasts(shape, new_shape):
            raise ValueError(f"The shape {shape} does not broadcast to {new_shape}.")
        self._define(shape, new_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return lt.broadcast_to(x, self.output_shape)

    def _bound(self) -> Bound:
        return math.sqrt(self.shape[0] / self.shape[1])

    @property
    def _bound_is_exact(self) -> bool:
        return True


def _margins(widths: Any, rank: int) -> tuple[tuple[int, int], ...]:
    values = np.asarray(widths)
    if values.dtype.kind not in "iu" or not broadcasts(values.shape, (rank, 2)) or values.min() < 0:
        raise ValueError(
            f"widths is {widths}, but must be one count, one pair, or a pair for each of "
            f"{rank} axes, and none negative."
        )
    return tuple((before, after) for before, after in np.broadcast_to(values, (rank, 2)).tolist())


@nest
class Pad(LinearOperator):
    """Adds margins of `widths`, given as for `np.pad`: "zero", "periodic" or "reflect"."""

    widths: tuple[tuple[int, int], ...] = field(metadata=STATIC)
    boundary: str = field(metadata=STATIC)

    @public
    def __init__(self, shape: Any, widths: Any, *, boundary: str = "zero") -> None:
        shape, boundary = checked_shape(shape), one_of(PAD_MODES, boundary, "boundary")
        widths = _margins(widths, len(shape))
        larger = tuple(n + sum(pair) for n, pair in zip(shape, widths, strict=True))
        self._define(shape, larger, widths=widths, boundary=boundary)

    def _forward(self, x: Tensor) -> Tensor:
        for axis, pair in enumerate(self.widths):
            x = extended(x, axis, *pair, self.boundary)
        return x

    def _adjoint(self, y: Tensor) -> Tensor:
        for axis, pair in enumerate(self.widths):
            y = folded(y, axis, *pair, self.boundary)
        return y

    def _bound(self) -> Bound:
        if self.boundary == "zero":
            return 1.0
        mode: Any = PAD_MODES[self.boundary]
        sources = map(
            np.pad, map(np.arange, self.input_shape), self.widths, [mode] * len(self.widths)
        )
        return math.sqrt(math.prod(np.bincount(each).max() for each in sources))

    @property
    def _bound_is_exact(self) -> bool:
        return True


@nest
class Crop(Pad):
    """Removes margins of `widths`. It is the adjoint of padding with zeros."""

    @public
    def __init__(self, shape: Any, widths: Any) -> None:
        shape = checked_shape(shape)
        widths = _margins(widths, len(shape))
        smaller = tuple(n - sum(pair) for n, pair in zip(shape, widths, strict=True))
        if min(smaller) < 1:
            raise ValueError(f"Cropping {widths} leaves nothing of shape {shape}.")
        self._define(shape, smaller, widths=widths, boundary="zero")

    _forward, _adjoint = Pad._adjoint, Pad._forward  # type: ignore[assignment]


def _positions(count: int, mask: Any) -> Any:
    positions = np.flatnonzero(gathered(held(mask, "The mask")))
    if len(positions) != count:
        raise ValueError(
            f"A Restriction's mask selected {count} elements, and now selects {len(positions)}.\n"
            "The count is part of its shape: make it again, or use lt.linop.Diagonal."
        )
    return positions


@nest
class Restriction(LinearOperator):
    """Takes the elements at `indices` along `axis`, or of the flattened array, as `np.take` does.

    A Boolean mask over the last axes takes the elements where it is true.
    """

    indices: Any
    _view: tuple[int, ...] = field(metadata=STATIC)  # the input, with the indexed axes merged
    axis: int = field(metadata=STATIC)

    @public
    def __init__(self, shape: Any, indices: Any, axis: int | None = None) -> None:
        shape, given, kept = checked_shape(shape), indices, followed(indices, "The indices")
        indices = now(kept)
        view, at = ((math.prod(shape),), 0) if axis is None else (shape, as_axis(axis, len(shape)))
        if indices.dtype == bool:
            if axis is None:
                at = max(len(shape) - indices.ndim, 0)
                view = (*shape[:at], math.prod(shape[at:]))
            if indices.shape != (wanted := shape[at:] if axis is None else (shape[at],)):
                raise ValueError(f"The mask has shape {indices.shape}, but must have {wanted}.")
            kept = Derived(functools.partial(_positions, int(gathered(indices).sum())), given)
            indices = kept.current()
        elif indices.dtype.kind not in "iu":
            raise TypeError(f"The indices must be integers or a Boolean mask, not {indices.dtype}.")
        if not indices.size:
            raise ValueError("The indices select nothing.")
        n = view[at]
        if isinstance(indices, np.ndarray) and not -n <= indices.min() <= indices.max() < n:
            raise IndexError(
                f"The indices run from {indices.min()} to {indices.max()}, for {n} elements."
            )
        picked = checked_shape((*view[:at], *indices.shape, *view[at + 1 :]))
        self._define(shape, picked, indices=kept, _view=view, axis=at)

    @property
    def _key(self) -> tuple[Any, ...]:
        return *[slice(None)] * self.axis, self.indices

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self._view)[self._key]

    def _adjoint(self, y: Tensor) -> Tensor:
        return lt.zeros(self._view, y.dtype).at[self._key].add(y).reshape(self.input_shape)

    def _bound(self) -> Bound:
        return lt.sqrt(lt.max(lt.zeros(self._view[self.axis]).at[self.indices].add(1.0)))

    @property
    def _bound_is_exact(self) -> bool:
        return True
