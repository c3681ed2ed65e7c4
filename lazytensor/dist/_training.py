"""Data-parallel training: every rank runs `fit`'s epochs on its own rows, and they average."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import lazytensor as lt
from lazytensor._language import nests
from lazytensor._language.control import tensors_of
from lazytensor._language.records import STATIC
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import real_like
from lazytensor.dist import _job
from lazytensor.dist._group import Group
from lazytensor.optim._fit import Epochs, Training
from lazytensor.optim._optimizer import trainable
from lazytensor.solvers._loop import everywhere


def _described(optimizer: Any) -> str:
    leaves: list[Any] = []
    nests.flatten(optimizer, leaves)
    return f"{type(optimizer).__name__}{[float(x) for x in leaves if isinstance(x, int | float)]}"


@dataclass(frozen=True)
class SharedEpochs(Epochs):
    """Local SGD, as in Stich (2019), or with `of_gradients` the synchronous kind."""

    weight: float  # this rank's share of all rows
    group: Group = field(metadata=STATIC)
    steps: int = field(metadata=STATIC)  # of an epoch
    period: int = field(metadata=STATIC)
    of_gradients: bool

    @classmethod
    def of(cls, own: Epochs, comm: Any, epochs: Any, period: int, average: str) -> SharedEpochs:
        if any(isinstance(column, Split) for column in own.data):
            raise TypeError(
                "With comm, data holds this rank's own rows, and not distributed arrays.\n"
                "Pass each one's `.local`."
            )
        group = Group.of(comm)
        settings = {"average": average, "average_every": period}
        settings |= {} if isinstance(epochs, Tensor) else {"epochs": epochs}
        if average == "gradients":  # nothing else would keep the ranks' parameters together
            settings |= {"optimizer": _described(own.optimizer)}
        batch_size = max(own.batch_size, 1)
        steps = math.ceil(own.rows / batch_size)
        parts = group.each("calls fit", lambda: (own.rows, steps, settings))
        rows, counts, chosen = zip(*parts, strict=True)
        for rank, theirs in enumerate(chosen):
            if theirs != chosen[0]:
                message = (
                    f"Rank {rank} trains with {theirs}, but rank 0 with {chosen[0]}.\n"
                    "These must be the same on all ranks."
                )
                raise _job.shared(ValueError(message))
        if not any(rows):
            raise _job.shared(ValueError("No rank's data has any rows to learn from."))
        shared = own.rows / sum(rows), group, max(counts), period, average == "gradients"
        return cls(own.loss, own.data, own.optimizer, batch_size, *shared)

    def ranks(self) -> Group:
        return self.group

    def start(self, x0: Any) -> Training:
        return super().start((lt.dist.broadcast(trainable(x0[0]), comm=self.group.given), x0[1]))

    def step(self, carry: Training) -> Training:
        carry = carry._replace(loss=lt.zeros(()))
        if not self.rows:
            none = lt.arange(0)
            carry = lt.fori_loop(1, self.steps, lambda _, c: self._shared(c, (), none), carry)
            carry = self._shared(carry, (), none, seen=1)
        elif self.steps == 1:
            carry = self._shared(carry, self.data, lt.arange(self.rows), seen=self.rows)
        else:
            order = self._order(carry)
            if (whole := (self.steps - 1) * self.batch_size) >= self.rows:  # it goes round again
                order = order[lt.arange(whole + self.batch_size) % self.rows]
            batches, last = order[:whole].reshape(-1, self.batch_size), order[whole:]
            carry, _ = lt.scan(
                lambda c, rows: (self._shared(c, self._batch(rows), rows), None), carry, batches
            )
            carry = self._shared(carry, self._batch(last), last, seen=len(order))
        return carry._replace(epochs=carry.epochs + 1)

    def _shared(
        self, carry: Training, batch: Sequence[Any], rows: Tensor, seen: int = 0
    ) -> Training:
        """One step. An epoch's last is told how many rows were `seen`, and pools the loss too."""
        params, state = carry.params, carry.optimizer
        if self.rows:
            value, grads, state = self.optimizer._gradient(self.loss, params, state, batch, rows)
        else:  # it has no weight, and only follows the others
            value, grads = lt.zeros(()), nests.map_leaves(lt.zeros_like, params)
        loss = carry.loss + len(rows) * lt.astype(value, "float64")
        # In the parameters' precision, so that it does not widen their message.
        report = [real_like(loss / seen, tensors_of(params)[0][0])] if seen else []
        if self.of_gradients:
            grads, report = self._mean((grads, report))
        params, state = self.optimizer._step(params, grads, state)
        if not self.of_gradients:
            # A NaN in the pooled loss makes all ranks undo the epoch, whichever of them met it.
            report = [lt.where(everywhere(lt.isfinite, (params, state)), x, lt.nan) for x in report]
            params, report = self._when_due(
                state.steps,
                lambda: self._mean((params, report)),
                lambda: (params, report and self._mean(report)),
            )
        loss = report[0].astype("float64") if seen else loss
        return carry._replace(params=params, optimizer=state, loss=loss)

    def _mean(self, nest: Any) -> Any:
        weighted = nests.map_leaves(lambda x: real_like(self.weight, x) * x, nest)
        return lt.dist.allreduce(weighted, comm=self.group.given)

    def _when_due(self, steps: Any, due: Any, otherwise: Any) -> Any:
        return due() if self.period == 1 else lt.cond(steps % self.period == 0, due, otherwise)

    def observe(self, old: Training, new: Training) -> dict[str, Any]:
        return {"loss": new.loss}

    def solution(self, carry: Training) -> Any:
        """The average, which the ranks do not go on from: how a run is sliced changes no bit."""
        params = carry.params
        return self._when_due(carry.optimizer.steps, lambda: params, lambda: self._mean(params))
