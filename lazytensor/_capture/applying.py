"""NumPy's functions that call a function. It is interpreted, as if the user's code had called it.

Where NumPy calls it once for each line, or only if a mask selects something, one trace stands for
any number of calls. So it must have no effect.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import lazytensor as lt
from lazytensor._capture import layouts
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


def _apply_along_axis(run: Run, /, func1d: Any, axis: Any, arr: Any, *args: Any, **kw: Any) -> Any:
    function = _without_effects(run, func1d, "apply_along_axis")
    result = lt.apply_along_axis(function, axis, arr, *args, **kw)
    # NumPy holds the function's axes last, whatever the layout of `arr`.
    ndim = lt.asarray(arr).ndim
    first, count = normalize_axis_index(run.static(axis), ndim), result.ndim - ndim + 1
    own, last = range(first, first + count), range(-count, 0)

    def filled(like: Any) -> Any:
        return np.moveaxis(np.moveaxis(like, own, last).copy(), last, own)

    return layouts.follow(run, result, filled, [lt.zeros(result.shape, bool)])


def _piecewise(run: Run, /, x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    pieces = [_without_effects(run, f, "piecewise") if callable(f) else f for f in funclist]
    return layouts.follow(run, lt.piecewise(x, condlist, pieces, *args, **kw), np.zeros_like, [x])


def _apply_over_axes(run: Run, func: Any, a: Any, axes: Any) -> Any:
    result = lt.apply_over_axes(_interpreted(run, func), a, axes)
    return layouts.follow(run, result, functools.partial(np.apply_over_axes, np.sum), [a, axes])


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
