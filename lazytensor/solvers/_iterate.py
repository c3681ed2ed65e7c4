"""`iterate`: the driver, for an algorithm that is given as functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import lazytensor as lt
from lazytensor._capture import pure
from lazytensor._language.control import tensors_of
from lazytensor._language.errors import public
from lazytensor._vectors import ratio, squared_norm
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result, State

Function = Callable[..., Any]


@dataclass(frozen=True)
class _Functions(Method):
    name: ClassVar[str] = "iterate"

    update: Function
    args: tuple[Any, ...]
    residual: Function | None
    cost: Function | None
    extract: Function | None
    measures_change: bool
    keep_finite: bool

    def step(self, carry: Any) -> Any:
        return pure.call(self.update, carry, *self.args)

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        seen = {}
        if self.residual:
            seen["residual"] = pure.call(self.residual, old, new, *self.args)
        elif self.measures_change:
            before, after = (tensors_of(self.solution(carry))[0] for carry in (old, new))
            change = sum(squared_norm(b - a) for a, b in zip(before, after, strict=True))
            seen["residual"] = lt.sqrt(ratio(change, sum(map(squared_norm, after))))
        if self.cost:
            cost = pure.call(self.cost, new, *self.args)
            seen |= cost if isinstance(cost, dict) else {"cost": cost}
        return seen

    def solution(self, carry: Any) -> Any:
        return self.extract(carry) if self.extract else carry

    def extrapolates(self) -> bool:
        return self.measures_change and not self.residual

    def keeps_finite(self) -> bool:
        return self.keep_finite


@public
def iterate(
    step: Function,
    init: Any,
    *,
    args: tuple[Any, ...] = (),
    residual: Function | None = None,
    cost: Function | None = None,
    solution: Function | None = None,
    keep_finite: bool = False,
    max_iter: Any = None,
    tol: Any = None,
    callback: Callable[[Result], Any] | None = None,
    metrics: Mapping[str, Callable[[Any], Any]] | None = None,
    every: int = 1,
    progress: bool = False,
    state: State | None = None,
    backend: str | None = None,
) -> Result:
    """Repeats `carry = step(carry, *args)` from `init`, as one compiled loop.

    Ctrl-C ends the run as "interrupted", with the latest iterate. On tensors (under jit, vmap or
    grad) a failure raises `ConvergenceError` unless the program reads the status, and the history
    has `max_iter` entries, NaN after the last iteration.

    Args:
        args: Data and parameters. New values of the same shapes reuse the compiled loop.
        residual: `residual(old, new, *args)` is compared with `tol`, 1e-6 by default. Without it,
            a `tol` bounds the solution's relative change, and with neither all iterations run.
        cost: `cost(new, *args)` gives a number for the history, or a dict of several.
        solution: `solution(carry)` gives `x`, by default the whole carry.
        keep_finite: If a step gives NaN or infinity, return the carry from before it.
        max_iter: 1,000 by default.
        tol: 0 runs to `max_iter`, and derivatives then go through the iterations. Otherwise they
            are those of the fixed point, and reaching `max_iter` warns.
        callback: Gets a copy of the result so far every `every` iterations. True stops the run.
        metrics: Functions of `x` by name, whose values join the history every `every` iterations.
        progress: Draws a bar on standard error.
        state: An earlier result's, to continue bit for bit for `max_iter` more iterations.
    """
    optional = {"residual": residual, "cost": cost, "solution": solution}
    for name, function in {"step": step, **optional}.items():
        if not callable(function) and (function is not None or name == "step"):
            raise TypeError(f"{name} must be a function, not a {type(function).__name__}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not a {type(args).__name__}.\nWrite args=(data,).")
    method = _Functions(
        step, tuple(args), residual, cost, solution, tol is not None, bool(keep_finite)
    )
    options = Options(
        tol=tol if tol is not None else 1e-6 if residual else 0.0,
        callback=callback,
        metrics=metrics,
        every=every,
        progress=progress,
        state=state,
        backend=backend,
    )
    if max_iter is not None:
        options["max_iter"] = max_iter
    return run(method, init, options, max_iter=1000)
