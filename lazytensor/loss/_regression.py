"""What a regression adds to any misfit: weights for its samples, and an intercept."""

from __future__ import annotations

from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._transforms.closures import as_constant, with_rule
from lazytensor._vectors import epsilon, matched, norm, quotient, real_like
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._following import Following
from lazytensor.prox._term import Term

_MOST_STEPS = 200


@nest
class Misfit(Following, Term):
    """How far a prediction is from `data`: a sum over samples, which lie along the first axis."""

    data: Any
    sample_weight: Any

    def __init__(self, data: Any, sample_weight: Any, **parameters: Any) -> None:
        self._hold(data=data, sample_weight=sample_weight, **parameters)

    def _has(self, trait: str) -> bool:
        return trait in ("smooth", "lipschitz", "convex", "prox", "elementwise")

    def _data(self, z: Tensor) -> Tensor:
        data = matched(self.data, z)
        if data.shape not in (z.shape, (z.size,), (z.size, 1)):
            raise ValueError(f"{self!r} has data of shape {data.shape}, but x gives {z.shape}.")
        data = data.reshape(z.shape)
        if self.sample_weight is None:
            return data
        # A dead detector may read NaN or infinity, which a weight of 0 would not cancel.
        return lt.where(lt.isfinite(data) | (self._weighted(real_like(1, z), z) != 0), data, 0)

    def _each(self, z: Tensor) -> tuple[Any, Any]:
        """The terms of the sum and its gradient, without the weights."""
        raise NotImplementedError

    def _curvature(self, z: Tensor) -> Tensor:
        """The Hessian by an intercept for each column of `z`."""
        raise NotImplementedError

    def _weighted(self, values: Any, z: Tensor) -> Any:
        if self.sample_weight is None:
            return values
        w = matched(self.sample_weight, z)
        if w.shape in (z.shape, (z.size,), (z.size, 1)):
            return values * w.reshape(z.shape)
        if w.shape not in ((), z.shape[:1], (*z.shape[:1], 1)):
            raise ValueError(f"sample_weight has shape {w.shape}, but x gives {z.shape}.")
        return values * w.reshape(-1, *[1] * (z.ndim - 1))

    def _mean(self, z: Tensor) -> Any:
        if self.sample_weight is None:
            return lt.mean(z, axis=0)
        mass = lt.sum(self._weighted(lt.ones_like(z.real), z), axis=0)
        return quotient(lt.sum(self._weighted(z, z), axis=0), mass)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        values, gradient = self._each(x)
        return lt.sum(self._weighted(values, x)), self._weighted(gradient, x)

    def _value(self, x: Tensor) -> Any:
        return self._value_and_grad(x)[0]

    def _rows(self, v: Tensor) -> Any:
        if self.sample_weight is None:
            return abs(v)
        return abs(v) * self._weighted(lt.ones_like(v.real), v) ** 0.5

    def _lipschitz(self) -> Any:
        return 1.0 if self.sample_weight is None else 1.0 * lt.max(self.sample_weight)

    def _guess(self, z: Tensor) -> tuple[Any, Any]:
        """An intercept to start from, and how far the best one may be."""
        return -self._mean(z), 1 + lt.max(abs(z))

    def _intercept(self, z: Tensor) -> Any:
        """The best one."""
        return with_rule(as_constant(lambda: _searched(self, z)), (self, z), _derivative)

    def __repr__(self) -> str:
        return type(self).__name__.removeprefix("_")


def _newton(curvature: Tensor, slope: Tensor, damping: Any) -> Any:
    """`curvature` is a matrix if it couples the columns, and otherwise its diagonal."""
    least = lt.finfo(slope.dtype).tiny ** 0.5
    if curvature.ndim == slope.ndim:
        return quotient(slope, lt.where(curvature > least, curvature, 0) + damping)
    floor = 100 * epsilon(slope) * lt.max(curvature) + least
    shift = (lt.stop_gradient(floor) + damping) * lt.eye(len(slope), dtype=slope.dtype)
    return lt.linalg.lu_solve(lt.linalg.lu_factor(curvature + shift), slope)


def _derivative(operands: tuple[Misfit, Tensor], intercept: Tensor, ct: Tensor) -> tuple[Any, Any]:
    """The slope by the intercept stays zero."""

    def slope(given: tuple[Misfit, Tensor]) -> Tensor:
        return lt.sum(given[0]._value_and_grad(given[1] + intercept)[1], axis=0)

    misfit, z = operands
    return slope, -_newton(misfit._curvature(z + intercept), ct, 0)


