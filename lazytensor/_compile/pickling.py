"""Lets a decorated function be pickled, though the decorator's result has taken its name.

It is named as an attribute of that result. Then `pickle` can refer to it, and `cloudpickle`,
which joblib and Dask use, can still copy one from a script or a notebook.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any


def _named(module: str, qualified: str) -> Any:
    def step(owner: Any, name: str) -> Any:
        return getattr(owner, name, None)

    return functools.reduce(step, qualified.split("."), sys.modules.get(module))


def named_through(owner: Any, attribute: str, fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, or if `owner` has taken its name, a copy that is to be `owner`'s `attribute`."""
    if not isinstance(fn, types.FunctionType):
        return fn
    if _named(fn.__module__, fn.__qualname__) is not owner:
        return fn
    copy = types.FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
    functools.update_wrapper(copy, fn)
    del copy.__wrapped__  # type: ignore[attr-defined]
    vars(copy).update(vars(fn))
    copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, f"{fn.__qualname__}.{attribute}"
    return copy


def owner_of(fn: Callable[..., Any], attribute: str) -> Any:
    """What `named_through` was given, if that is here and `fn` is its own, not a copy."""
    qualified, _, last = getattr(fn, "__qualname__", "").rpartition(".")
    owner = _named(fn.__module__, qualified) if last == attribute else None
    return owner if getattr(owner, attribute, None) is fn else None
