"""Operators made of operators: adjoints, products, sums and multiples."""

import math
from typing import Any

import numpy as np

from codegen.graph.node import Shape
from lazytensor._language import arrays
from lazytensor._language.promotion import is_array_like
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._arithmetic import magnitudes, times
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._following import Derived, followed, now


@nest
class Combination(LinearOperator):
    _parts: tuple[LinearOperator, ...]

    @property
    def _is_complex(self) -> bool:
        return any(part._is_complex for part in self._parts) or super()._is_complex

    def _bounds(self) -> list[Any]:
        """Every part's, or none if one has none."""
        bounds = [part._bound() for part in self._parts]
        return [] if any(bound is None for bound in bounds) else bounds


@nest
class _Isometric(Combination):
    """Of one operator, whose singular values it keeps."""

    def _bound(self) -> Bound:
        return self._parts[0]._bound()

    @property
    def _bound_is_exact(self) -> bool:
        return self._parts[0]._bound_is_exact

    @property
    def is_orthogonal(self) -> bool:
        return self._parts[0].is_orthogonal


@nest
class Adjoint(_Isometric):
    def __init__(self, operator: LinearOperator) -> None:
        self._define(operator.output_shape, operator.input_shape, _parts=(operator,))

    def _forward(self, x: Tensor) -> Tensor:
        return self._parts[0]._adjoint(x)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._parts[0]._forward(y)

    def _broadcast(self, shape: Shape) -> LinearOperator:
        return self._parts[0]._broadcast(shape).H

    @property
    def H(self) -> LinearOperator:
        return self._parts[0]


@nest
class Conjugate(_Isometric):
    def __init__(self, operator: LinearOperator) -> None:
        self._define(operator.input_shape, operator.output_shape, _parts=(operator,))

    def _forward(self, x: Tensor) -> Tensor:
        return self._parts[0]._forward(x.conj()).conj()

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._parts[0]._adjoint(y.conj()).conj()


@nest
class Product(Combination):
    def __init__(self, outer: LinearOperator, inner: LinearOperator) -> None:
        outer = outer._broadcast(inner.output_shape)
        inner = inner._broadcast(outer.input_shape)
        given, taken = inner.output_shape, outer.input_shape
        # A matrix knows nothing of axes, so a flat side fits any shape of its size.
        if given not in (taken, (math.prod(taken),)) and taken != (math.prod(given),):
            raise ValueError(
                f"{outer!r} cannot follow {inner!r}: it takes shape {taken}, not {given}.\n"
                "If only the arrangement differs, put lt.linop.Reshape between them."
            )
        self._define(inner.input_shape, outer.output_shape, _parts=(outer, inner))

    def _forward(self, x: Tensor) -> Tensor:
        outer, inner = self._parts
        return outer._forward(inner._forward(x).reshape(outer.input_shape))

    def _adjoint(self, y: Tensor) -> Tensor:
        outer, inner = self._parts
        return inner._adjoint(outer._adjoint(y).reshape(inner.output_shape))

    def _bound(self) -> Bound:
        return math.prod(bounds) if (bounds := self._bounds()) else None

    @property
    def _bound_is_exact(self) -> bool:
        exact = all(part._bound_is_exact for part in self._parts)
        return exact and any(part.is_orthogonal for part in self._parts)

    @property
    def is_orthogonal(self) -> bool:
        return all(part.is_orthogonal for part in self._parts)


@nest
class Sum(Combination):
    def __init__(self, a: LinearOperator, b: LinearOperator) -> None:
        if (a.input_shape, a.output_shape) != (b.input_shape, b.output_shape):
            raise ValueError(f"{a!r} and {b!r} cannot be added, as their shapes differ.")
        self._define(a.input_shape, a.output_shape, _parts=(a, b))

    def _forward(self, x: Tensor) -> Tensor:
        return total(part._forward(x) for part in self._parts)

    def _adjoint(self, y: Tensor) -> Tensor:
        return total(part._adjoint(y) for part in self._parts)

    def _bound(self) -> Bound:
        return total(bounds) if (bounds := self._bounds()) else None


def scalar(value: Any) -> Any:
    if not is_array_like(now(value)) or np.shape(now(value)):
        raise TypeError(
            "An operator can be scaled only by a scalar.\n"
            "Use @ to apply or compose it, and lt.linop.Diagonal for elementwise weights."
        )
    return value if isinstance(value, int | float | complex) else followed(value, "The factor")


def _inverse(divisor: Any) -> Any:
    return 1 / now(scalar(divisor))


def reciprocal(divisor: Any) -> Any:
    return Derived(_inverse, divisor) if arrays.is_array(divisor) else _inverse(divisor)


@nest
class Scaled(Combination):
    factor: Any

    def __init__(self, operator: LinearOperator, factor: Any) -> None:
        shapes = operator.input_shape, operator.output_shape
        self._define(*shapes, _parts=(operator,), factor=scalar(factor))

    def _forward(self, x: Tensor) -> Tensor:
        return times(self.factor, self._parts[0]._forward(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._parts[0]._adjoint(times(self.factor.conjugate(), y))

    def _broadcast(self, shape: Shape) -> LinearOperator:
        return Scaled(self._parts[0]._broadcast(shape), self._held("factor"))

    def _bound(self) -> Bound:
        return magnitudes(self.factor) * bounds[0] if (bounds := self._bounds()) else None

    @property
    def _bound_is_exact(self) -> bool:
        return self._parts[0]._bound_is_exact
