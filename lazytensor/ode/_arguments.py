"""Checks what a caller passed, and puts it into the nests that the compiled solve takes.

Values are checked only where they are on the host. A bad one elsewhere ends in a member's status.
"""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._arguments import one_of
from lazytensor._capture import pure
from lazytensor._language import arrays, nests, promotion
from lazytensor._language.errors import warn
from lazytensor._language.split import Split
from lazytensor.ode import _mass
from lazytensor.ode._events import Event
from lazytensor.ode._problem import Limits, Member, Rhs, Settings
from lazytensor.ode._selection import METHODS, reads_pattern

DEFAULT_MAX_EVENTS = 16
DEPTH = 1e-6  # the default atol, in units of rtol times the state's peak


def _array(value: Any) -> Any:
    """`value` as one leaf of a nest."""
    if isinstance(value, list | tuple | range):
        return lt.asarray(value) if promotion.holds_tensor(value) else np.asarray(value)
    return value


def _on_host(value: Any) -> Any:
    """The numbers in `value`, or None if they are on a device, split, or not computed yet."""
    if value is None or isinstance(value, lt.Tensor | Split) or arrays.place_of(value):
        return None
    return np.asarray(arrays.unwrapped(value))


def _downloaded(value: Any) -> Any:
    is_array = arrays.is_array(value) and not isinstance(value, lt.Tensor | Split)
    return arrays.host_array(value) if is_array else value


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _real(name: str, value: Any, holds: Callable[[Any], Any], demand: str) -> Any:
    value = _array(value)
    if (known := _on_host(value)) is not None:
        if known.dtype.kind not in "fiu":
            raise TypeError(f"{name} must be real, not {value!r}.")
        if not np.all(holds(known)):
            raise ValueError(f"{name} must be {demand}, not {value!r}.")
    # 1, 1.0 and np.float64(1) share a program.
    return value if known is None or known.ndim else float(known)


def step(name: str, value: Any) -> Any:
    value = _real(name, value, lambda x: x > 0, "positive, also for a solve backwards in time")
    if _shape(value):
        raise ValueError(f"{name} must be one number, not an array of shape {_shape(value)}.")
    return value


def _tolerance(name: str, value: Any, state: tuple[int, ...]) -> Any:
    value = _real(name, value, lambda x: x >= 0, "zero or more")
    if not promotion.broadcasts(shape := _shape(value), state):
        raise ValueError(f"{name} has the shape {shape}, which does not fit a state of {state}.")
    return value


def _span(t_span: Any, is_mapped: bool) -> tuple[Any, Any]:
    is_pair = isinstance(t_span, tuple if is_mapped else tuple | list) and len(t_span) == 2
    if is_pair and is_mapped:
        if all(isinstance(end, tuple | list) and len(end) == 2 for end in t_span):
            raise ValueError(
                f"t_span is {t_span}, which could be two spans, or the starts and the ends.\n"
                "Pass spans in a list, and starts and ends as arrays."
            )
        t_span = tuple(map(_array, t_span))
    elif not is_pair or any(isinstance(end, tuple | list) for end in t_span):
        t_span = _downloaded(_array(t_span))
        is_pair = _shape(t_span)[is_mapped:] == (2,)
        t_span = (t_span[..., 0], t_span[..., 1]) if is_pair else ()
    if not is_pair or any(end is None or len(_shape(end)) > is_mapped for end in t_span):
        raise ValueError(
            "t_span must be a pair of times, (start, end).\nSample times go in t_eval. For a span "
            'of each member\'s own, pass an array of shape (members, 2) and name "t_span" in over=.'
        )
    # One member's bad span must not stop the others.
    start = _real("t_span's start", t_span[0], lambda t: is_mapped | np.isfinite(t), "finite")
    return start, _real("t_span's end", t_span[1], lambda t: is_mapped | ~np.isnan(t), "a time")


