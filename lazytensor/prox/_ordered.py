"""Norms that depend on the order of the moduli of a whole array."""

import operator
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count, non_negative, required
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, quotient, real_like
from lazytensor.linop._following import Following, rechecked
from lazytensor.prox._parameters import number
from lazytensor.prox._shrinkage import at_most, indicator, modulus, widened
from lazytensor.prox._term import Term

_BISECTIONS = 54  # which exhaust double precision


def _sizes(x: Tensor) -> Tensor:
    return modulus(widened(x)).reshape(-1)


def _descending(x: Tensor) -> Tensor:
    return -lt.sort(-_sizes(x))


def _resized(x: Tensor, factor: Tensor) -> Tensor:
    return matched(x * factor.reshape(x.shape), x)


def _pools(z: Tensor) -> Tensor:
    """For each element, where its pool starts once adjacent violators of a descent are pooled."""

    def pool(k: Tensor, ending: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        sums, counts = ending  # of the pool that ends at each element

        def rises(own: Any) -> Any:
            before = lt.maximum(k - own[1], 0)
            return (own[1] <= k) & (sums[before] * own[1] < own[0] * counts[before])

        def joined(own: Any) -> Any:
            before = lt.maximum(k - own[1], 0)
            return own[0] + sums[before], own[1] + counts[before]

        total, count = lt.while_loop(rises, joined, (sums[k], counts[k]))
        return sums.at[k].set(total), counts.at[k].set(count)

    counts = lt.fori_loop(0, len(z), pool, (z, lt.ones(len(z), int)))[1]
    return lt.flip(lt.minimum.accumulate(lt.flip(lt.arange(len(z)) + 1 - counts)))


def _isotonic(z: Tensor) -> Tensor:
    """The nearest sequence that does not rise. As means of pools, it has the right derivatives."""
    pool, zero = _pools(lt.stop_gradient(z)), lt.zeros_like(z)
    return zero.at[pool].add(z)[pool] / zero.at[pool].add(1.0)[pool]


def _falling(weights: Any) -> Any:
    def falls(w: Any) -> Any:
        flat = w.reshape(-1)
        return (flat <= np.concatenate([flat[:1], flat[:-1]])).reshape(w.shape)

    name = "OrderedL1's weight"
    return required(non_negative(weights, name), name, falls, "cannot rise from one to the next")


@nest
class OrderedL1(Following, Term):
    """sum(weights * the moduli of x from the largest down), also known as OWL and SLOPE.

    There is a weight for each element, and none exceeds the one before it.
    """

    weights: Any

    @public
    def __init__(self, weights: Any) -> None:
        self._hold(weights=rechecked(_falling, weights))

    def _weights(self, x: Tensor) -> Tensor:
        weights = lt.astype(lt.asarray(self.weights), float).reshape(-1)
        if weights.size != x.size:
            raise ValueError(f"OrderedL1 has {weights.size} weights, but x has {x.size} elements.")
        return weights

    def _value(self, x: Tensor) -> Any:
        return real_like(lt.sum(self._weights(x) * _descending(x)), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._prox_and_cost(v, tau)[0]

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        """Bogdan, van den Berg, Sabatti, Su and Candès (2015)."""
        sizes, weights = _sizes(v), self._weights(v)
        order = lt.argsort(-sizes)
        levels = lt.maximum(_isotonic(sizes[order] - tau * weights), 0)
        shrunk = lt.zeros_like(sizes).at[order].set(levels)
        return _resized(v, quotient(shrunk, sizes)), real_like(lt.sum(weights * levels), v)

    def _conjugate_value(self, y: Tensor) -> Any:
        sums = real_like(lt.cumsum(_descending(y)), y)
        return indicator(at_most(sums, lt.cumsum(self._weights(y))), y)


@nest
class KSupport(Following, Term):
    """`weight`, a number, times half the square of the k-support norm.

    That norm (Argyriou, Foygel and Srebro, 2012) is L1 for k = 1, and Euclidean for k = x.size.
    """

    weight: Any
    k: int = field(metadata=STATIC)

    @public
    def __init__(self, weight: Any, k: int) -> None:
        check_count("KSupport's k", k, least=1)
        self._hold(weight=number(weight, "KSupport's weight"), k=operator.index(k))

    def _value(self, x: Tensor) -> Any:
        """The largest moduli count by their squares, and the rest as if spread evenly up to k."""
        z, k = _descending(x), min(self.k, x.size)
        head, places = z[:k], k - lt.arange(k)
        tails = lt.flip(lt.cumsum(lt.flip(z)))[:k]
        first = lt.argmax((tails >= places * head) | (places == 1))
        square = lt.sum(lt.where(lt.arange(k) < first, head**2, 0))
        return real_like(self.weight * (square + tails[first] ** 2 / places[first]) / 2, x)

    def _level(self, sizes: Tensor, strength: Tensor) -> Tensor:
        """The least threshold at which the elements' shares of the support add up to k."""

        def halved(_: Tensor, bracket: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            low, high = bracket
            level = (low + high) / 2
            is_low = lt.sum(lt.clip(strength * (sizes - level), 0, level)) > self.k * level
            return lt.where(is_low, level, low), lt.where(is_low, high, level)

        level: Tensor = lt.fori_loop(0, _BISECTIONS, halved, (lt.zeros(()), lt.max(sizes)))[1]
        return level

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return self._prox_and_cost(v, tau)[0]

    def _prox_and_cost(self, v: Tensor, tau: Any) -> tuple[Any, Any]:
        """McDonald, Pontil and Stamos (2016): a ridge for the large, a threshold for the rest."""
        sizes, strength = _sizes(v), widened(tau) * self.weight
        level = self._level(*lt.stop_gradient((sizes, strength)))
        is_whole = strength * (sizes - level) >= level
        is_part = ~is_whole & (sizes > level)
        places = self.k - lt.sum(is_whole)
        # The level in closed form, given those sets, supplies its derivatives.
        mass = lt.sum(lt.where(is_part, sizes, 0))
        formula = quotient(strength * mass, places + strength * lt.sum(is_part))
        level = level + (formula - lt.stop_gradient(formula))
        whole = lt.where(is_whole, 1 / (1 + strength), 0)
        part = lt.where(is_part, sizes - level, 0)
        square = lt.sum((whole * sizes) ** 2) + lt.sum(part) ** 2 / lt.maximum(places, 1)
        return _resized(v, whole + quotient(part, sizes)), real_like(self.weight * square / 2, v)

    def _conjugate_value(self, y: Tensor) -> Any:
        square = real_like(lt.sum(_descending(y)[: self.k] ** 2), y)
        weight = real_like(self.weight, y)
        return quotient(square, 2 * weight) + indicator((weight > 0) | (square == 0), y)
