"""Tunes a primal-dual method's steps, block by block, from how far its variables have moved."""

from __future__ import annotations

from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, real_like

_SHORTEST, _GROWTH = 4, 5  # an epoch has four iterations, or a fifth of those so far
_TRUST = 0.6  # in the latest epoch, beside the earlier ones
_LEAP = 30.0  # the most that one epoch is believed to say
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

    def revised(self, x: Tensor, y: tuple[Tensor, ...], sizes: list[Any], least: Any) -> Stiffness:
        """At an epoch's end. `sizes` are the operators' norms and `least` a floor, in that unit."""
        travel, factors = _distance(x, self.x), []
        for factor, size, now, before in zip(self.factors, sizes, y, self.y, strict=True):
            wanted = size * _distance(now, before) / factor
            change = lt.where(wanted == travel, 1, lt.clip(wanted / travel, 1 / _LEAP, _LEAP))
            factors.append(lt.clip(factor * change**_TRUST, 1 / _RANGE, _RANGE))
        floor = lt.maximum(least, _FAINTEST * lt.max(lt.stack(factors)))
        end = self.count + lt.maximum(self.count // _GROWTH, _SHORTEST)
        return Stiffness(tuple(lt.maximum(f, floor) for f in factors), x, y, self.count, end)


def _distance(a: Tensor, b: Tensor) -> Any:
    """No less than rounding, or a step that is lost in it would be made shorter still."""
    return norm(a - b) + epsilon(a) * norm(a)
