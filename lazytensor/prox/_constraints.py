"""Convex sets, as terms that are 0 inside and infinite outside. Their proxes are projections."""

import math
import operator
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import required
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, quotient
from lazytensor.linop._following import Following, followed, rechecked
from lazytensor.prox._parameters import fitted, number, require_real
from lazytensor.prox._shrinkage import (
    at_most,
    indicator,
    lengths,
    modulus,
    onto_simplex,
    widened,
)
from lazytensor.prox._term import Term


@nest
class Constraint(Following, Term):
    def _has(self, trait: str) -> bool:
        return trait in ("convex", "prox", "constraint")


def _upper(upper: Any) -> Any:
    return required(upper, "Box's upper bound", lambda x: x == x, "cannot be NaN")


def _lower(lower: Any, upper: Any) -> Any:
    lower = required(lower, "Box's lower bound", lambda x: x == x, "cannot be NaN")
    if not isinstance(lower, Tensor) and not isinstance(upper := _upper(upper), Tensor):
        low, high = lt.to_host((lower, upper))
        if np.any(low > high):
            raise ValueError("Box is empty: its lower bound exceeds its upper bound.")
    return lower


@nest
class Box(Constraint):
    """lower <= x <= upper. Each bound is a number or an array, and may be infinite."""

    lower: Any
    upper: Any

    @public
    def __init__(self, lower: Any = -math.inf, upper: Any = math.inf) -> None:
        self._hold(lower=rechecked(_lower, lower, upper), upper=rechecked(_upper, upper))

    def _has(self, trait: str) -> bool:
        return trait == "elementwise" or super()._has(trait)

    def _bounds(self, x: Tensor) -> tuple[Tensor, Tensor]:
        require_real(x, self)
        return fitted(self.lower, x, "The lower bound"), fitted(self.upper, x, "The upper bound")

    def _value(self, x: Tensor) -> Any:
        lower, upper = self._bounds(x)
        return indicator((lower <= x) & (x <= upper), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        lower, upper = self._bounds(v)
        return lt.minimum(lt.maximum(v, lower), upper)

    def _conjugate_value(self, y: Tensor) -> Any:
        lower, upper = self._bounds(y)
        return lt.sum(y * lt.select([y > 0, y < 0], [upper, lower], 0))


@nest
class NonNegative(Box):
    """x >= 0."""

    def __init__(self) -> None:
        super().__init__(0.0)


@nest
class L2Ball(Constraint):
    """|x - center| <= radius, in the Euclidean norm of the whole array."""

    radius: Any
    center: Any

    @public
    def __init__(self, radius: Any = 1.0, center: Any = 0.0) -> None:
        self._hold(radius=number(radius, "L2Ball's radius"), center=followed(center, "The center"))

    def _ball(self, x: Tensor) -> tuple[Tensor, Tensor]:
        center = lt.broadcast_to(fitted(self.center, x, "L2Ball's center"), x.shape)
        return center, fitted(self.radius, x, "L2Ball's radius")

    def _value(self, x: Tensor) -> Any:
        center, radius = self._ball(x)
        rounding = lt.finfo(x.dtype).eps * lengths(center)
        return indicator(at_most(lengths(x - center), radius + rounding), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        center, radius = self._ball(v)
        offset = widened(v) - center
        distance = lengths(offset)
        nearest = center + radius * quotient(offset, distance)
        return lt.where(distance <= radius, v, nearest.astype(v.dtype))

    def _conjugate_value(self, y: Tensor) -> Any:
        center, radius = self._ball(y)
        return inner(center, y) + radius * lengths(y).reshape(())


@nest
class L1Ball(Constraint):
    """sum(|x|) <= radius."""

    radius: Any

    @public
    def __init__(self, radius: Any = 1.0) -> None:
        self._hold(radius=number(radius, "L1Ball's radius"))

    def _value(self, x: Tensor) -> Any:
        return indicator(at_most(lt.sum(modulus(x)), fitted(self.radius, x, "radius")), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        sizes, radius = modulus(widened(v)), fitted(self.radius, v, "radius")
        nearest = quotient(v, sizes) * onto_simplex(sizes, radius)
        return lt.where(lt.sum(sizes) <= radius, v, nearest.astype(v.dtype))

    def _conjugate_value(self, y: Tensor) -> Any:
        return fitted(self.radius, y, "radius") * lt.max(modulus(y))


@nest
class Simplex(Constraint):
    """x >= 0, and x sums to `total`: as a whole, or along `axis`."""

    total: Any
    axis: int | None = field(metadata=STATIC)

    @public
    def __init__(self, total: Any = 1.0, axis: int | None = None) -> None:
        axis = None if axis is None else operator.index(axis)
        self._hold(total=number(total, "Simplex's total"), axis=axis)

    def _total(self, x: Tensor) -> Tensor:
        require_real(x, self)
        return fitted(self.total, x, "total")

    def _value(self, x: Tensor) -> Any:
        total, sums = self._total(x), lt.sum(x, axis=self.axis, keepdims=True)
        return indicator((x >= 0) & at_most(sums, total) & at_most(total, sums), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return onto_simplex(v, self._total(v), self.axis)

    def _conjugate_value(self, y: Tensor) -> Any:
        return self._total(y) * lt.sum(lt.max(y, axis=self.axis))
