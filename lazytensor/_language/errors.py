"""Puts the user's line into errors.

Library code raises plain exceptions, whose first line says what is wrong and whose rest says what
to do. `public` adds where, also to what NumPy raised on our behalf.
"""

import functools
import itertools
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from codegen.graph.origin import Origin, is_library, user_line, with_origin

P = ParamSpec("P")
R = TypeVar("R")
E = TypeVar("E", bound=Exception)

_HAS_ORIGIN = re.compile(r".*\n  \S.*:\d+( {4}|\n|$)")

# By a public function's name: for which arguments a rule takes its place, and that rule.
OVERRIDES: dict[str, tuple[Callable[..., bool], Callable[..., Any]]] = {}


def located(error: E, origin: Origin) -> E:
    if _HAS_ORIGIN.match(str(error)):  # from an inner call, or a check that failed at run time
        return error
    message = with_origin(str(error), origin)
    kind = type(error)
    if kind.__str__ is BaseException.__str__:
        error.args = (message,)
    elif kind.__module__.startswith("numpy"):
        # These format their own fields. A subclass keeps `except` clauses working.
        members = {"__str__": lambda _: message, "__module__": kind.__module__, "__slots__": ()}
        error.__class__ = type(kind.__name__, (kind,), members)
    return error


def locate_if_ours(error: Exception) -> None:
    """Adds the caller's line, unless the error came out of the user's own code."""
    frames = traceback.walk_tb(error.__traceback__)
    if all(is_library(frame.f_code.co_filename) for frame, _ in frames):
        located(error, user_line())


def warn(message: str, category: type[Warning]) -> None:
    """At the user's line, however deep in the library it is called."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_library(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def public(function: Callable[P, R]) -> Callable[P, R]:
    name = function.__qualname__

    @functools.wraps(function)
    def locating(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            applies, rule = OVERRIDES.get(name) or (None, None)
            is_overridden = rule and applies and applies(args, kwargs)
            result = (
                rule(function, *args, **kwargs)
                if rule and is_overridden
                else function(*args, **kwargs)
            )
        except Exception as error:
            locate_if_ours(error)
            raise
        if note_copy := getattr(type(result), "_note_copy", None):
            note_copy(result, args)
        return result

    return locating


def is_outermost_call() -> bool:
    """Whether the user's code made the public call that is under way, and not another one."""
    frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = itertools.takewhile(lambda code: is_library(code.co_filename), frames)
    return sum(code.co_name == "locating" for code in ours) == 1
