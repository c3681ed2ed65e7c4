"""Traces the user's function for `lt.jit`, a transform, a loop or a solver, all of which are pure.

It is interpreted if it can be. Otherwise Python runs it on tensors, which unrolls its loops.
"""

from __future__ import annotations

import dataclasses
import functools
import numbers
import operator
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from codegen.graph.origin import is_library
from lazytensor._capture import guards
from lazytensor._capture.forms import CONSTANTS, Either, Later
from lazytensor._capture.interpreter import Interpreter, Transparent, active
from lazytensor._capture.pins import Pins
from lazytensor._capture.run import leaves_of, mapped
from lazytensor._capture.signals import (
    Raised,
    Refusal,
    Unsupported,
    cause_of,
    origin_of,
    pass_on_interruption,
)
from lazytensor._capture.source import source_of
from lazytensor._capture.state import Contents, Region, Snapshot, Variable
from lazytensor._language import limits, nests, scope
from lazytensor._language.errors import located, warn
from lazytensor._language.tensor import Tensor

_in_python: ContextVar[bool] = ContextVar("in_python", default=False)

_CARRY = "Make it part of the carry, or return it."


def _code_of(function: Any) -> types.FunctionType | None:
    """The Python function that a call of `function` enters first."""
    while not isinstance(function, types.FunctionType):
        if isinstance(function, Transparent | functools.partial | types.MethodType):
            function = next(
                getattr(function, x)
                for x in ("func", "__func__", "__wrapped__")
                if hasattr(function, x)
            )
        elif isinstance(function, type) or not isinstance(
            function := type(function).__call__, types.FunctionType
        ):
            return None
    return (
        None
        if is_library(function.__code__.co_filename)
        or str(function.__globals__.get("__name__")).partition(".")[0] == "lazytensor"
        else function
    )


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, within a trace."""
    return _call(function, args, kwargs, is_body=False)


def body(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is traced once, but stands for any number of runs."""
    return lambda *args: _call(function, args, {}, is_body=True)


def _call(function: Any, args: Any, kwargs: Any, is_body: bool) -> Any:
    trace, run = scope.current(), active.get()
    first = _code_of(function) if callable(function) else None
    if run and trace and (first or is_body):
        with run.running():
            return _interpreted(run, function, args, kwargs, is_body)
    if first is None or trace is None:
        return function(*args, **kwargs)
    if _in_python.get() or source_of(first) is None:
        return _natively(function, args, kwargs, is_body)
    tensors = [x for x in _leaves((args, kwargs)) if isinstance(x, Tensor)]
    effects, before = trace.effects, [(x, (x._value, x._home, x._writes)) for x in tensors]
    try:
        return _attempt(first, function, args, kwargs, is_body)
    except limits.TooManyOperations:  # Python would only come to the same, and later
        raise
    except Refusal as refusal:
        raise located(ValueError(str(refusal)), origin_of(refusal)) from None
    except Exception as error:
        pass_on_interruption(error)
        trace.effects, obstacle = effects, error
        for tensor, state in before:
            tensor._value, tensor._home, tensor._writes = state
    try:
        return _natively(function, args, kwargs, is_body)
    except (TypeError, ValueError) as error:
        if not _hides(error, obstacle):
            raise
    # Python stopped at something that the interpreter had got past.
    if isinstance(obstacle, Raised):
        raise located(obstacle.kind(str(obstacle)), origin_of(obstacle))
    if not isinstance(obstacle, Unsupported):
        raise obstacle
    cure = "lt.compile leaves such lines to Python, and needs no static= for a shape."
    error_ = TypeError(f"This cannot be traced, because {cause_of(obstacle)}.\n{cure}")
    raise located(error_, origin_of(obstacle))


def _hides(error: Exception, obstacle: Exception) -> bool:
    """Whether Python's error says less than the interpreter's."""
    is_same = origin_of(error) == origin_of(obstacle) and "only at run time" in str(obstacle)
    if "needs a value" in str(error):
        return not is_same
    return is_same and "'<Tensor" in str(error)  # in NumPy's own words


def _leaves(nest: Any) -> list[Any]:
    try:
        return nests.leaves_of(nest)
    except TypeError:  # it holds something that cannot be static
        return leaves_of(nest)


def _attempt(
    first: types.FunctionType, function: Any, args: Any, kwargs: Any, is_body: bool
) -> Any:
    package = str(first.__globals__.get("__name__")).partition(".")[0]
    run = Interpreter(package if package not in ("numpy", "scipy") else "", is_pure=True)
    world = run.world
    for each in world.guards.given:
        if not isinstance(each, (*CONSTANTS, tuple, list, dict, np.ndarray, functools.partial)):
            world.enter(each)
    run.born((function, args, kwargs))
    run.regions.append(whole := Region(scope.current(), next(run.clock), is_users=True))
    try:
        with run.running():
            is_lasting = not isinstance(
                function, types.MethodType
            ) and not dataclasses.is_dataclass(function)
            result = _interpreted(
                run, world.constant(function) if is_lasting else function, args, kwargs, is_body
            )
            stores = world.stores()
        if not all(isinstance(x, CONSTANTS) for store in stores for x in leaves_of(store.value)):
            raise Unsupported("it stores a traced value outside itself")
    except Exception:
        for place, old in whole.before.items():
            place.restore(old)
        raise
    for store in stores:
        store.put(world.objects[store.slot], store.value)
    return result


def _interpreted(run: Interpreter, function: Any, args: Any, kwargs: Any, is_body: bool) -> Any:
    region = Region(scope.current(), next(run.clock), is_users=True, is_body=True)
    run.regions += [region] * is_body
    try:
        result = run.call(function, args, kwargs)
    finally:
        del run.regions[len(run.regions) - is_body :]
    for place, old in region.before.items():
        is_log = isinstance(place, Contents) and old.keys is None and not old.items
        if isinstance(place, Contents) and old.keys is not None and _only_grew(place, old):
            raise Unsupported("it fills a dict")
        if isinstance(place, Variable | Contents) and not is_log:
            raise Refusal(
                f"A loop or branch changes Python's state, but only when it is traced.\n{_CARRY}"
            )
    if any(isinstance(x, Either | Later) for x in leaves_of(result)):
        raise Unsupported("what it returns has another type or shape on each path")
    return mapped(
        lambda x: (
            x._detached()
            if isinstance(x, Tensor) and run.world.is_outside(x) and run.is_pure
            else x
        ),
        result,
    )


def _only_grew(place: Contents, old: Snapshot) -> bool:
    """As a memo does, which may as well be filled by the trace."""
    new = place.value.items
    return len(new) > len(old.items) and all(map(operator.is_, new, old.items))


def _natively(function: Any, args: Any, kwargs: Any, is_body: bool) -> Any:
    recording = guards.recording.get()
    pins, token = Pins([function] * bool(is_body or recording)), _in_python.set(True)
    try:
        result = function(*args, **kwargs)
    finally:
        _in_python.reset(token)
    if pins.has_drawn():
        what = "every run of it" if is_body else "every call"
        warn(
            f"A function draws random numbers while it is traced, so {what} gets the same ones. "
            "Use lt.random, or draw them outside and pass them in.",
            RuntimeWarning,
        )
    for name, old in pins.changed() if is_body else ():
        if isinstance(old, numbers.Number | np.ndarray | Tensor):
            warn(
                f"A loop or branch changes the Python variable `{name}`, which happens when it is "
                f"traced and not when it runs. {_CARRY}",
                RuntimeWarning,
            )
    if recording:
        pins.record(recording)
        recording.entered.add(id(function))
    return result
