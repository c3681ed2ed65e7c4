"""Optimisers with one rate for all parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import lazytensor as lt
from lazytensor._language.control import tensors_of
from lazytensor._vectors import real_like
from lazytensor.optim._optimizer import Named, Optimizer, OptimizerState, each, flushed
from lazytensor.optim._settings import settle


def _descended(params: Any, direction: Any, rate: Any) -> Any:
    return each(lambda p, d: p - real_like(rate, p) * d, params, direction)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent along `velocity = momentum * velocity + gradient`.

    With `nesterov`, it looks one such update further ahead: Sutskever and others (2013).
    """

    momentum: Any = 0.0
    _: KW_ONLY
    nesterov: bool = False

    def _settle(self) -> None:
        settle(self, "momentum", below=1)
        # A Boolean is part of the program, so plain descent keeps no velocity.
        vars(self)["_coasts"] = not isinstance(self.momentum, float) or self.momentum > 0
        if self.nesterov and not vars(self)["_coasts"]:
            raise ValueError("nesterov=True needs a momentum above zero, such as 0.9.")

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        return {"velocity": each(lt.zeros_like, params)} if vars(self)["_coasts"] else {}, {}

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        def pushed(g: Any, v: Any) -> Any:
            return flushed(real_like(self.momentum, v) * v + g)

        if not state.slots:
            return _descended(params, grads, rate), {}, {}
        velocity = each(pushed, grads, state.slots["velocity"])
        direction = each(pushed, grads, velocity) if self.nesterov else velocity
        return _descended(params, direction, rate), {"velocity": velocity}, {}


@dataclass(frozen=True)
class SAGA(Optimizer):
    """Defazio, Bach and Lacoste-Julien (2014): converges with a constant rate on convex problems.

    It remembers each row's latest gradient, which takes rows x parameters numbers.
    """

    def _start(self, params: Any, rows: int | None) -> tuple[Named, Named]:
        if rows is None:
            raise TypeError("SAGA needs to know each batch's rows.\nUse it through lt.optim.fit.")
        table = each(lambda p: lt.zeros((rows, *p.shape), p.dtype), params)
        return {"table": table, "table_mean": each(lt.zeros_like, params)}, {}

    def _gradient(
        self, loss: Callable[..., Any], params: Any, state: OptimizerState, batch: Any, rows: Any
    ) -> tuple[Any, Any, OptimizerState]:
        def of_one(*row: Any) -> Any:
            return lt.value_and_grad(loss)(params, *(x[None] for x in row))

        table, mean = state.slots["table"], state.slots["table_mean"]
        count = len(tensors_of(table)[0][0])
        values, fresh = lt.vmap(of_one)(*batch)
        change = each(lambda new, old: lt.sum(new - old[rows], axis=0), fresh, table)
        slots = {
            "table": each(lambda old, new: old.at[rows].set(new), table, fresh),
            "table_mean": each(lambda m, c: m + c / count, mean, change),
        }
        estimate = each(lambda m, c: m + c / len(rows), mean, change)
        return lt.mean(values), estimate, state._replace(slots=slots)

    def _move(
        self, params: Any, grads: Any, rate: Any, state: OptimizerState
    ) -> tuple[Any, Named, Named]:
        return _descended(params, grads, rate), state.slots, {}
