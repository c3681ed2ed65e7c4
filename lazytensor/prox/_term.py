"""`Term`: one summand of an objective, with a gradient, a proximal map or both.

Terms are nests, as operators are, so their data and weights are a compiled program's arguments.
The methods with an underscore take and give tensors, in the precision of `x`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import lazytensor as lt
import lazytensor.prox  # the algebra is looked up on use, as it needs this class
from codegen.graph.node import Shape
from lazytensor._arguments import held, non_negative
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._following import followed
from lazytensor.prox._parameters import fitted

Block = tuple["Term", LinearOperator | None]  # h and L, for h(Lx)


@nest
class Term:
    """A function to minimise. `g @ A` composes, `f + g` sums and `2 * g` scales."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers

    def __init__(self) -> None:
        raise TypeError("Term is only a base class.\nFor a function, use lt.loss.Smooth.")

    def _define(self, **fields: Any) -> None:
        vars(self).update(fields)

    def _has(self, trait: str) -> bool:
        """Whether it is "smooth", "quadratic", "elementwise", "convex" or a "constraint", whether
        its gradient is known to be "lipschitz", whether it has a closed-form "prox", and whether
        `_conjugate_prox` gives its "slope" directly, with none of it lost in a difference.
        """
        return trait in ("convex", "prox")

    def _value(self, x: Tensor) -> Any:
        raise NotImplementedError

    def _cost(self, x: Tensor) -> Any:
        """The value without constraints, which an iteration may meet only in the limit."""
        return lt.zeros((), x.real.dtype) if self._has("constraint") else self._value(x)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        raise TypeError(
            f"{self!r} is not smooth, so it has no gradient.\n"
            "Pass it as a solver's proximal term, or use lt.solvers.minimize."
        )

    def _typical_gradient(self, zero: Tensor) -> Any:
        """What a small gradient is small beside. It has the data's units, and ignores any start."""
        return self._value_and_grad(zero)[1] if self._has("smooth") else zero

    def _lipschitz(self) -> Any:
        """A bound on the gradient's Lipschitz constant, or 0 if none is known."""
        return 0.0

    def _hessian_product(self, v: Tensor) -> Any:
        """For a quadratic term."""
        raise NotImplementedError

    def _prox(self, v: Tensor, tau: Any) -> Any:
        raise TypeError(
            f"{self!r} has no closed-form prox.\n"
            "Use it as a solver's smooth term, or use lt.solvers.minimize."
        )

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        x = self._prox(v, tau)
        return x, self._cost(x)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        """Moreau's identity."""
        u = v / sigma
        return sigma * (u - self._prox(u, 1 / sigma))

    def _conjugate_value(self, y: Tensor) -> Any:
        raise NotImplementedError(f"The conjugate of {self!r} has a prox, but no known value.")

    def _blocks(self, shape: Shape) -> list[Block]:
        """The term on arrays of `shape`, as a sum of h(Lx) in which each h has a prox."""
        return [(self, None)]

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        raise TypeError(f"{self!r} cannot be reweighted.\nL1 and L21 can, also after an operator.")

    @public
    def __call__(self, x: Any) -> Any:
        """The value at `x`. A constraint gives 0 or infinity."""
        return _scalar(_value(self, held(x, "x")))

    @public
    def grad(self, x: Any) -> Any:
        """The gradient at `x`."""
        return _grad(self, held(x, "x"))

    @public
    def prox(self, x: Any, tau: Any = 1.0) -> Any:
        """The u that minimises tau g(u) + |u - x|^2 / 2."""
        if np.shape(tau) and not self._has("elementwise"):
            raise ValueError(f"{self!r} couples elements, so tau must be a single number.")
        return _prox(self, held(x, "x"), non_negative(tau, "tau"))

    @public
    def conjugate(self) -> Term:
        """The convex conjugate, y -> sup <x, y> - g(x)."""
        return lazytensor.prox._algebra.Conjugate(self)

    @public
    def shifted(self, data: Any) -> Term:
        """x -> g(x - data). So `L1().shifted(b) @ A` is the sum of |Ax - b|."""
        return self._shifted(followed(data, "The data"))

    @public
    def reweighted(self, x: Any, epsilon: Any) -> Term:
        """This norm with each weight divided by 1 + |coefficient of x| / epsilon.

        Solving again with it (Candès, Wakin and Boyd, 2008) shrinks large coefficients less.
        """
        term: Term = _reweighted(self, held(x, "x"), non_negative(epsilon, "epsilon", strict=True))
        return term

    @public
    def __matmul__(self, operator: Any) -> Term:
        return lazytensor.prox._algebra.Composed(self, operator)

    @public
    def __add__(self, other: Any) -> Term:
        if isinstance(other, int) and other == 0:  # where Python's `sum` starts
            return self
        return lazytensor.prox._algebra.Sum(self, as_term(other, "A summand"))

    __radd__ = __add__

    @public
    def __mul__(self, factor: Any) -> Term:
        if np.shape(factor):
            raise ValueError("A term can be scaled only by a number.\nGive arrays as its weight.")
        return self._scaled(non_negative(factor, "A term's factor"))

    __rmul__ = __mul__

    @public
    def __truediv__(self, divisor: Any) -> Term:
        term: Term = self * (1 / non_negative(divisor, "A term's divisor", strict=True))
        return term

    def _scaled(self, factor: Any) -> Term:
        return lazytensor.prox._algebra.Scaled(self, factor)

    def _shifted(self, data: Any) -> Term:
        return lazytensor.prox._shifted.Shifted(self, data)

    def __repr__(self) -> str:
        return type(self).__name__


def as_term(value: Any, name: str) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, type) or not callable(value):
        raise TypeError(
            f"{name} must be a term or a function, not {type(value).__name__}.\n"
            "Make one with lt.loss or lt.prox, as in lt.prox.L1(0.1)."
        )
    smooth: Term = lt.loss.Smooth(value)
    return smooth


def _scalar(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) else value


@lt.jit
def _value(term: Term, x: Tensor) -> Any:
    return term._value(inexact(x))


@lt.jit
def _grad(term: Term, x: Tensor) -> Any:
    return term._value_and_grad(inexact(x))[1]


@lt.jit
def _prox(term: Term, x: Tensor, tau: Any) -> Any:
    x = inexact(x)
    return term._prox(x, fitted(tau, x, "tau"))


@lt.jit
def _reweighted(term: Term, x: Tensor, epsilon: Any) -> Term:
    return term._reweighted(inexact(x), epsilon)
