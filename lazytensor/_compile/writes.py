"""Stores a program's results in the arrays and objects that it was given.

Others may have written to them meanwhile, so only what it changed is stored.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazytensor._capture.forms import is_same
from lazytensor._capture.world import Store
from lazytensor._language import arrays

_NUMBERS = int, float, complex, np.number, np.bool_


def has_other_writers(array: Any) -> bool:
    """Whether it may: threads, or processes that map the same memory."""
    if not isinstance(array, np.ndarray):
        return False
    return not arrays.base_of(array).flags.owndata or threading.active_count() > 1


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


def _is_equal(new: Any, old: Any, in_type: bool) -> bool:
    if isinstance(old, tuple) and type(new) is type(old) and len(new) == len(old):
        return all(_is_equal(a, b, in_type) for a, b in zip(new, old, strict=True))
    if new is old or not (isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS)):
        return new is old
    return (new == old or (new != new and old != old)) and (not in_type or is_same(new, old))


def assign(store: Store, slots: Sequence[Any], new: Any) -> None:
    """A path that does not assign gives the old value, though perhaps in a wider type."""
    holder = slots[store.slot]
    if store.old and store.get and _is_equal(new, old := store.old(slots), in_type=False):
        is_overtaken = not _is_equal(store.get(holder), old, in_type=True)
        if is_overtaken or _is_equal(new, old, in_type=True):
            return
    store.put(holder, new)
