"""Runs a method on each of a stack of problems, as one program in which none disturbs another."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._arguments import gathered
from lazytensor._language import nests, scope
from lazytensor._language.errors import warn
from lazytensor._language.tensor import Tensor
from lazytensor.solvers import _driver
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import ExplainOnly, Options
from lazytensor.solvers._result import CONVERGED, MAX_ITER, ConvergenceWarning, Result, Status

# From what all members share and one member's own arrays, to its method and its start.
Pose = Callable[[Any, Any], tuple[Method, Any]]
Shape = tuple[int, ...]


def _each(
    pose: Pose, shared: Any, own: Any, ranks: Any, stack: Shape, options: Any, defaults: Any
) -> Result:
    def flattened(x: Any, rank: int) -> Tensor:
        tail = x.shape[len(x.shape) - rank :]
        return lt.broadcast_to(x, stack + tail).reshape(math.prod(stack), *tail)

    def member(*varying: Tensor) -> Result:
        given = iter(varying)
        mine = [next(given) if flag else x for x, flag in zip(own, varies, strict=True)]
        result = _driver.run(*pose(shared, mine), options, *defaults)
        return dataclasses.replace(result, history={}, state=None)  # type: ignore[arg-type]

    varies = [x is not None and len(x.shape) > rank for x, rank in zip(own, ranks, strict=True)]
    stacks = [flattened(x, rank) for x, rank, flag in zip(own, ranks, varies, strict=True) if flag]
    results = lt.vmap(member)(*stacks)
    found: Result = nests.map_leaves(lambda x: x.reshape(stack + x.shape[1:]), results)
    return found


@functools.cache
def _compiled(backend: str | None) -> Any:
    return lt.jit(_each, backend=backend, static=["ranks", "stack", "options", "defaults"])


def run(
    name: str,
    pose: Pose,
    shared: Any,
    own: list[Any],
    ranks: list[int],
    options: Options,
    defaults: tuple[float, int],
) -> Result:
    """One member's part of each array in `own` has so many `ranks`, and the axes before those
    broadcast to the stack. If there are none, it is an ordinary run.
    """
    pairs = [(tuple(x.shape), rank) for x, rank in zip(own, ranks, strict=True) if x is not None]
    leading = [shape[: max(len(shape) - rank, 0)] for shape, rank in pairs]
    if not (stack := np.broadcast_shapes(*leading)):
        return _driver.run(*pose(shared, own), options, *defaults)
    settings: dict[str, Any] = dict(options)
    compiled, state = _compiled(settings.pop("backend", None)), settings.pop("state", None)
    is_explained = isinstance(state, ExplainOnly)
    if (state and not is_explained) or any(map(settings.get, ("callback", "metrics", "progress"))):
        raise TypeError(
            f"{name} solves a stack of problems as one program, so it cannot have a callback, "
            "metrics, a progress bar or a state.\nCall it on one of them to watch that."
        )
    arguments = pose, shared, own, tuple(ranks), stack, settings, defaults
    if scope.current() or any(isinstance(x, Tensor) for x in nests.leaves_of(arguments)):
        return _each(*arguments)
    if is_explained:
        return compiled.explain(*arguments)  # type: ignore[no-any-return]
    result: Result = compiled(*arguments)
    _warn_of_failures(name, gathered(result.status.code), settings.get("tol") == 0)
    fields: dict[str, Any] = {**vars(result), "_is_sound": True}  # so that x does not warn again
    return type(result)(**fields)


def _warn_of_failures(name: str, codes: Any, is_counted: bool) -> None:
    counts = np.bincount(codes.reshape(-1), minlength=len(Status.names))
    counts[[CONVERGED, *[MAX_ITER] * is_counted]] = 0
    if counts.any():
        kinds = (f'{n:,} "{kind}"' for kind, n in zip(Status.names, counts, strict=True) if n)
        warn(
            f"{name} did not converge on {counts.sum():,} of {codes.size:,} problems: "
            f"{', '.join(kinds)}.\nresult.status says which. Call it on one of them to see why.",
            ConvergenceWarning,
        )
