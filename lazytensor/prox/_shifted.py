"""A term whose origin is moved to some data."""

from dataclasses import field
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, products, real_like
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.linop._following import Following
from lazytensor.prox._algebra import summands
from lazytensor.prox._parameters import laid_out
from lazytensor.prox._shrinkage import lengths
from lazytensor.prox._term import Block, Term


@nest
class Shifted(Following, Term):
    """g(x - data). A block of such a term has an operator L, and is g(x - L data)."""

    _term: Term
    data: Any
    _operator: LinearOperator | None
    _shape: Shape = field(metadata=STATIC)  # of what L is applied to

    def __init__(
        self, term: Term, data: Any, operator: LinearOperator | None = None, shape: Shape = ()
    ) -> None:
        self._hold(_term=term, data=data, _operator=operator, _shape=shape)

    def _has(self, trait: str) -> bool:
        return self._term._has(trait)

    def _origin(self, x: Tensor) -> Tensor:
        name = f"The data of {self!r}"
        if self._operator is None:
            return laid_out(self.data, x, name)
        data = laid_out(self.data, lt.zeros(self._shape, x.dtype), name)
        return applied(self._operator, data, self).reshape(x.shape)

    def _value(self, x: Tensor) -> Any:
        u = x - (origin := self._origin(x))
        if self._has("prox") and any(part._has("constraint") for part in summands(self._term)):
            # To add the origin and take it away may round a point out of the set.
            inside = self._term._prox(u, real_like(0, x))
            rounding = 4 * epsilon(x) * (lengths(x) + lengths(origin))
            u = lt.where(lengths(u - inside) <= rounding, inside, u)
        return self._term._value(u)

    def _cost(self, x: Tensor) -> Any:
        return self._term._cost(x - self._origin(x))

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        return self._term._value_and_grad(x - self._origin(x))

    def _lipschitz(self) -> Any:
        return self._term._lipschitz()

    def _hessian_product(self, v: Tensor) -> Any:
        return self._term._hessian_product(v)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._placed(self._term._prox(v - self._origin(v), tau), v, tau)

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        u, cost = self._term._prox_and_cost(v - self._origin(v), tau)
        return self._placed(u, v, tau), cost

    def _placed(self, u: Tensor, v: Tensor, tau: Any) -> Any:
        """origin + u, measured from `v` where that is nearer: an outlier would round it away."""
        origin = self._origin(v)
        if not self._has("slope"):
            return origin + u
        step = lt.maximum(tau, lt.finfo(v.dtype).tiny ** 0.5)
        move = tau * self._term._conjugate_prox((v - origin) / step, 1 / step)
        is_nearer = (products(move, move) < products(u, u)) & (step == tau)
        return lt.where(is_nearer, v - move, origin + u)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return self._term._conjugate_prox(v - sigma * self._origin(v), sigma)

    def _conjugate_value(self, y: Tensor) -> Any:
        return self._term._conjugate_value(y) + inner(self._origin(y), y)

    def _blocks(self, shape: Shape) -> list[Block]:
        if self._operator is not None:
            return [(self, None)]
        data = self._held("data")
        return [(Shifted(h, data, L, shape), L) for h, L in self._term._blocks(shape)]

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        return Shifted(self._term._reweighted(x - self._origin(x), epsilon), self.data)

    def __repr__(self) -> str:
        return f"shifted {self._term!r}"