def _times(name: str, times: Any, is_mapped: bool) -> Any:
    times = _real(name, times, lambda t: ~np.isnan(t), "free of NaN")
    if times is not None and len(_shape(times)) != 1 + is_mapped:
        wanted = "(members, times)" if is_mapped else "(times,)"
        raise ValueError(f"{name} must have the shape {wanted}, not {_shape(times)}.")
    return times


def _check_samples(t_eval: Any, t_span: tuple[Any, Any] | None) -> None:
    """`t_span` is None where members have their own, which shared samples may well exceed."""
    if (times := _on_host(t_eval)) is None:
        return
    earlier, later = times[..., :-1], times[..., 1:]
    if not np.all(np.all(earlier <= later, -1) | np.all(earlier >= later, -1)):
        raise ValueError("t_eval must be in ascending or descending order.")
    ends = [_on_host(end) for end in t_span or ()]
    if times.size and ends and all(end is not None for end in ends):
        first, last = np.array([times.min(), times.max()], float)
        low, high = np.sort(np.array(ends, float))
        if first < low or last > high:
            raise ValueError(
                f"t_eval covers {first} to {last}, beyond t_span, which covers {low} to {high}."
            )


def _precision(y0: Any) -> Any:
    """By name, as `y0` may be another library's array."""
    is_single = str(getattr(y0, "dtype", "")).endswith(("float32", "complex64"))
    return np.float32 if is_single else np.float64


class _Method(NamedTuple):
    function: Callable[..., Any]
    owner: Any

    def __call__(self, *args: Any) -> Any:
        return pure.call(self.function, self.owner, *args)


def opened(fn: Any) -> Any:
    """A method or a callable object, with its attributes as arguments so that a change is seen.

    Integers stay part of the program, as they are often sizes.
    """
    is_plain_object = inspect.isfunction(type(fn).__call__) and not hasattr(fn, "__wrapped__")
    method = fn.__call__ if is_plain_object else fn
    if not inspect.ismethod(method) or isinstance(method.__self__, type | tuple):
        return fn
    attributes = getattr(method.__self__, "__dict__", {})
    sizes = frozenset(name for name, value in attributes.items() if type(value) is int)
    return _Method(method.__func__, nests.Attributes(method.__self__, sizes))


def names(over: str | Sequence[str]) -> tuple[str, ...]:
    listed = (over,) if isinstance(over, str) else tuple(over)
    if not listed or not set(listed) <= set(Member._fields):
        raise ValueError(f"over is {over!r}, but must name some of {Member._fields}.")
    return listed


@lt.jit
def _sorted(times: Any) -> Any:
    return lt.sort(times)


def member(given: Member, over: tuple[str, ...]) -> Member:
    y0, p = _array(given.y0), given.p
    if not (arrays.is_array(y0) or isinstance(y0, int | float | complex)):
        raise TypeError(f"y0 must be an array or a number, not a {type(y0).__name__}.")
    y0 = float(y0) if isinstance(y0, int | float) else y0
    if "p" in over and isinstance(p, list | range) and not any(map(_is_nest_of_arrays, p)):
        p = _array(p)
    t_span = _span(given.t_span, "t_span" in over)
    t_eval = _times("t_eval", given.t_eval, "t_eval" in over)
    _check_samples(t_eval, None if "t_span" in over else t_span)
    if (stops := _times("stops", given.stops, "stops" in over)) is not None:
        stops = _sorted(stops) if isinstance(stops, Split) else np.sort(_downloaded(stops))
    return Member(t_span, y0, p, t_eval, stops)


def _is_nest_of_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_nest_of_arrays, value))
    return not isinstance(value, int | float | complex | np.generic)


def member_axes(given: Member, over: tuple[str, ...]) -> list[int | None]:
    """For each leaf, 0 if it has a member axis. A single number has none, and is shared."""
    axes: list[int | None] = []
    counts: dict[str, int] = {}
    for name, value in zip(given._fields, given, strict=True):
        leaves: list[Any] = []
        paths = nests.leaf_paths(nests.flatten(value, leaves), name)
        for path, shape in zip(paths, map(_shape, leaves), strict=True):
            axes.append(0 if name in over and shape else None)
            counts |= {path: shape[0]} if axes[-1] == 0 else {}
    if len(set(counts.values())) != 1:
        found = ", ".join(f"{path} has {count}" for path, count in counts.items())
        raise ValueError(
            f"An ensemble needs one number of members, but {found or 'no argument has any'}.\n"
            f"over={over} names the arguments whose first axis counts members; others are shared."
        )
    return axes


