"""Tunes a primal-dual method's steps, block by block, from how far its variables have moved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, quotient, real_like
from lazytensor.linop._base import applied
from lazytensor.prox._term import Term
from lazytensor.solvers._objective import holds
from lazytensor.solvers._problem import Zero, positive_or

_SHORTEST, _GROWTH = 4, 5  # an epoch has four iterations, or a fifth of those so far
_TRUST = 0.6  # in the latest epoch, beside the earlier ones
_LEAP = 30.0  # the most that one epoch is believed to say
_SOFTENING = 4.0  # what it is taken to say, if its moves were mere rounding
_FAINTEST = 1e-4  # of the stiffest block, as a softer one would not lengthen tau
_RANGE = 1e12  # a variable may stand still for good


class Stiffness(NamedTuple):
    """Each block's sigma |L|^2, in a unit that the method chooses. Their sum is about 1 / tau.

    If x has a distance X to go and the multipliers have Y, then Chambolle and Pock's (2011) bound
    on the gap is X^2 / tau + sum(Y^2 / sigma), which is least for sigma |L|^2 = |L| Y / X. The last
    epoch's moves stand in for the distances, as in Applegate et al. (2021). Epochs grow without
    bound, so the method spends ever longer with fixed steps.
    """

    factors: tuple[Any, ...]
    x: Tensor  # as the epoch began
    y: tuple[Tensor, ...]
    count: Any  # of all iterations
    end: Any  # of this epoch

    @classmethod
    def first(cls, x: Tensor, y: tuple[Tensor, ...]) -> Stiffness:
        factors = (real_like(1 / len(y), x),) * len(y)
        return cls(factors, x, y, lt.zeros((), "int64"), lt.full((), _SHORTEST, "int64"))

    def revised(
        self, x: Tensor, y: tuple[Tensor, ...], sizes: list[Any], least: Any, softens: Any
    ) -> Stiffness:
        """At an epoch's end. `sizes` are the operators' norms and `least` a floor, in that unit."""
        travel, factors = _distance(x, self.x), []
        for factor, size, now, before in zip(self.factors, sizes, y, self.y, strict=True):
            wanted = size * _distance(now, before) / factor
            change = lt.where(wanted == travel, 1, lt.clip(wanted / travel, 1 / _LEAP, _LEAP))
            change = lt.where(softens, 1 / _SOFTENING, change)
            factors.append(lt.clip(factor * change**_TRUST, 1 / _RANGE, _RANGE))
        floor = lt.maximum(least, _FAINTEST * lt.max(lt.stack(factors)))
        end = self.count + lt.maximum(self.count // _GROWTH, _SHORTEST)
        return Stiffness(tuple(lt.maximum(f, floor) for f in factors), x, y, self.count, end)


def is_flat(terms: Sequence[Term]) -> bool:
    """Whether none has a curvature from which to take a step's length."""
    return all(isinstance(term, Zero) or not term._has("lipschitz") for term in terms)


def first_unit(terms: Sequence[Term], x: Tensor) -> Any:
    """Y / X for flat terms, or 0 if they do not say. X is the way to the furthest one's minimum,
    and Y the slope at which they rise from theirs. In other units, a step may be lost in rounding.
    """
    zero, long = real_like(0, x), real_like(lt.finfo(x.dtype).max ** 0.75, x)
    probe = lt.random.uniform(lt.random.key(0), x.shape, x.real.dtype).astype(x.dtype)
    probe = probe / norm(probe)
    lows, way = [], zero
    for h, L in (block for term in terms for block in term._blocks(x.shape)):
        if h._has("prox") and not holds(h, (lt.prox.Custom,)):  # which may not bear such a step
            image, move = (applied(L, each, "L") for each in (x, probe))
            lows.append((h, low := h._prox(image, long), move))
            way = lt.maximum(way, positive_or(norm(image - low) / norm(move), 0))
    way = positive_or(way, norm(x))
    rises = (positive_or(h._cost(low + way * move) - h._cost(low), 0) for h, low, move in lows)
    return lt.stop_gradient(quotient(sum(rises, zero), way**2))


def _distance(a: Tensor, b: Tensor) -> Any:
    """No less than rounding, or a step that is lost in it would be made shorter still."""
    return norm(a - b) + epsilon(a) * norm(a)
