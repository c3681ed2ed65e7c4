"""NumPy's functions that call a function. It is interpreted, as if the user's code had called it.

Where NumPy calls it once for each line, or only if a mask selects something, one trace stands for
any number of calls. So it must have no effect.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._capture.run import Run
from lazytensor._capture.signals import Refusal, Unsupported
from lazytensor._capture.state import Region
from lazytensor._language import scope


def _interpreted(run: Run, function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: run.call(function, args, kwargs)


def _without_effects(run: Run, function: Any, caller: str) -> Callable[..., Any]:
    outer, has_effects = scope.current(), Unsupported(f"a function given to `{caller}` has effects")

    def call(*args: Any, **kwargs: Any) -> Any:
        trace, pauses, oldest = scope.current(), run.pauses, run.oldest_changed
        assert trace and outer
        trace.writer, trace.keeps_checks, run.oldest_changed = run, outer.keeps_checks, math.inf
        try:
            with run.inside(Region(trace, next(run.clock), is_users=True, is_body=True)) as region:
                result = run.call(function, args, kwargs)
            # Only a trace of its own tells the function's arrays from older ones.
            may_have_written = trace is outer and not run.oldest_changed
        except Refusal:
            raise has_effects from None
        finally:
            run.touch(oldest)
        if region.before or run.pauses != pauses or may_have_written:
            raise has_effects
        return result

    return call


def _apply_along_axis(run: Run, /, func1d: Any, *args: Any, **kwargs: Any) -> Any:
    return lt.apply_along_axis(_without_effects(run, func1d, "apply_along_axis"), *args, **kwargs)


def _piecewise(run: Run, /, x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    pieces = [_without_effects(run, f, "piecewise") if callable(f) else f for f in funclist]
    return lt.piecewise(x, condlist, pieces, *args, **kw)


def _apply_over_axes(run: Run, func: Any, a: Any, axes: Any) -> Any:
    return lt.apply_over_axes(_interpreted(run, func), a, axes)


def _fromfunction(run: Run, /, function: Any, shape: Any, **kwargs: Any) -> Any:
    return lt.fromfunction(_interpreted(run, function), shape, **kwargs)


# By name, which is the same in NumPy and in lazytensor.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "apply_along_axis": _apply_along_axis,
    "apply_over_axes": _apply_over_axes,
    "fromfunction": _fromfunction,
    "piecewise": _piecewise,
}


def rule_for(function: Any) -> Callable[..., Any] | None:
    name = str(getattr(function, "__name__", ""))
    is_ours = name in FUNCTIONS and any(function is getattr(xp, name) for xp in (np, lt))
    return FUNCTIONS[name] if is_ours else None