def settings(
    rhs: Rhs,
    given: Member,
    over: tuple[str, ...],
    *,
    method: str,
    limits: Limits,
    events: Event | Sequence[Event] | None,
    max_events: int | None,
    mass: Any,
) -> Settings:
    if not callable(rhs):
        raise TypeError(f"rhs must be a function rhs(t, y, p), not a {type(rhs).__name__}.")
    one_of(METHODS, method, "method")
    state = _shape(y0 := given.y0)["y0" in over :]
    if 0 in state:
        raise ValueError(f"The state has the shape {state}, and so nothing to solve for.")
    if limits.rtol is None:
        raise TypeError("rtol must be a number, not None.\nFor fixed steps, give dt.")
    atol = _tolerance("atol", 0 if limits.atol is None else limits.atol, state)
    limits = Limits(
        _tolerance("rtol", limits.rtol, state),
        atol,
        step("first_step", limits.first_step),
        step("max_step", limits.max_step),
        step("dt", limits.dt),
        _count(limits.max_steps),
        # The default and a plain number share a program.
        DEPTH * (limits.atol is None) if isinstance(atol, float) else None,
    )
    if limits.dt is None:
        _warn_if_unreachable(limits.rtol, y0)
    elif limits.first_step is not None or limits.max_step is not None:
        raise ValueError("dt fixes every step, so first_step and max_step cannot be given too.")
    listed = _events(events)
    rows = _rows(max_events, listed)
    is_read = "p" not in over and reads_pattern(method, int(np.prod(state)))
    patterns = _patterns(given.p) if is_read else {}
    return Settings(opened(rhs), method, limits, listed, rows, _mass.checked(mass, state), patterns)


def _patterns(p: Any) -> dict[int, Any]:
    """The indices of its sparse matrices, on which the Jacobian's pattern depends."""
    leaves: list[Any] = []
    paths = nests.leaf_paths(nests.flatten(p, leaves))
    return {
        k: leaf.copy()
        for k, (path, leaf) in enumerate(zip(paths, leaves, strict=True))
        if path.endswith((".indices", ".indptr")) and isinstance(leaf, np.ndarray)
    }


def _warn_if_unreachable(rtol: Any, y0: Any) -> None:
    limits, known = np.finfo(_precision(y0)), _on_host(rtol)
    if known is not None and np.any((known > 0) & (known < limits.eps)):
        message = f"rtol={rtol} is beyond {limits.dtype}, so {limits.eps:.1e} is used."
        warn(message, RuntimeWarning)


def _count(max_steps: Any) -> Any:
    if isinstance(max_steps, lt.Tensor):
        return max_steps
    count = np.asarray(max_steps)
    if count.shape or count.dtype.kind not in "fiu" or not count >= 1:
        raise ValueError(f"max_steps must be a number, 1 or more, not {max_steps!r}.")
    return int(min(max_steps, np.iinfo(np.int32).max))


def _events(events: Any) -> tuple[Event, ...]:
    listed = () if events is None else events if isinstance(events, list | tuple) else (events,)
    for event in listed:
        if not isinstance(event, Event):
            raise TypeError(
                f"events must be Events, not a {type(event).__name__}.\n"
                "Wrap a function as lt.ode.Event(fn, direction=0, terminal=True)."
            )
    return tuple(dataclasses.replace(event, fn=opened(event.fn)) for event in listed)


def _rows(max_events: int | None, events: tuple[Event, ...]) -> int:
    if max_events is None:
        return 1 if all(event.terminal for event in events) else DEFAULT_MAX_EVENTS
    if operator.index(max_events) < 1:
        raise ValueError(f"max_events must be 1 or more, not {max_events}.")
    return operator.index(max_events)
