"""Finds a run that has diverged but not yet overflowed, and lets no divergence go unseen."""

import dataclasses
from typing import Any

import lazytensor as lt
from lazytensor._language import nests
from lazytensor._language.errors import warn
from lazytensor._language.status import new_alarm
from lazytensor._language.tensor import Tensor
from lazytensor.solvers._result import (
    DIVERGED,
    ConvergenceError,
    ConvergenceWarning,
    Result,
    Status,
)

# Both must grow, as a loss that starts near zero may rise any number of times without harm.
_LOSS_GROWTH, _PARAMS_GROWTH = 1e6, 10
_CURE = "Lower the rate, or give the optimiser a clip_norm."


def _have_grown(start: Any, end: Any, comm: Any) -> Tensor:
    def size(params: Any) -> Tensor:
        leaves = map(lt.asarray, nests.leaves_of(params))
        return lt.stack([lt.max(abs(x), initial=0).astype(float) for x in leaves]).max()

    first = size(start) if comm is None else lt.dist.broadcast(size(start), comm=comm)
    return size(end) > _PARAMS_GROWTH * first


def judged(result: Result, start: Any, earlier: Any, comm: Any) -> Result:
    """`result`, of a run that began at the parameters `start` after `earlier` epochs."""
    if isinstance(result.iterations, Tensor):
        return _judged_in_a_program(result, start, result.iterations - earlier, comm)
    count, losses = result.iterations - int(lt.to_host(earlier)), result.history["loss"]
    if result.status == "diverged" or not count:
        return result
    first, last = float(losses[-count]), float(losses[-1])
    if last <= _LOSS_GROWTH * abs(first) or not _have_grown(start, result.x, comm):
        return result
    warn(
        f"fit diverged: its loss grew from {first:.3g} to {last:.3g}.\n{_CURE}", ConvergenceWarning
    )
    return dataclasses.replace(result, status=Status(DIVERGED))


def _judged_in_a_program(result: Result, start: Any, count: Tensor, comm: Any) -> Result:
    losses = result.history["loss"]  # of this run alone
    has_risen = losses[lt.clip(count, 1, len(losses)) - 1] > _LOSS_GROWTH * abs(losses[0])
    has_run_away = has_risen & _have_grown(
        lt.stop_gradient(start), lt.stop_gradient(result.x), comm
    )
    ok = (result.state.fault == 0) & ~has_run_away  # to read the status would answer the alarm
    message = "fit diverged, and a program that does not read its status uses its params."
    alarm = new_alarm(ConvergenceError, f"{message}\n{_CURE}")
    status = Status(lt.where(ok, result.status.code, DIVERGED))
    return dataclasses.replace(result, status=status)._guarded(ok, alarm)
