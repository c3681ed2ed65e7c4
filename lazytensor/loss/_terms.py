"""Each loss is a misfit to data, composed with an operator. `Smooth` is any other function."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import (
    check_count,
    gathered,
    held,
    non_negative,
    one_of,
    required,
    single,
    without_column_axis,
)
from lazytensor._capture import pure
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, products, quotient, real_like
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.linop._following import followed, rechecked
from lazytensor.linop._toeplitz import normal
from lazytensor.loss._regression import Centred, Misfit, Profiled
from lazytensor.prox._algebra import Composed
from lazytensor.prox._parameters import fitted, require_real, weights
from lazytensor.prox._shrinkage import clipped, indicator
from lazytensor.prox._term import Term


def _sample_weight(values: Any) -> Any:
    return None if values is None else weights(values, "A sample's weight")


@nest
class Loss(Composed):
    _term: Misfit | Profiled

    def _compare(self, A: Any, misfit: Misfit, intercept: bool = False) -> None:
        operator = None if A is None else lt.linop.aslinearoperator(A)
        if operator is not None:
            data = without_column_axis(misfit.data, operator.output_shape)
            operator = operator._broadcast(shape := tuple(getattr(data, "shape", ())))
            if shape not in (operator.output_shape, operator.shape[:1]):
                advice = "For several columns of data, use lt.linop.Matrix(A, columns)."
                if sorted(shape) == sorted(operator.output_shape):
                    advice = "Transpose the data, to put its axes in that order."
                raise ValueError(
                    f"{self!r} has data of shape {shape}, but its operator gives "
                    f"{operator.output_shape}.\n{advice}"
                )
        self._compose(operator, misfit, intercept)

    def _compose(self, A: LinearOperator | None, misfit: Misfit, intercept: bool) -> None:
        if not one_of([False, True], intercept, "intercept"):
            self._define(_term=misfit, _operator=A)
        elif A is None:
            raise ValueError(f"{self!r} needs an A to have an intercept.")
        else:
            self._define(_term=Profiled(misfit), _operator=Centred(A, misfit))

    @property
    def _has_intercept(self) -> bool:
        return isinstance(self._term, Profiled)

    @property
    def _misfit(self) -> Misfit:
        return self._term.misfit if isinstance(self._term, Profiled) else self._term

    @property
    def _uncentred(self) -> LinearOperator | None:
        return self._operator.A if isinstance(self._operator, Centred) else self._operator

    @public
    def intercept(self, x: Any) -> Any:
        """The intercept that goes with `x`: a number, or one for each column of Ax."""
        if not self._has_intercept:
            raise ValueError(f"This {self!r} has no intercept.\nMake it with intercept=True.")
        found = _intercept(self, held(x, "x"))
        return found[()] if isinstance(found, np.ndarray) else found

    def __repr__(self) -> str:
        return type(self).__name__


@lt.jit
def _intercept(loss: Loss, x: Tensor) -> Any:
    z = applied(loss._uncentred, inexact(x), loss)
    mean = lt.mean(z, axis=0)
    return loss._misfit._intercept(z - mean) - mean


@nest
class _LeastSquares(Misfit):
    def _has(self, trait: str) -> bool:
        return trait == "quadratic" or super()._has(trait)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        residual = x - self._data(x)
        gradient = self._weighted(residual, x)
        return inner(gradient, residual) / 2, gradient

    def _hessian_product(self, v: Tensor) -> Any:
        return self._weighted(v, v)

    def _intercept(self, z: Tensor) -> Any:
        return self._mean(self._data(z) - z)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        tau = self._weighted(tau, v)
        return (v + tau * self._data(v)) * (1 / (1 + tau))

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        weight = self._weighted(1, v)
        return (v - sigma * self._data(v)) * (weight / (weight + sigma))

    def _conjugate_value(self, y: Tensor) -> Any:
        if self.sample_weight is None:
            return lt.sum(products(y, y / 2 + self._data(y)))
        weight = self._weighted(1, y)
        finite = lt.sum(products(y, quotient(y, 2 * weight) + self._data(y)))
        return finite + indicator((weight > 0) | (y == 0), y)


@nest
class LeastSquares(Loss):
    """|Ax - b|^2 / 2. It also has a prox where `A` is diagonal."""

    @public
    def __init__(
        self, A: Any, b: Any, *, sample_weight: Any = None, intercept: bool = False
    ) -> None:
        self._compare(A, _LeastSquares(followed(b, "b"), _sample_weight(sample_weight)), intercept)

    def _has(self, trait: str) -> bool:
        is_diagonal = isinstance(self._operator, lt.linop.Diagonal)
        return (trait == "prox" and is_diagonal) or super()._has(trait)

    def _hessian_product(self, v: Tensor) -> Any:
        is_plain = self._misfit.sample_weight is None and not self._has_intercept
        if is_plain and self._operator is not None and (gram := normal(self._operator, v)):
            return applied(gram, v, self).reshape(v.shape)
        return super()._hessian_product(v)

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        if not isinstance(self._operator, lt.linop.Diagonal):
            return super()._prox_and_cost(v, tau)
        curvature = self._hessian_product(lt.ones_like(v)).real
        x = (v - tau * self._typical_gradient(lt.zeros_like(v))) / (1 + tau * curvature)
        return x, self._value(x)


@nest
class _Huber(Misfit):
    delta: Any

    def _each(self, z: Tensor) -> tuple[Any, Any]:
        residual = z - self._data(z)
        gradient = clipped(residual, fitted(self.delta, z, "Huber's delta"))
        return products(gradient, residual - gradient / 2), gradient

    def _curvature(self, z: Tensor) -> Tensor:
        require_real(z, "Huber with an intercept")
        is_inside = abs(z - self._data(z)) <= fitted(self.delta, z, "Huber's delta")
        return lt.sum(self._weighted(is_inside.astype(z.dtype), z), axis=0)

    def _guess(self, z: Tensor) -> tuple[Any, Any]:
        mean = self._mean(residual := self._data(z) - z)
        return mean, lt.max(abs(residual - mean))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        delta, tau = fitted(self.delta, v, "Huber's delta"), self._weighted(tau, v)
        return v - tau * clipped((v - self._data(v)) / (1 + tau), delta)


@nest
class Huber(Loss):
    """For each r of Ax - b: r^2 / 2 up to |r| = delta, and delta (|r| - delta / 2) beyond."""

    @public
    def __init__(
        self,
        A: Any,
        b: Any,
        delta: Any = 1.0,
        *,
        sample_weight: Any = None,
        intercept: bool = False,
    ) -> None:
        delta = rechecked(partial(non_negative, name="Huber's delta", strict=True), delta)
        misfit = _Huber(followed(b, "b"), _sample_weight(sample_weight), delta=delta)
        self._compare(A, misfit, intercept)


@nest
class _Logistic(Misfit):
    def _has(self, trait: str) -> bool:
        return trait != "prox" and super()._has(trait)

    def _each(self, z: Tensor) -> tuple[Any, Any]:
        require_real(z, self)
        sign = lt.where(self._data(z) > 0, real_like(1, z), -1)
        return lt.logaddexp(0, -sign * z), -sign * lt.sigmoid(-sign * z)

    def _curvature(self, z: Tensor) -> Tensor:
        return lt.sum(self._weighted(lt.sigmoid(z) * lt.sigmoid(-z), z), axis=0)

    def _lipschitz(self) -> Any:
        return 0.25 * super()._lipschitz()


def _labels(labels: Any) -> Any:
    return required(labels, "A label", lambda y: (y == 0) | (abs(y) == 1), "must be -1, 0 or 1")


@nest
class Logistic(Loss):
    """sum(log(1 + exp(-y Ax))), where y is 1 for the label 1, and -1 for the labels 0 and -1."""

    @public
    def __init__(
        self, A: Any, labels: Any, *, sample_weight: Any = None, intercept: bool = False
    ) -> None:
        misfit = _Logistic(rechecked(_labels, labels), _sample_weight(sample_weight))
        self._compare(A, misfit, intercept)


@nest
class _Multinomial(Misfit):
    def _has(self, trait: str) -> bool:
        return trait in ("smooth", "lipschitz", "convex")

    def _each(self, z: Tensor) -> tuple[Any, Any]:
        require_real(z, self)
        is_label = lt.asarray(self.data).reshape(-1, 1) == lt.arange(z.shape[1])
        logs = _log_chances(z)
        return lt.where(is_label, -logs, 0), lt.where(is_label, lt.expm1(logs), lt.exp(logs))

    def _curvature(self, z: Tensor) -> Tensor:
        weighted = self._weighted(chances := lt.exp(_log_chances(z)), z)
        hessian = lt.diag(lt.sum(weighted, axis=0)) - weighted.T @ chances
        # To add one number to every class changes nothing, so no step is to do that.
        pinned: Tensor = hessian + lt.stop_gradient(lt.trace(hessian)) / hessian.size
        return pinned

    def _lipschitz(self) -> Any:
        return 0.5 * super()._lipschitz()


def _log_chances(z: Tensor) -> Any:
    z = z - lt.stop_gradient(lt.max(z, axis=1, keepdims=True))
    return z - lt.log(lt.sum(lt.exp(z), axis=1, keepdims=True))


def _classes(labels: Any, count: Any) -> Any:
    demand = f"must be a whole number from 0 to {count - 1}"
    return required(labels, "A label", lambda y: (y >= 0) & (y < count) & (y % 1 == 0), demand)


@nest
class Multinomial(Loss):
    """-sum(log(softmax(Ax)[i, labels[i]])), for an x with a column for each class.

    Labels count from 0. `classes` is their number, by default one more than the largest.
    """

    @public
    def __init__(
        self,
        A: Any,
        labels: Any,
        classes: int | None = None,
        *,
        sample_weight: Any = None,
        intercept: bool = False,
    ) -> None:
        given = held(labels, "labels")
        if classes is None:
            if isinstance(given, Tensor):
                raise TypeError(
                    "Traced labels do not say how many classes there are.\nGive classes=."
                )
            classes = int(gathered(non_negative(given, "A label")).max()) + 1
        check_count("classes", classes, least=2)
        if A is not None and not isinstance(A, LinearOperator):
            A = lt.linop.Matrix(A, classes)
        rows = len(given) if A is None else A.output_shape[0]
        if tuple(given.shape) not in ((rows,), (rows, 1)):
            raise ValueError(
                f"labels has shape {tuple(given.shape)}, but must hold one class for each of "
                f"{rows} rows.\nFor one-hot rows, pass labels.argmax(axis=1)."
            )
        if A is not None and A.output_shape != (rows, classes):
            raise ValueError(
                f"{A!r} must give a column for each of {classes} classes.\n"
                "Use lt.linop.Matrix(A, classes)."
            )
        checked = rechecked(partial(_classes, count=classes), labels)
        self._compose(A, _Multinomial(checked, _sample_weight(sample_weight)), intercept)


@nest
class _Poisson(Misfit):
    background: Any

    def _has(self, trait: str) -> bool:
        return trait != "lipschitz" and super()._has(trait)

    def _background(self, z: Tensor) -> Tensor:
        require_real(z, self)
        return fitted(self.background, z, "Poisson's background")

    def _each(self, z: Tensor) -> tuple[Any, Any]:
        mean, counts = z + self._background(z), self._data(z)
        if self.sample_weight is not None:  # a sample that does not count sets no bound
            mean = lt.where(self._weighted(1, z) > 0, mean, 1)
        is_inside = (mean > 0) | ((mean == 0) & (counts == 0))
        excess = counts / lt.where(mean > 0, mean, 1)
        values = mean - counts + counts * lt.log(lt.where(counts > 0, excess, 1))
        return lt.where(is_inside | lt.isnan(mean), values, math.inf), 1 - excess

    def _typical_gradient(self, zero: Tensor) -> Any:
        # At zero it is infinite, or set by the background.
        return self._weighted(lt.ones_like(zero), zero)

    def _lipschitz(self) -> Any:
        return 0.0

    def _prox(self, v: Tensor, tau: Any) -> Any:
        tau = self._weighted(tau, v)
        half, counts = (v + self._background(v) - tau) / 2, self._data(v)
        # In a unit of each element's own, or the squares could leave single precision.
        unit = lt.maximum(lt.maximum(abs(half), counts), lt.maximum(tau, lt.finfo(v.dtype).tiny))
        scale = lt.stop_gradient(1 / unit)
        half, product = half * scale, (tau * scale) * (counts * scale)
        # The positive root of m^2 - 2 half m = product, in the form that does not cancel.
        larger = abs(half) + lt.sqrt(half * half + product)
        x = lt.where(half < 0, product / larger, larger) / scale - self._background(v)
        return x if self.sample_weight is None else lt.where(self._weighted(1, v) > 0, x, v)


@nest
class Poisson(Loss):
    """sum(m - counts + counts log(counts / m)) for the mean m = Ax + background.

    That is the negative log-likelihood, less its least value. It is infinite where m is negative.
    """

    @public
    def __init__(
        self, A: Any, counts: Any, background: Any = 0.0, *, sample_weight: Any = None
    ) -> None:
        background = weights(background, "Poisson's background")
        counts, sample_weight = weights(counts, "A count"), _sample_weight(sample_weight)
        self._compare(A, _Poisson(counts, sample_weight, background=background))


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
