"""Terms made of terms: sums, multiples, compositions and conjugates."""

import itertools
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import real_like, total
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.prox._constraints import Box
from lazytensor.prox._term import Block, Term

_SPLIT = "lt.solvers.minimize and primal_dual need no such prox."


def summands(term: Term) -> tuple[Term, ...]:
    return term._parts if isinstance(term, Sum) else (term,)


@nest
class Sum(Term):
    _parts: tuple[Term, ...]

    def __init__(self, *terms: Term) -> None:
        parts = [part for term in terms for part in summands(term)]
        for a, b in itertools.permutations((x for x in parts if isinstance(x, Box)), 2):
            Box(a.lower, b.upper)  # refuses boxes that do not meet
        self._define(_parts=tuple(sorted(parts, key=lambda part: isinstance(part, Box))))

    def _has(self, trait: str) -> bool:
        if trait != "prox":
            return all(part._has(trait) for part in self._parts)
        # In one convex variable, the best point of an interval is the one nearest to the best.
        first, *boxes = self._parts
        is_scalar = all(map(first._has, ("prox", "elementwise", "convex")))
        return is_scalar and all(isinstance(box, Box) for box in boxes)

    def _value(self, x: Tensor) -> Any:
        return total(part._value(x) for part in self._parts)

    def _cost(self, x: Tensor) -> Any:
        return total(part._cost(x) for part in self._parts)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        values, gradients = zip(*(part._value_and_grad(x) for part in self._parts), strict=True)
        return total(values), total(gradients)

    def _typical_gradient(self, zero: Tensor) -> Any:
        return total(part._typical_gradient(zero) for part in self._parts)

    def _lipschitz(self) -> Any:
        return total(part._lipschitz() for part in self._parts)

    def _hessian_product(self, v: Tensor) -> Any:
        return total(part._hessian_product(v) for part in self._parts)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        if not self._has("prox"):
            raise TypeError(f"{self!r} has no closed-form prox, as it is a sum.\n{_SPLIT}")
        for part in self._parts:
            v = part._prox(v, tau)
        return v

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        """The first term's subgradient, and the boxes' share, neither lost in a difference."""
        if not self._has("prox"):
            return super()._conjugate_prox(v, sigma)
        first, u, tau = self._parts[0], v / sigma, 1 / sigma
        return first._conjugate_prox(v, sigma) + sigma * (first._prox(u, tau) - self._prox(u, tau))

    def _blocks(self, shape: Shape) -> list[Block]:
        if self._has("prox"):
            return [(self, None)]
        return [block for part in self._parts for block in part._blocks(shape)]

    def _scaled(self, factor: Any) -> Term:
        return Sum(*(part._scaled(factor) for part in self._parts))

    def _shifted(self, data: Any) -> Term:
        if self._has("prox"):
            return super()._shifted(data)
        return Sum(*(part._shifted(data) for part in self._parts))

    def __repr__(self) -> str:
        return f"({' + '.join(map(repr, self._parts))})"


@nest
class Scaled(Term):
    _term: Term
    _factor: Any

    def __init__(self, term: Term, factor: Any) -> None:
        self._define(_term=term, _factor=factor)

    def _has(self, trait: str) -> bool:
        return self._term._has(trait)

    def _times(self, value: Any) -> Any:
        return real_like(self._factor, value) * value

    def _value(self, x: Tensor) -> Any:
        value = self._term._value(x)
        return value if self._has("constraint") else self._times(value)

    def _cost(self, x: Tensor) -> Any:
        return self._times(self._term._cost(x))

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        value, gradient = self._term._value_and_grad(x)
        return self._times(value), self._times(gradient)

    def _typical_gradient(self, zero: Tensor) -> Any:
        return self._times(self._term._typical_gradient(zero))

    def _lipschitz(self) -> Any:
        return self._factor * self._term._lipschitz()

    def _hessian_product(self, v: Tensor) -> Any:
        return self._times(self._term._hessian_product(v))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._term._prox(v, self._times(tau))

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        x, cost = self._term._prox_and_cost(v, self._times(tau))
        return x, self._times(cost)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        factor = real_like(self._factor, v)
        divisor = lt.where(factor == 0, 1, factor)
        y = self._term._conjugate_prox(v / divisor, sigma / divisor)
        return divisor * y if self._has("constraint") else factor * y

    def _conjugate_value(self, y: Tensor) -> Any:
        return self._times(self._term._conjugate_value(y / real_like(self._factor, y)))

    def _blocks(self, shape: Shape) -> list[Block]:
        return [(h._scaled(self._factor), L) for h, L in self._term._blocks(shape)]

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        return Scaled(self._term._reweighted(x, epsilon), self._factor)

    def __repr__(self) -> str:
        return f"a multiple of {self._term!r}"


