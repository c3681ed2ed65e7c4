"""Norms and other penalties. A weight is a number or, unless it says otherwise, an array."""

from dataclasses import field
from typing import Any

import lazytensor as lt
from lazytensor._arguments import non_negative
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_axes, as_integers
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, products, quotient, real_like
from lazytensor.linalg._spectra import nuclear_norm, with_singular_values_shrunk
from lazytensor.linop._following import Following
from lazytensor.prox._parameters import fitted, number, weights
from lazytensor.prox._shrinkage import (
    at_most,
    clipped,
    indicator,
    lengths,
    modulus,
    plain_lengths,
    projected,
    shrunk,
    unit_of,
    widened,
)
from lazytensor.prox._term import Term


@nest
class _Weighted(Following, Term):
    weight: Any

    @public
    def __init__(self, weight: Any = 1.0) -> None:
        self._hold(weight=weights(weight, f"{self!r}'s weight"))

    def _weight(self, x: Tensor) -> Tensor:
        return fitted(self.weight, x, f"{self!r}'s weight")


@nest
class L1(_Weighted):
    """sum(weight |x|). Its prox is soft thresholding, of the modulus if x is complex."""

    def _has(self, trait: str) -> bool:
        return trait in ("convex", "prox", "elementwise", "slope")

    def _value(self, x: Tensor) -> Any:
        return lt.sum(self._weight(x) * modulus(x))

    def _cost(self, x: Tensor) -> Any:
        return lt.sum(self._weight(x) * (plain_lengths(x, ()) if x.dtype.kind == "c" else abs(x)))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return shrunk(v, tau * self._weight(v))

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return clipped(v, self._weight(v))

    def _conjugate_value(self, y: Tensor) -> Any:
        return indicator(at_most(modulus(y), self._weight(y)), y)

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        return L1(self._weight(x) / (1 + modulus(x) / fitted(epsilon, x, "epsilon")))


@nest
class L0(_Weighted):
    """sum(weight (x != 0)), which is not convex. Its prox is hard thresholding.

    That keeps the elements whose modulus exceeds sqrt(2 tau weight).
    """

    def _has(self, trait: str) -> bool:
        return trait in ("prox", "elementwise")

    def _value(self, x: Tensor) -> Any:
        return lt.sum(self._weight(x) * (x != 0))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        wide = widened(v)  # the weight has the units of a square
        return lt.where(products(wide, wide) <= 2 * widened(tau) * self._weight(wide), 0, v)


@nest
class Ridge(_Weighted):
    """sum(weight |x|^2) / 2. It has a gradient as well as a prox."""

    def _has(self, trait: str) -> bool:
        return trait != "constraint"

    def _value(self, x: Tensor) -> Any:
        return lt.sum(products(self._weight(x) * x, x)) / 2

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        return self._value(x), self._hessian_product(x)

    def _hessian_product(self, v: Tensor) -> Any:
        return self._weight(v) * v

    def _lipschitz(self) -> Any:
        return lt.max(self.weight)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return v / (1 + tau * self._weight(v))

    def _conjugate_value(self, y: Tensor) -> Any:
        weight = self._weight(y)
        return lt.sum(products(quotient(y, 2 * weight), y)) + indicator((weight > 0) | (y == 0), y)


