"""Stores a program's results in the arrays that it was given.

Where others may have written to other elements meanwhile, only those that it changed are stored.
"""

import threading
from typing import Any

import numpy as np

from lazytensor._language import arrays


def has_other_writers(array: Any) -> bool:
    """Whether it may: threads, or processes that map the same memory."""
    if not isinstance(array, np.ndarray):
        return False
    while isinstance(array.base, np.ndarray):
        array = array.base
    return not array.flags.owndata or threading.active_count() > 1


def _differ(new: Any, old: Any) -> Any:
    """In their bits, as NaN is unequal to itself and zeros are equal whatever their signs."""
    if old.dtype.kind == "c":
        return _differ(new.real, old.real) | _differ(new.imag, old.imag)
    return new.view(f"u{old.itemsize}") != old.view(f"u{old.itemsize}")


def store(target: Any, source: Any, before: Any) -> None:
    """`before` is the copy that the program read, if there may be other writers."""
    if before is not None:
        new = np.asarray(arrays.moved(source, None), before.dtype)
        np.copyto(target, new, where=_differ(new, before))
    elif hasattr(target, "__setitem__"):  # the simulator's arrays cannot be indexed
        target[...] = arrays.moved(source, arrays.place_of(target))
    else:
        arrays.overwrite(target, source)
