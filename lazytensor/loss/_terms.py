"""Each loss is a misfit to data, composed with an operator. `Smooth` is any other function."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import lazytensor as lt
from lazytensor._arguments import non_negative, required, single, without_column_axis
from lazytensor._capture import pure
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, products, real_like, squared_norm
from lazytensor.linop._base import applied
from lazytensor.linop._following import Following, followed, rechecked
from lazytensor.linop._toeplitz import normal
from lazytensor.prox._algebra import Composed
from lazytensor.prox._parameters import fitted, require_real, weights
from lazytensor.prox._shrinkage import clipped
from lazytensor.prox._term import Term


@nest
class _Misfit(Following, Term):
    """How far a prediction is from `data`."""

    data: Any

    def __init__(self, data: Any, **parameters: Any) -> None:
        self._hold(data=data, **parameters)

    def _has(self, trait: str) -> bool:
        return trait in ("smooth", "lipschitz", "convex", "prox", "elementwise")

    def _data(self, z: Tensor) -> Tensor:
        data = matched(self.data, z)
        if data.shape not in (z.shape, (z.size,), (z.size, 1)):
            raise ValueError(f"{self!r} has data of shape {data.shape}, but x gives {z.shape}.")
        return data.reshape(z.shape)

    def _value(self, x: Tensor) -> Any:
        return self._value_and_grad(x)[0]

    def _lipschitz(self) -> Any:
        return 1.0

    def __repr__(self) -> str:
        return type(self).__name__.removeprefix("_")


@nest
class _Loss(Composed):
    _term: _Misfit

    def _compare(self, A: Any, misfit: _Misfit) -> None:
        operator = None if A is None else lt.linop.aslinearoperator(A)
        if operator is not None:
            data = without_column_axis(misfit.data, operator.output_shape)
            operator = operator._broadcast(shape := tuple(getattr(data, "shape", ())))
            if shape not in (operator.output_shape, operator.shape[:1]):
                raise ValueError(
                    f"{self!r} has data of shape {shape}, but its operator gives "
                    f"{operator.output_shape}.\n"
                    "For several columns of data, use lt.linop.Matrix(A, columns)."
                )
        self._define(_term=misfit, _operator=operator)

    def __repr__(self) -> str:
        return type(self).__name__


@nest
class _LeastSquares(_Misfit):
    def _has(self, trait: str) -> bool:
        return trait == "quadratic" or super()._has(trait)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        residual = x - self._data(x)
        return squared_norm(residual) / 2, residual

    def _hessian_product(self, v: Tensor) -> Any:
        return v

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return (v + tau * self._data(v)) * (1 / (1 + tau))

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return (v - sigma * self._data(v)) * (1 / (1 + sigma))

    def _conjugate_value(self, y: Tensor) -> Any:
        return lt.sum(products(y, y / 2 + self._data(y)))


@nest
class LeastSquares(_Loss):
    """|Ax - b|^2 / 2. It also has a prox where `A` is diagonal."""

    @public
    def __init__(self, A: Any, b: Any) -> None:
        self._compare(A, _LeastSquares(followed(b, "b")))

    def _has(self, trait: str) -> bool:
        is_diagonal = isinstance(self._operator, lt.linop.Diagonal)
        return (trait == "prox" and is_diagonal) or super()._has(trait)

    def _hessian_product(self, v: Tensor) -> Any:
        if self._operator is not None and (gram := normal(self._operator, v)):
            return applied(gram, v, self).reshape(v.shape)
        return super()._hessian_product(v)

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        if not isinstance(self._operator, lt.linop.Diagonal):
            return super()._prox_and_cost(v, tau)
        curvature = self._hessian_product(lt.ones_like(v)).real
        x = (v - tau * self._typical_gradient(lt.zeros_like(v))) / (1 + tau * curvature)
        return x, self._value(x)


@nest
class _Huber(_Misfit):
    delta: Any

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        residual = x - self._data(x)
        gradient = clipped(residual, fitted(self.delta, x, "Huber's delta"))
        return lt.sum(products(gradient, residual - gradient / 2)), gradient

    def _prox(self, v: Tensor, tau: Any) -> Any:
        delta = fitted(self.delta, v, "Huber's delta")
        return v - tau * clipped((v - self._data(v)) / (1 + tau), delta)


@nest
class Huber(_Loss):
    """For each r of Ax - b: r^2 / 2 up to |r| = delta, and delta (|r| - delta / 2) beyond."""

    @public
    def __init__(self, A: Any, b: Any, delta: Any = 1.0) -> None:
        delta = rechecked(partial(non_negative, name="Huber's delta", strict=True), delta)
        self._compare(A, _Huber(followed(b, "b"), delta=delta))


@nest
class _Logistic(_Misfit):
    def _has(self, trait: str) -> bool:
        return trait != "prox" and super()._has(trait)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        require_real(x, self)
        sign = lt.where(self._data(x) > 0, real_like(1, x), -1)
        return lt.sum(lt.logaddexp(0, -sign * x)), -sign * lt.sigmoid(-sign * x)

    def _lipschitz(self) -> Any:
        return 0.25


def _labels(labels: Any) -> Any:
    return required(labels, "A label", lambda y: (y == 0) | (abs(y) == 1), "must be -1, 0 or 1")


@nest
class Logistic(_Loss):
    """sum(log(1 + exp(-y Ax))), where y is 1 for the label 1, and -1 for the labels 0 and -1."""

    @public
    def __init__(self, A: Any, labels: Any) -> None:
        self._compare(A, _Logistic(rechecked(_labels, labels)))


@nest
class _Poisson(_Misfit):
    background: Any

    def _has(self, trait: str) -> bool:
        return trait != "lipschitz" and super()._has(trait)

    def _background(self, z: Tensor) -> Tensor:
        require_real(z, self)
        return fitted(self.background, z, "Poisson's background")

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        mean, counts = x + self._background(x), self._data(x)
        is_inside = (mean > 0) | ((mean == 0) & (counts == 0))
        excess = counts / lt.where(mean > 0, mean, 1)
        values = mean - counts + counts * lt.log(lt.where(counts > 0, excess, 1))
        return lt.sum(lt.where(is_inside | lt.isnan(mean), values, math.inf)), 1 - excess

    def _typical_gradient(self, zero: Tensor) -> Any:
        return lt.ones_like(zero)  # at zero it is infinite, or set by the background

    def _lipschitz(self) -> Any:
        return 0.0

    def _prox(self, v: Tensor, tau: Any) -> Any:
        half, counts = (v + self._background(v) - tau) / 2, self._data(v)
        # In a unit of each element's own, or the squares could leave single precision.
        unit = lt.maximum(lt.maximum(abs(half), counts), lt.maximum(tau, lt.finfo(v.dtype).tiny))
        scale = lt.stop_gradient(1 / unit)
        half, product = half * scale, (tau * scale) * (counts * scale)
        # The positive root of m^2 - 2 half m = product, in the form that does not cancel.
        larger = abs(half) + lt.sqrt(half * half + product)
        return lt.where(half < 0, product / larger, larger) / scale - self._background(v)


@nest
class Poisson(_Loss):
    """sum(m - counts + counts log(counts / m)) for the mean m = Ax + background.

    That is the negative log-likelihood, less its least value. It is infinite where m is negative.
    """

    @public
    def __init__(self, A: Any, counts: Any, background: Any = 0.0) -> None:
        background = weights(background, "Poisson's background")
        self._compare(A, _Poisson(weights(counts, "A count"), background=background))


@nest
class Smooth(Term):
    """`function(x, *args)`, a real number, differentiated by `lt.grad`.

    A solver takes a plain function too. This adds `args`, whose values may change without a new
    trace, and `lipschitz`, a bound on the gradient's Lipschitz constant that saves backtracking.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    lipschitz: Any

    @public
    def __init__(
        self, function: Callable[..., Any], *, args: tuple[Any, ...] = (), lipschitz: Any = None
    ) -> None:
        if not callable(function) or not isinstance(args, tuple | list):
            raise TypeError("Smooth takes a function of x, and a tuple of its further arguments.")
        bound = None if lipschitz is None else single(lipschitz, "lipschitz", strict=True)
        self._define(function=function, args=tuple(args), lipschitz=bound)

    def _has(self, trait: str) -> bool:
        return trait == "smooth" or (trait == "lipschitz" and self.lipschitz is not None)

    def _value(self, x: Tensor) -> Any:
        return pure.call(self.function, x.copy(), *self.args)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        value, gradient = lt.value_and_grad(self._value)(x)
        return real_like(value, x), gradient

    def _lipschitz(self) -> Any:
        return 0.0 if self.lipschitz is None else self.lipschitz

    def __repr__(self) -> str:
        return f"the function {getattr(self.function, '__name__', type(self.function).__name__)}"