@nest
class ElasticNet(Term):
    """`L1(l1) + Ridge(l2)`, as one proximal term."""

    _l1: L1
    _ridge: Ridge

    @public
    def __init__(self, l1: Any, l2: Any) -> None:
        non_negative(l1, "ElasticNet's l1")
        non_negative(l2, "ElasticNet's l2")
        self._define(_l1=L1(l1), _ridge=Ridge(l2))

    def _has(self, trait: str) -> bool:
        return self._l1._has(trait)

    def _value(self, x: Tensor) -> Any:
        return self._l1._value(x) + self._ridge._value(x)

    def _cost(self, x: Tensor) -> Any:
        return self._l1._cost(x) + self._ridge._cost(x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._ridge._prox(self._l1._prox(v, tau), tau)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        x = self._prox(v / sigma, 1 / sigma)
        return self._l1._conjugate_prox(v, sigma) + self._ridge._hessian_product(x)

    def _conjugate_value(self, y: Tensor) -> Any:
        return self._ridge._conjugate_value(self._l1._prox(y, 1))


@nest
class L21(_Weighted):
    """The group lasso: the weighted sum of Euclidean norms along `axis`, or along several."""

    axis: tuple[int, ...] = field(metadata=STATIC)

    @public
    def __init__(self, weight: Any = 1.0, axis: Any = 0) -> None:
        super().__init__(weight)
        self._define(axis=as_integers(axis))

    def _has(self, trait: str) -> bool:
        return trait in ("convex", "prox", "slope")

    def _axes(self, x: Tensor) -> tuple[int, ...]:
        return as_axes(self.axis, x.ndim)

    def _group_weights(self, x: Tensor) -> Tensor:
        """In a shape that broadcasts against `x`."""
        groups = lt.sum(x, self._axes(x), keepdims=True)
        if getattr(self.weight, "shape", ()) == (flat := lt.squeeze(groups, self._axes(x))).shape:
            return self._weight(flat).reshape(groups.shape)
        return self._weight(groups)

    def _value(self, x: Tensor) -> Any:
        return lt.sum(self._group_weights(x) * lengths(x, self._axes(x)))

    def _cost(self, x: Tensor) -> Any:
        return lt.sum(self._group_weights(x) * plain_lengths(x, self._axes(x)))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return v - projected(v, tau * self._group_weights(v), self._axes(v))

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return projected(v, self._group_weights(v), self._axes(v))

    def _conjugate_value(self, y: Tensor) -> Any:
        return indicator(at_most(lengths(y, self._axes(y)), self._group_weights(y)), y)

    def _reweighted(self, x: Tensor, epsilon: Any) -> Term:
        sizes = lengths(x, self._axes(x))
        shares = 1 + sizes / fitted(epsilon, sizes, "epsilon")
        return L21(self._group_weights(x) / shares, self.axis)


@nest
class Nuclear(_Weighted):
    """`weight`, a number, times the sum of the singular values over the last two axes."""

    @public
    def __init__(self, weight: Any = 1.0) -> None:
        self._hold(weight=number(weight, "Nuclear's weight"))

    def _value(self, x: Tensor) -> Any:
        return self._weight(x) * lt.sum(nuclear_norm(x))

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._prox_and_cost(v, tau)[0]

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        # LAPACK raises for NaN, where a solver should report that it has diverged.
        is_finite = lt.all(lt.isfinite(v))
        v = lt.where(is_finite, v, 0)
        unit = unit_of(v).reshape(())  # a singular value may be larger than any element
        x, s = with_singular_values_shrunk(v / unit, tau * self._weight(v) / unit)
        x, s = x * unit, s * unit
        return lt.where(is_finite, x, lt.nan), lt.where(
            is_finite, self._weight(v) * s.sum(), lt.nan
        )

    def _conjugate_value(self, y: Tensor) -> Any:
        return indicator(at_most(lt.linalg.svdvals(y), self._weight(y)), y)


@nest
class Rank(_Weighted):
    """`weight`, a number, times the rank over the last two axes, which is not convex.

    Its prox keeps the singular values that exceed sqrt(2 tau weight).
    """

    @public
    def __init__(self, weight: Any = 1.0) -> None:
        self._hold(weight=number(weight, "Rank's weight"))

    def _has(self, trait: str) -> bool:
        return trait == "prox"

    def _value(self, x: Tensor) -> Any:
        is_finite = lt.all(lt.isfinite(x))
        s = lt.linalg.svdvals(lt.where(is_finite, lt.stop_gradient(x), 0))
        rank = real_like(lt.sum(s > max(x.shape[-2:]) * epsilon(x) * s[..., :1]), x)
        return lt.where(is_finite, self._weight(x) * rank, lt.nan)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._prox_and_cost(v, tau)[0]

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        is_finite = lt.all(lt.isfinite(v))
        u, s, vh = lt.linalg.svd(lt.where(is_finite, v, 0), full_matrices=False)
        is_kept = s > lt.sqrt(2 * tau * self._weight(v))
        x = (u * lt.where(is_kept, s, 0)[..., None, :]) @ vh
        return lt.where(is_finite, x, lt.nan), self._weight(v) * real_like(lt.sum(is_kept), v)
