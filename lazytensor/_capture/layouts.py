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

MINIATURE = 6  # longer axes are cut down to just above this, and integer arguments to below it
MOST_COPIED = 2**20  # elements, where only the real sizes will do


def _long_axes(array: Any) -> list[int]:
    return [k for k, n in enumerate(array.shape) if n > 1]


def _has_layout(value: Any) -> bool:
    return isinstance(value, Tensor) and len(_long_axes(value)) > 1


def _ranks(array: Tensor) -> list[int]:
    if array._layout:
        return list(array._layout.ranks)
    return [(array.ndim - k) * (n > 1) for k, n in enumerate(array.shape)]


def _order(array: Tensor) -> list[int]:
    """Its axes that have a stride, from the outermost."""
    ranks = _ranks(array)
    return sorted((k for k, rank in enumerate(ranks) if rank), key=lambda k: -ranks[k])


def is_by_rows(array: Tensor) -> bool:
    """Also if that is not known."""
    return (order := _order(array)) == sorted(order)


def _stand_in(value: Any, lengths: Mapping[int, int] | None) -> Any:
    """A miniature with those `lengths`, or a whole one of zeros, which take no memory yet."""
    if type(value) is int and lengths is not None:
        return max(min(value, MINIATURE - 1), 1 - MINIATURE)
    if not isinstance(value, Tensor) or value._scalar:
        return model_of(value)
    shape, ranks = [(lengths or {}).get(n, n) for n in value.shape], _ranks(value)
    steps, extent = {0: 0}, 2 if value._layout and value._layout.has_gaps else 1
    for rank in sorted(set(ranks) - {0}):  # the axes of a sliding window share one
        steps[rank] = extent
        extent *= 1 + sum(n - 1 for n, own in zip(shape, ranks, strict=True) if own == rank)
    dtype = value.dtype if lengths is not None or value.dtype == bool else np.dtype(np.uint8)
    held = np.zeros(extent, dtype)
    array = np.ndarray(shape, dtype, held, 0, [steps[rank] * dtype.itemsize for rank in ranks])
    if lengths is not None or array.ndim == 1:  # a fit divides by a vector's norm
        held[:] = 1
    if array.ndim > 1 and dtype.kind in "fc":  # so that it can be factorised
        array += np.eye(*array.shape[-2:], dtype=dtype)
    return array


def _repeated(
    function: Callable[..., Any], call: Any, new: dict[int, Tensor], is_whole: bool
) -> bool:
    """Whether the call has shown the layouts of its `new` results."""
    sizes = {n for x in leaves_of(call) if isinstance(x, Tensor) for n in x.shape}
    longer = sorted(n for n in sizes if n > MINIATURE)  # and so they stay, as a convolution needs
    lengths = None if is_whole else {n: MINIATURE + k for k, n in enumerate(longer, 1)}
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        args, kwargs = mapped(lambda x: _stand_in(x, lengths), call)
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
    is_costly: bool = False,
) -> Any:
    """Gives the arrays in `result` their layouts. A costly call is never made at its real sizes."""
    if run.is_pure or not any(map(_has_layout, made := leaves_of(result))):
        return result
    given = leaves_of(call := (tuple(args), dict(kwargs)))
    new = {k: x for k, x in enumerate(made) if _has_layout(x) and all(x is not y for y in given)}
    if not new:
        return result
    operands = [x for x in given if isinstance(x, Tensor) and not x._scalar]
    viewed = [x._chain for x in new.values() if any(x._root is root_of(y) for y in operands)]
    is_reshaped = any(x and x.view.needs_contiguity for x in viewed)
    is_known = all(x._layout is not views.UNKNOWN for x in operands)
    if any(type(x) is str and x == "F" for x in given):
        is_known = True
    elif is_elementwise or is_reshaped:
        if is_known and all(_order(x) == _long_axes(x) for x in operands):
            return result
        # Between unlike operands, NumPy's choice depends on which is a temporary.
        is_known &= len({tuple(_order(x)) for x in operands if x.shape == made[0].shape}) < 2
    elif not operands and all(isinstance(x, CONSTANTS) for x in given):
        return result
    for x in new.values():
        x._layout = views.UNKNOWN
    is_known &= not run.uses_cupy
    if not (is_known and all(isinstance(x, (Tensor, np.ndarray, *CONSTANTS)) for x in given)):
        return result
    is_cheap = (viewed and not is_reshaped) or sum(x.size for x in new.values()) <= MOST_COPIED
    if (
        (viewed or not _repeated(function, call, new, is_whole=False))
        and is_cheap
        and not is_costly
    ):
        _repeated(function, call, new, is_whole=True)
    return result
