"""Tunes the one free parameter of a splitting method, so that its two residuals fall together."""

from __future__ import annotations

from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import real_like

_BAND = 2.0  # residuals within this factor are balanced
_RANGE = 1e12  # one residual may be zero for good


class Balance(NamedTuple):
    """After Goldstein, Li and Yuan (2015). The changes die out, which preserves convergence.

    The residuals are relative, so no units need be guessed. A run of changes in one direction dies
    out slowly, so that it can cross many decades.
    """

    factor: Any
    rate: Any
    direction: Any

    @classmethod
    def first(cls, x: Tensor) -> Balance:
        return cls(real_like(1, x), real_like(0.5, x), real_like(0, x))

    def updated(self, raises: Tensor, lowers: Tensor) -> Balance:
        """Given the residual that a larger factor reduces, and the one that a smaller does."""
        up, down = raises > _BAND * lowers, lowers > _BAND * raises
        change = lt.select([up, down], [1 + self.rate, 1 / (1 + self.rate)], 1)
        direction = lt.select([up, down], [1, -1], self.direction).astype(self.rate.dtype)
        factor = lt.clip(self.factor * change, 1 / _RANGE, _RANGE)
        rate = lt.where(factor != self.factor, 0.998 * self.rate, self.rate)
        rate = lt.where(direction * self.direction < 0, 0.8 * rate, rate)
        return Balance(factor, rate, direction)
