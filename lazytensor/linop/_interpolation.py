"""Samples of a grid between its nodes."""

import functools
import itertools
import math
import operator
from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import one_of, required
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arguments import checked_axes, checked_shape
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._boundaries import PAD_MODES
from lazytensor.linop._following import now, rechecked


def _finite(points: Any) -> Any:
    return required(points, "A point", lambda x: abs(x) < math.inf, "must be finite")


@nest
class Interpolation(LinearOperator):
    """The values at `points`, whose last axis holds a fractional index for each of `axes`.

    The points' other axes take the place of the first of `axes`. For one axis, `points` may be a
    vector. `order` is 1 for multilinear interpolation, or 0 for the nearest node.
    """

    points: Any
    axes: tuple[int, ...] = field(metadata=STATIC)
    order: int = field(metadata=STATIC)
    boundary: str = field(metadata=STATIC)

    @public
    def __init__(
        self, shape: Any, points: Any, axes: Any = None, *, order: int = 1, boundary: str = "zero"
    ) -> None:
        shape, points = checked_shape(shape), rechecked(_finite, points)
        axes, given = checked_axes(axes, shape), tuple(getattr(now(points), "shape", ()))
        *layout, rank = (*given, 1) if len(given) < 2 else given
        if rank != len(axes) or not given:
            raise ValueError(
                f"points has shape {given}, but needs a last axis of {len(axes)} coordinates.\n"
                "Stack them with np.stack(..., axis=-1), or name the `axes` that they refer to."
            )
        others = [n for k, n in enumerate(shape) if k not in axes]
        self._define(
            shape,
            checked_shape((*others[: min(axes)], *layout, *others[min(axes) :])),
            points=points,
            axes=axes,
            order=int(one_of((0, 1), order, "order")),
            boundary=one_of(PAD_MODES, boundary, "boundary"),
        )

    def _neighbours(self, at: Tensor, n: int) -> list[tuple[Tensor, Tensor, Any]]:
        """Along an axis of length `n`: each near node's index, its weight, and if it is there."""
        if self.boundary == "reflect" and not self.order:  # so that ties fall alike in each mirror
            at = lt.minimum((at + 0.5) % (2 * n), (-0.5 - at) % (2 * n)) - 0.5
        left = lt.floor(lt.stop_gradient(at) + (0 if self.order else 0.5))
        weights = [1 - (at - left), at - left] if self.order else [lt.ones_like(at)]
        found = []
        for step, weight in enumerate(weights):
            node, is_there = left + step, lt.ones((), bool)
            if self.boundary == "zero":
                is_there = (node >= 0) & (node < n)
            elif self.boundary == "periodic":
                node = node % n
            else:
                node = lt.minimum(node % (2 * n), (-1 - node) % (2 * n))
            found.append((lt.clip(node, 0, n - 1).astype(int), weight, is_there))
        return found

    def _forward(self, x: Tensor) -> Tensor:
        rank, lengths = len(self.axes), [x.shape[k] for k in self.axes]
        points = lt.astype(lt.asarray(self.points), float).reshape(-1, rank)
        grid = lt.moveaxis(x, self.axes, range(-rank, 0))
        grid = grid.reshape(*grid.shape[:-rank], -1)
        strides = [math.prod(lengths[k + 1 :]) for k in range(rank)]
        terms = []
        for corner in itertools.product(*map(self._neighbours, points.T, lengths)):
            nodes, weights, are_there = zip(*corner, strict=True)
            index = total(node * stride for node, stride in zip(nodes, strides, strict=True))
            # A weight of 0 would let a NaN at the edge through.
            values = lt.where(functools.reduce(operator.and_, are_there), grid[..., index], 0)
            terms.append(times(math.prod(weights), values))
        return lt.moveaxis(total(terms), -1, min(self.axes)).reshape(self.output_shape)