@nest
class Composed(Term):
    _term: Term
    _operator: LinearOperator | None

    def __init__(self, term: Term, operator: Any) -> None:
        self._define(_term=term, _operator=lt.linop.aslinearoperator(operator))

    @property
    def _is_orthogonal(self) -> bool:
        return self._operator is None or self._operator.is_orthogonal

    def _has(self, trait: str) -> bool:
        allowed = {"prox": self._is_orthogonal, "elementwise": self._operator is None}
        return allowed.get(trait, True) and self._term._has(trait)

    def _forward(self, x: Tensor) -> Tensor:
        return applied(self._operator, x, self)

    def _back(self, y: Tensor, x: Tensor) -> Tensor:
        return applied_back(self._operator, y, x.shape)

    def _value(self, x: Tensor) -> Any:
        return self._term._value(self._forward(x))

    def _cost(self, x: Tensor) -> Any:
        return self._term._cost(self._forward(x))

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        value, gradient = self._term._value_and_grad(self._forward(x))
        return value, self._back(gradient, x)

    def _typical_gradient(self, zero: Tensor) -> Any:
        if not self._has("smooth"):
            return zero
        return self._back(self._term._typical_gradient(lt.zeros_like(self._forward(zero))), zero)

    def _lipschitz(self) -> Any:
        if self._operator is None or not self._has("lipschitz"):
            return self._term._lipschitz()
        return self._term._lipschitz() * self._operator.norm_bound() ** 2

    def _hessian_product(self, v: Tensor) -> Any:
        return self._back(self._term._hessian_product(self._forward(v)), v)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._prox_and_cost(v, tau)[0]

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        if not self._is_orthogonal:
            raise TypeError(
                f"{self!r} has no closed-form prox, as its operator is not orthogonal.\n{_SPLIT} "
                "A wavelet is orthogonal if its filter is and each side divides by 2**level: pad "
                "the image to such a size."
            )
        coefficients, cost = self._term._prox_and_cost(self._forward(v), tau)
        return self._back(coefficients, v), cost

    def _conjugate_value(self, y: Tensor) -> Any:
        return self._term._conjugate_value(self._forward(y))

    def _blocks(self, shape: Shape) -> list[Block]:
        if (A := self._operator) is None:
            return self._term._blocks(shape)
        return [(h, A if L is None else L @ A) for h, L in self._term._blocks(A.output_shape)]

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        return Composed(self._term._reweighted(self._forward(x), epsilon), self._operator)

    def __repr__(self) -> str:
        return f"{self._term!r} @ {self._operator!r}"


@nest
class Conjugate(Term):
    _term: Term

    def __init__(self, term: Term) -> None:
        if not (term._has("convex") and term._has("prox")):
            raise TypeError(f"{term!r} has no conjugate: that needs a convex term with a prox.")
        self._define(_term=term)

    def _value(self, x: Tensor) -> Any:
        return self._term._conjugate_value(x)

    def _cost(self, x: Tensor) -> Any:
        value = self._value(x)
        return lt.where(value == lt.inf, 0, value)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._term._conjugate_prox(v, tau)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return self._term._prox(v, sigma)

    def conjugate(self) -> Term:
        return self._term

    def __repr__(self) -> str:
        return f"the conjugate of {self._term!r}"
