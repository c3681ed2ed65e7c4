"""`fit`: training as a method of the solvers' driver, whose iteration is a whole epoch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._arguments import check_count, held, one_of
from lazytensor._language import arrays, nests
from lazytensor._language.errors import public
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor.optim._divergence import judged
from lazytensor.optim._optimizer import (
    Optimizer,
    OptimizerState,
    check_state,
    check_types,
    each,
    trainable,
)
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import ExplainOnly, Options
from lazytensor.solvers._result import Result, State


class Training(NamedTuple):
    """What one epoch hands to the next."""

    params: Any
    optimizer: OptimizerState
    key: Any  # of the shuffles
    epochs: Any
    loss: Any  # summed over the rows of the latest epoch


@dataclass(frozen=True)
class FitResult(Result):
    """A solver's result whose iterations are epochs. `history["loss"]` has each one's mean."""

    @property
    def params(self) -> Any:
        return self.x


@dataclass(frozen=True)
class Epochs(Method):
    name: ClassVar[str] = "fit"
    advice: ClassVar[str] = (
        "The result has the parameters from before that epoch. Check the data for NaN and "
        "infinities, lower the rate, or give the optimiser a clip_norm."
    )

    loss: Callable[..., Any]
    data: tuple[Any, ...]
    optimizer: Optimizer
    batch_size: int = field(metadata=STATIC)

    @property
    def rows(self) -> int:
        return int(self.data[0].shape[0])

    def start(self, x0: Any) -> Training:
        params, seed = trainable(x0[0]), x0[1]
        state = self.optimizer._first_state(params, self.rows)
        return Training(params, state, lt.random.key(seed), lt.zeros((), "int64"), lt.zeros(()))

    def step(self, carry: Training) -> Training:
        carry = carry._replace(loss=lt.zeros(()))
        if self.batch_size == self.rows:  # a mean does not depend on the order
            carry = self._learn(carry, self.data, lt.arange(self.rows))
        else:
            order = self._order(carry)
            whole = self.rows - self.rows % self.batch_size
            batches = order[:whole].reshape(-1, self.batch_size)
            carry, _ = lt.scan(lambda c, rows: (self._learn_rows(c, rows), None), carry, batches)
            if whole < self.rows:
                carry = self._learn_rows(carry, order[whole:])
        return carry._replace(epochs=carry.epochs + 1)

    def _order(self, carry: Training) -> Tensor:
        return lt.random.permutation(lt.random.fold_in(carry.key, carry.epochs), self.rows)

    def _batch(self, rows: Tensor) -> list[Tensor]:
        # The rows are in range, and "clip" spares each step the test of that.
        return [lt.take(x, rows, axis=0, mode="clip") for x in self.data]

    def _learn_rows(self, carry: Training, rows: Tensor) -> Training:
        return self._learn(carry, self._batch(rows), rows)

    def _learn(self, carry: Training, batch: Sequence[Any], rows: Tensor) -> Training:
        params, state = carry.params, carry.optimizer
        value, grads, state = self.optimizer._gradient(self.loss, params, state, batch, rows)
        params, state = self.optimizer._step(params, grads, state)
        loss = carry.loss + len(rows) * lt.astype(value, "float64")
        return carry._replace(params=params, optimizer=state, loss=loss)

    def observe(self, old: Training, new: Training) -> dict[str, Any]:
        return {"loss": new.loss / self.rows}

    def solution(self, carry: Training) -> Any:
        return carry.params

    def keeps_finite(self) -> bool:
        return True


def _columns(data: Any, may_be_empty: bool) -> tuple[Any, ...]:
    if not isinstance(data, tuple | list) or not data:
        raise TypeError(
            "data must be a tuple of one or more arrays.\nWrite (x, y), or (x,) for one array."
        )
    for k, column in enumerate(data):
        if not arrays.is_array(column) or not getattr(column, "shape", ()):
            raise TypeError(
                f"data[{k}] must be an array with a row for each sample, which this "
                f"{type(column).__name__} is not.\n"
                "Convert it to a dense array, or let the loss capture it if all rows share it."
            )
        if column.shape[0] != data[0].shape[0]:
            raise ValueError(
                f"data[{k}] has {column.shape[0]} rows, but data[0] has {data[0].shape[0]}.\n"
                "Each array needs one row for each sample, along its first axis."
            )
    if not (data[0].shape[0] or may_be_empty):
        raise ValueError("data has no rows to learn from.")
    return tuple(data)


def _check_averaging(comm: Any, period: Any, average: Any) -> None:
    check_count("average_every", period, least=1)
    if one_of(("parameters", "gradients"), average, "average") == "gradients" and period > 1:
        raise ValueError(
            f"Gradients are averaged at every step, so average_every cannot be {period}.\n"
            'Leave it out, or use average="parameters".'
        )
    if comm is None and (period > 1 or average == "gradients"):
        raise ValueError("There are no ranks to average over.\nPass comm=MPI.COMM_WORLD too.")


def _resumed(method: Epochs, params: Any, state: Any, backend: str | None) -> State:
    if not isinstance(state, State) or not isinstance(state.carry, Training):
        raise TypeError(
            "state must be the `state` of an earlier fit.\n"
            "Write state=result.state, or state=lt.optim.load(path).state."
        )
    carry, cure = state.carry, "It belongs to another model. Start without it."
    check_types(carry.params, trainable(params), "params", cure)
    check_state(method.optimizer, trainable(params), method.rows, carry.optimizer)
    leaves: list[Any] = []
    own, wanted = nests.flatten(params, leaves), nests.flatten(carry.params, [])
    if (ordered := nests.aligned(leaves, own, wanted)) is None:
        raise ValueError(f"The state's parameters are {nests.describe(wanted)}.\n{cure}")
    params = nests.unflatten(wanted, map(_as_array, ordered))
    if method.ranks():
        params = _program(backend)(method, carry, params)
    # The epoch that diverged was undone, so a lower rate can go on from there.
    no_fault = np.zeros((), np.int64)
    return dataclasses.replace(state, carry=carry._replace(params=params), fault=no_fault)


def _as_array(leaf: Any) -> Any:
    return trainable(leaf) if isinstance(leaf, Tensor) else held(leaf, "A parameter")


@functools.cache
def _program(backend: str | None) -> Callable[..., Any]:
    return lt.jit(_of_this_rank, backend=backend)


def _of_this_rank(method: Epochs, carry: Training, params: Any) -> Any:
    """Between averages each rank has its own parameters, and keeps them unless others are given."""

    def are_equal(a: Any, b: Any) -> Tensor:
        return lt.stack(nests.leaves_of(each(lambda x, y: lt.all(x == y), a, b))).all()

    given = params, are_equal(params, carry.params)
    params, is_own = lt.dist.broadcast(given, comm=method.ranks().given)
    is_unchanged = is_own | are_equal(params, method.solution(carry))
    return each(lambda old, new: lt.where(is_unchanged, old, new), carry.params, params)


@public
def fit(
    loss: Callable[..., Any],
    params: Any,
    data: Sequence[Any],
    optimizer: Optimizer,
    *,
    epochs: Any,
    batch_size: int | None = None,
    seed: Any = 0,
    comm: Any = None,
    average_every: int = 1,
    average: str = "parameters",
    callback: Callable[[FitResult], Any] | None = None,
    metrics: Mapping[str, Callable[[Any], Any]] | None = None,
    every: int = 1,
    progress: bool = False,
    state: State | None = None,
    backend: str | None = None,
) -> FitResult:
    """Minimises `loss(params, *batch)`, a mean over the batch, in one compiled loop.

    The status is "max_iter" after all epochs, "interrupted" after Ctrl-C, and "diverged" if an
    epoch met NaN or infinity. The last two give the parameters of the latest sound, whole epoch.
    A run also diverges if its loss ends a million times higher, and its largest parameter tenfold.

    Args:
        params: A nest of arrays, which stay unchanged.
        data: Arrays with a row for each sample.
        batch_size: By default, all rows. An epoch's last batch takes those that are left.
            A short one is a second copy of the step, and so takes longer to compile.
        seed: Decides the order of the rows, which changes with each epoch.
        comm: An mpi4py communicator. Then `data` and `batch_size` are this rank's. All ranks start
            from rank 0's `params`, and one with fewer batches than another goes round its rows
            again. The result has the ranks' average, weighted by their numbers of rows.
        average_every: How many steps the ranks take by themselves between averages, counted
            across epochs. An epoch that does not end on one sends only its loss.
        average: "parameters", or "gradients" to average those at every step.
        callback: Gets a copy of the result so far every `every` epochs. True stops the run.
        metrics: Functions of the parameters, whose values join the history every `every` epochs.
        progress: Draws a bar on standard error.
        state: An earlier result's, whose optimiser's memory, shuffles and history go on for
            `epochs` more. With that result's `params`, it gives the same bits as not stopping.
            One for other shapes, or for another kind of optimiser, raises.
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of the parameters and a batch, not {loss!r}.")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be one such as lt.optim.Adam(1e-3), not {optimizer!r}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the result, not {callback!r}.")
    for name, count in {"epochs": epochs, "seed": seed}.items():
        if not isinstance(count, Tensor):
            check_count(name, count, least=0)
    columns = _columns(data, may_be_empty=comm is not None)
    rows = columns[0].shape[0]
    if batch_size is not None:
        check_count("batch_size", batch_size, least=1)
    method = Epochs(loss, columns, optimizer, int(min(batch_size or rows, rows)))
    _check_averaging(comm, average_every, average)
    if comm is not None:
        from lazytensor.dist._training import SharedEpochs

        method = SharedEpochs.of(method, comm, epochs, int(average_every), average)
    options = Options(
        max_iter=epochs,
        callback=(lambda result: callback(FitResult(**vars(result)))) if callback else None,
        metrics=metrics,
        every=every,
        progress=progress,
        state=state
        if isinstance(state, ExplainOnly | None)
        else _resumed(method, params, state, backend),
        backend=backend,
    )
    start = params, seed if isinstance(seed, Tensor) else np.uint64(seed)
    result: Any = run(method, start, options, tol=0.0)
    if isinstance(result, Result):  # and not the plan, which lt.solvers.explain asks for
        earlier = state.iterations if isinstance(state, State) else 0
        return FitResult(**vars(judged(result, params, earlier, comm)))
    return result  # type: ignore[no-any-return]
