"""Optimisers that scale each parameter's step by the size of its past gradients."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import lazytensor as lt
from lazytensor._vectors import products, real_like, root
from lazytensor.optim._optimizer import Named, Optimizer, OptimizerState, each, flushed
from lazytensor.optim._settings import settle


def _real_zeros(params: Any) -> Any:
    return each(lambda p: lt.zeros_like(p.real), params)


def _squares(grads: Any) -> Any:
    return each(lambda g: products(g, g), grads)


def _averaged(old: Any, new: Any, decay: Any) -> Any:
    """An exponential moving average."""

    def blended(a: Any, b: Any) -> Any:
        return flushed(real_like(decay, a) * a + real_like(1 - decay, a) * b)

    return each(blended, old, new)


def _scaled_descent(params: Any, direction: Any, squares: Any, rate: Any, eps: Any) -> Any:
    def moved(p: Any, d: Any, s: Any) -> Any:
        return p - real_like(rate, p) * d / (root(s) + real_like(eps, p))

    return each(moved, params, direction, squares)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """Divides by the root of the sum of all squared gradients: Duchi, Hazan and Singer (2011)."""

    _: KW_ONLY
    eps: Any = 1e-10

    def _settle(self) -> None:
        settle(self, "eps", positive=True)

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        return {"sum_of_squares": _real_zeros(params)}, {}

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        total = each(lt.add, state.slots["sum_of_squares"], _squares(grads))
        return _scaled_descent(params, grads, total, rate, self.eps), {"sum_of_squares": total}, {}


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """Divides by the root of a moving mean of squared gradients: Tieleman and Hinton (2012)."""

    decay: Any = 0.99
    _: KW_ONLY
    eps: Any = 1e-8

    def _settle(self) -> None:
        settle(self, "decay", below=1)
        settle(self, "eps", positive=True)

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        return {"mean_square": _real_zeros(params)}, {}

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        square = _averaged(state.slots["mean_square"], _squares(grads), self.decay)
        return _scaled_descent(params, grads, square, rate, self.eps), {"mean_square": square}, {}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba (2015), algorithm 1."""

    beta1: Any = 0.9
    beta2: Any = 0.999
    _: KW_ONLY
    eps: Any = 1e-8

    def _settle(self) -> None:
        settle(self, "beta1", "beta2", below=1)
        settle(self, "eps", positive=True)

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        slots = {"mean": each(lt.zeros_like, params), "mean_square": _real_zeros(params)}
        return slots, {"correction1": lt.zeros(()), "correction2": lt.zeros(())}

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        mean = _averaged(state.slots["mean"], grads, self.beta1)
        square = _averaged(state.slots["mean_square"], _squares(grads), self.beta2)
        # 1 - beta**steps is the same average of ones, which needs no power and never underflows.
        first = _averaged(state.scalars["correction1"], 1.0, self.beta1)
        second = _averaged(state.scalars["correction2"], 1.0, self.beta2)
        gain = lt.sqrt(second)  # correcting the scalars leaves one division for each element
        return (
            _scaled_descent(params, mean, square, rate * gain / first, self.eps * gain),
            {"mean": mean, "mean_square": square},
            {"correction1": first, "correction2": second},
        )


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam that also shrinks the parameters at each step: Loshchilov and Hutter (2019)."""

    _: KW_ONLY
    weight_decay: Any = 0.01

    def _settle(self) -> None:
        super()._settle()
        settle(self, "weight_decay")

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        shrunk = each(lambda p: real_like(1 - rate * self.weight_decay, p) * p, params)
        return super()._move(shrunk, grads, rate, state)
