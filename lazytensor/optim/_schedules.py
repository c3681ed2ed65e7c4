"""Rates as functions of the number of steps taken so far. Their numbers are run-time values."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor.optim._settings import settle


@dataclass(frozen=True)
class CosineDecay:
    """Rises linearly to `rate` in `warmup` steps, falls to `final` at `steps`, and stays there."""

    rate: Any
    steps: Any
    _: KW_ONLY
    final: Any = 0.0
    warmup: Any = 0

    @public
    def __post_init__(self) -> None:
        settle(self, "rate", "final")
        settle(self, "steps", positive=True)
        settle(self, "warmup", below=self.steps if isinstance(self.steps, float) else math.inf)

    def __call__(self, step: Any) -> Any:
        progress = lt.minimum((step - self.warmup) / (self.steps - self.warmup), 1)
        falling = self.final + (self.rate - self.final) * (1 + lt.cos(math.pi * progress)) / 2
        return lt.where(step < self.warmup, self.rate * (step + 1) / (self.warmup + 1), falling)


@dataclass(frozen=True)
class _Geometric:
    rate: Any
    steps: Any
    factor: Any = 0.1

    @public
    def __post_init__(self) -> None:
        settle(self, "rate")
        settle(self, "steps", "factor", positive=True)


class ExponentialDecay(_Geometric):
    """Starts at `rate`, and shrinks smoothly by `factor` in every `steps` steps."""

    def __call__(self, step: Any) -> Any:
        return self.rate * lt.exp(lt.log(self.factor) * (step / self.steps))


class StepDecay(_Geometric):
    """Starts at `rate`, and drops by `factor` after every `steps` steps."""

    def __call__(self, step: Any) -> Any:
        return self.rate * lt.exp(lt.log(self.factor) * lt.floor(step / self.steps))
