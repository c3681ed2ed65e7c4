"""`x.shape = ...`, which changes an array for all who hold it, but none of its views."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazytensor._capture.run import Run, leaves_of, mapped
from lazytensor._capture.signals import Unsupported
from lazytensor._capture.state import root_of
from lazytensor._language import views
from lazytensor._language.tensor import Tensor

# These always make a new array. Others, such as `squeeze`, may return the one that they are given.
_NEW_VIEWS = "__getitem__", "reshape", "ravel", "transpose", "getattr"


def _has_twin(run: Run, x: Tensor) -> bool:
    """Whether NumPy may have one array where we have `x` and another."""
    for view, function, args, kwargs in run.views.values():
        name = getattr(function, "__name__", None) or function.args[0]  # type: ignore[attr-defined]
        for given in leaves_of((args, kwargs)) if name not in _NEW_VIEWS else ():
            if (view is x or given is x) and getattr(given, "shape", None) == view.shape:
                return True
    return False


def set_shape(run: Run, x: Tensor, shape: Any) -> None:
    if run.world.is_outside(x) or (run.regions and run.born(x) < run.regions[0].born):
        raise Unsupported("`.shape` is assigned to of an array from outside the function")
    if run.regions and not run.is_fresh(x, run.regions[-1]):
        raise Unsupported("`.shape` is assigned to of an array from before a branch or a loop")
    if run.memory(root_of(x)).links or _has_twin(run, x):
        raise Unsupported("`.shape` is assigned to of an array that may have another name")
    run.touch(0)
    former = x.reshape(x.shape)
    x.shape = shape
    if x.shape != former.shape:
        x._layout = x._layout and views.UNKNOWN
    # Views that are returned are made again from their parents, in the shapes that those had.
    for key, (view, function, args, kwargs) in run.views.items():
        args, kwargs = mapped(lambda each: former if each is x else each, (args, kwargs))
        run.views[key] = view, function, args, kwargs
    if x._root is None:
        run.views[id(former)] = former, np.reshape, (x, former.shape), {}
    elif recipe := run.views.get(id(x)):
        run.views[id(former)] = former, *recipe[1:]
        run.views[id(x)] = x, np.reshape, (former, x.shape), {}
