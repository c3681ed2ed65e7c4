"""The options that every solver takes, with their defaults and their checks."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from lazytensor._arguments import check_count
from lazytensor._language.tensor import Tensor
from lazytensor.solvers._result import Result, State


class Options(TypedDict, total=False):
    """What every solver takes. `iterate` describes them."""

    max_iter: Any
    tol: Any
    callback: Callable[[Result], Any] | None
    metrics: Mapping[str, Callable[[Any], Any]] | None
    every: int
    progress: bool
    state: State | None
    backend: str | None


@dataclass(frozen=True)
class Settings:
    tol: Any
    max_iter: Any = 10_000
    callback: Callable[[Result], Any] | None = None
    metrics: Mapping[str, Callable[[Any], Any]] | None = None
    every: int = 1
    progress: bool = False
    state: State | None = None
    backend: str | None = None

    def __post_init__(self) -> None:
        check_count("every", self.every, least=1)
        if not isinstance(self.max_iter, Tensor):
            check_count("max_iter", self.max_iter, least=0)
        is_number = isinstance(self.tol, numbers.Real)
        if not isinstance(self.tol, Tensor) and not (is_number and self.tol >= 0):
            raise ValueError(f"tol must be a number, zero or more, not {self.tol!r}.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of the result, not {self.callback!r}.")
        metrics = self.metrics or {}
        if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
            raise TypeError("metrics must be a dict from names to functions of x.")
        if not isinstance(self.state, State | None | ExplainOnly):
            raise TypeError(
                f"state must be an earlier result's `state`, not a {type(self.state).__name__}.\n"
                "To start from an array, pass it as x0."
            )


class ExplainOnly:
    """As `state`, asks for the loop's plan instead of a run."""
