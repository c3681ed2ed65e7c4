"""How NumPy would lay each array out in memory, for those that reach Python.

A program chooses its own layouts. But in Python they decide whether a reshape is a view, and
whether BLAS writes in place. NumPy's rules are many, so it is asked: calls are repeated on
miniatures.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazytensor._capture.forms import CONSTANTS
from lazytensor._capture.run import Run, leaves_of, mapped, model_of
from lazytensor._capture.state import root_of
from lazytensor._language import views
from lazytensor._language.tensor import Tensor

MINIATURE = 6  # elements along an axis; integer arguments are cut down to fit
MOST_COPIED = 2**20  # elements, where only the real sizes will do


def _long_axes(array: Any) -> list[int]:
    return [k for k, n in enumerate(array.shape) if n > 1]


def _has_layout(value: Any) -> bool:
    return isinstance(value, Tensor) and len(_long_axes(value)) > 1


def _axes(array: Tensor) -> tuple[int, ...]:
    return (array._layout and array._layout.axes) or tuple(range(array.ndim))


def _stand_in(value: Any, is_whole: bool) -> Any:
    """A whole one is of zeros, which take no memory until they are read."""
    if type(value) is int and not is_whole:
        return max(min(value, MINIATURE - 1), 1 - MINIATURE)
    if not isinstance(value, Tensor) or value._scalar:
        return model_of(value)
    shape, axes = [n if is_whole else min(n, MINIATURE) for n in value.shape], _axes(value)
    repeated = [k for k in range(value.ndim) if k not in axes]
    step = 2 if value._layout and value._layout.has_gaps else 1
    held = [*(1 for _ in repeated), *(shape[k] for k in axes), step]
    if is_whole:
        array = np.zeros(held, bool if value.dtype == bool else np.uint8)[..., 0]
    else:
        array = np.ones(held, value.dtype)[..., 0]
        if array.ndim > 1 and value.dtype.kind in "fc":  # so that it can be factorised
            array += np.eye(*array.shape[-2:], dtype=value.dtype)
    array = array.transpose(np.argsort([*repeated, *axes]).tolist())
    return np.broadcast_to(array, shape) if repeated else array


def _repeated(
    function: Callable[..., Any], call: Any, new: dict[int, Tensor], is_whole: bool
) -> bool:
    """Whether the call has shown the layouts of its `new` results."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        args, kwargs = mapped(lambda x: _stand_in(x, is_whole), call)
        with np.errstate(all="ignore"):
            models = leaves_of(function(*args, **kwargs))
        if all(_long_axes(models[k]) == _long_axes(x) for k, x in new.items()):
            for k, x in new.items():
                x._layout = views.layout_of(models[k])
            return True
    return False


def follow(
    run: Run,
    result: Any,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = {},
    is_elementwise: bool = False,
) -> Any:
    """Gives the arrays in `result` their layouts."""
    if run.is_pure or not any(map(_has_layout, made := leaves_of(result))):
        return result
    given = leaves_of(call := (tuple(args), dict(kwargs)))
    new = {k: x for k, x in enumerate(made) if _has_layout(x) and all(x is not y for y in given)}
    operands = [x for x in given if isinstance(x, Tensor) and not x._scalar]
    viewed = [x._chain for x in new.values() if any(x._root is root_of(y) for y in operands)]
    is_reshaped = any(x and x.view.needs_contiguity for x in viewed)
    is_known = all(x._layout is not views.UNKNOWN for x in operands)
    if any(type(x) is str and x == "F" for x in given):
        is_known = True
    elif is_elementwise or is_reshaped:
        if is_known and all(_axes(x) == tuple(range(x.ndim)) for x in operands):
            return result
        # Between unlike operands, NumPy's choice depends on which is a temporary.
        is_known &= len({_axes(x) for x in operands if x.shape == made[0].shape}) < 2
    elif not operands and all(isinstance(x, CONSTANTS) for x in given):
        return result
    for x in new.values():
        x._layout = views.UNKNOWN
    if not (
        new and is_known and all(isinstance(x, (Tensor, np.ndarray, *CONSTANTS)) for x in given)
    ):
        return result
    is_cheap = (viewed and not is_reshaped) or sum(x.size for x in new.values()) <= MOST_COPIED
    if (viewed or not _repeated(function, call, new, is_whole=False)) and is_cheap:
        _repeated(function, call, new, is_whole=True)
    return result