class _Search(NamedTuple):
    intercept: Tensor
    value: Any
    slope: Tensor
    curvature: Tensor
    radius: Any
    is_done: Any
    count: Any


def _searched(misfit: Misfit, z: Tensor) -> Tensor:
    """Newton's method, damped to a trust radius, as a misfit may have no curvature far out."""
    eps = epsilon(z)

    def step(old: _Search) -> _Search:
        move = _newton(old.curvature, old.slope, quotient(norm(old.slope), old.radius))
        intercept = old.intercept - move
        value, gradient = misfit._value_and_grad(z + intercept)
        slope = lt.sum(gradient, axis=0)
        # Near the end the value's changes are lost in its rounding, and the slope decides.
        is_level = (value <= old.value * (1 + eps**0.5)) & (norm(slope) < norm(old.slope))
        is_better = (value < old.value * (1 - 100 * eps)) | is_level | (old.count == 0)
        trial = intercept, value, slope, misfit._curvature(z + intercept)
        kept = (lt.where(is_better, *pair) for pair in zip(trial, old, strict=False))
        is_flat = norm(slope) <= 16 * eps * lt.sum(abs(gradient))
        is_short = (old.count > 0) & ~(norm(move) > 4 * eps * norm(intercept))
        radius = lt.where(is_better, 2 * old.radius, norm(move) / 4)
        return _Search._make([*kept, radius, is_flat | is_short, old.count + 1])

    guess, radius = misfit._guess(z)
    blank = real_like(0, z), lt.zeros_like(guess), lt.zeros_like(misfit._curvature(z))
    first = _Search(guess, *blank, radius, False, 0)
    last: _Search = lt.while_loop(lambda s: ~s.is_done & (s.count < _MOST_STEPS), step, first)
    return last.intercept


@nest
class Profiled(Term):
    """The least of misfit(z + c) over c. So the intercept is no part of x, and no penalty's."""

    misfit: Misfit

    def __init__(self, misfit: Misfit) -> None:
        self._define(misfit=misfit)

    def _has(self, trait: str) -> bool:
        return trait not in ("prox", "elementwise") and self.misfit._has(trait)

    def _value(self, x: Tensor) -> Any:
        return self._value_and_grad(x)[0]

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        return self.misfit._value_and_grad(x + self.misfit._intercept(x))

    def _hessian_product(self, v: Tensor) -> Any:
        return self.misfit._hessian_product(v - self.misfit._mean(v))

    def _rows(self, v: Tensor) -> Any:
        return self.misfit._rows(v)

    def _lipschitz(self) -> Any:
        return self.misfit._lipschitz()

    def __repr__(self) -> str:
        return f"{self.misfit!r} with an intercept"


@nest
class Centred(LinearOperator):
    """A, less its columns' means. An intercept makes up for those, and they would shorten steps."""

    A: LinearOperator
    samples: Misfit  # for their weights

    def __init__(self, A: LinearOperator, misfit: Misfit) -> None:
        samples = Misfit(None, misfit._held("sample_weight"))
        self._define(A.input_shape, A.output_shape, A=A, samples=samples)

    def varies(self) -> Any:
        """Which columns are not constant. Centred, the others would be rounding and not zero."""
        if not isinstance(self.A, lt.linop.Matrix):
            return True
        a, ones = self.A.matrix, lt.ones(self.output_shape)
        counts = (self.samples._weighted(ones, ones) > 0).reshape(len(ones), -1).any(axis=1)
        if not is_sparse(a):
            a = lt.asarray(a)
            varies = lt.any((a != a[lt.argmax(counts)]) & counts[:, None], axis=0)
        else:
            first = lt.matmul(lt.arange(len(ones)) == lt.argmax(counts), a)
            is_same = a.data == first[Tensor(a._coordinates()[1])]
            same = a.with_data(is_same.astype(int)).T @ counts.astype(int)
            varies = (first == 0) | (same < counts.sum())
        return varies.reshape(-1, *[1] * (ones.ndim - 1))

    def _forward(self, x: Tensor) -> Tensor:
        z = self.A._forward(lt.where(self.varies(), x, 0))
        centred: Tensor = z - self.samples._mean(z)
        return centred

    def _adjoint(self, y: Tensor) -> Tensor:
        weights = self.samples._weighted(lt.ones_like(y.real), y)
        y = y - weights * quotient(lt.sum(y, axis=0), lt.sum(weights, axis=0))
        return lt.where(self.varies(), self.A._adjoint(y), 0)

    @property
    def _is_complex(self) -> bool:
        return self.A._is_complex
