"""Guards for functions that run without being interpreted, and so show none of their reads.

All that they name is watched, and all that can be reached from it.
"""

from __future__ import annotations

import dis
import functools
import operator
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from lazytensor._capture import draws, guards, objects, streams
from lazytensor._capture.forms import CONSTANTS
from lazytensor._capture.guards import Step
from lazytensor._capture.signals import UNBOUND
from lazytensor._capture.source import is_installed, nested_codes
from lazytensor._capture.world import cell_value
from lazytensor._language.tensor import Tensor

Reader = tuple[str, Callable[[], Any]]

MAX_ITEMS = 256  # of one container


def _is_users(value: Any) -> bool:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    return (
        module is None
        or module.__name__ == "__main__"
        or not is_installed(vars(module).get("__file__") or "<frozen")
    )


def _item(items: Any, position: int) -> Any:
    return items[position] if position < len(items) else UNBOUND


def _items(space: Any, names: Iterable[Any]) -> Iterator[Reader]:
    return (
        (str(name), functools.partial(space.get, name, UNBOUND)) for name in names if name in space
    )


def _parts(value: Any, names: set[str]) -> Iterator[Reader]:
    """`names` are the attributes that any function so far has used."""
    if isinstance(value, types.FunctionType):
        codes = [value.__code__, *nested_codes(value.__code__)]
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield name, functools.partial(cell_value, cell)
        if not is_installed(value.__code__.co_filename):
            names.update(*(code.co_names for code in codes))
            used = (x for code in codes for x in dis.get_instructions(code) if "GLOBAL" in x.opname)
            yield from _items(value.__globals__, dict.fromkeys(x.argval for x in used))
            yield from (
                ("a default", functools.partial(getattr, value, x))
                for x in ("__defaults__", "__kwdefaults__")
            )
    elif isinstance(value, list | tuple) and len(value) <= MAX_ITEMS:
        yield from (("an item", functools.partial(_item, value, k)) for k in range(len(value)))
    elif isinstance(value, dict):
        yield from _items(value, list(value)[:MAX_ITEMS])
    elif isinstance(value, type | types.ModuleType):
        for each in filter(_is_users, value.__mro__ if isinstance(value, type) else [value]):
            yield from _items(vars(each), sorted(names))
    elif not isinstance(value, (*CONSTANTS, np.ndarray, Tensor)):
        is_open = _is_users(type(value)) or type(value) is types.SimpleNamespace
        parts = (
            "func",
            "args",
            "keywords",
            "__func__",
            "__self__",
            "fget",
            "__wrapped__",
            "pyfunc",
            "__class__",
        )
        own = [x for x in parts if hasattr(type(value), x) or x in getattr(value, "__dict__", ())]
        yield from ((x, functools.partial(getattr, value, x, None)) for x in own)
        yield from _items(getattr(value, "__dict__", {}), sorted(names) if is_open else ())


def _test(value: Any) -> guards.Test:
    if isinstance(value, Tensor):
        root = value if value._root is None else value._root
        writes = root._writes
        return lambda new: new is value and root._writes == writes
    if isinstance(value, set):
        members = frozenset(value)
        return lambda new: new is value and new == members
    if isinstance(value, np.ma.MaskedArray):
        data, mask = _test(np.asarray(value)), _test(np.ma.getmaskarray(value))
        return lambda new: new is value and data(np.asarray(new)) and mask(np.ma.getmaskarray(new))
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return guards.has_contents_of(value)
    return guards.is_same_as(value)


class Pins:
    def __init__(self, roots: Iterable[Any], skipped: Iterable[int] = ()) -> None:
        self._pins: dict[tuple[int, str, int], tuple[Callable[[], Any], guards.Test, Any]] = {}
        found, names, known = {id(x): x for x in roots if id(x) not in skipped}, {"__call__"}, -1
        while known < (known := len(found) + len(names)):
            for owner in list(found.values()):
                for k, (name, read) in enumerate(_parts(owner, names)):
                    key = (
                        id(owner),
                        name,
                        k * isinstance(owner, list | tuple | type | types.FunctionType),
                    )
                    if key not in self._pins:
                        value = found.setdefault(id(value := read()), value)
                        self._pins[key] = read, _test(value), value
        self._generators = (
            [np.random.mtrand._rand, draws.SHARED, *filter(objects.is_generator, found.values())]
            if self._pins or found
            else []
        )
        self._states = self._random_states()

    def _random_states(self) -> bytes:
        """As bytes, since they hold arrays."""
        return pickle.dumps([*map(streams.state_of, self._generators)])

    def has_drawn(self) -> bool:
        return self._random_states() != self._states

    def changed(self) -> list[tuple[str, Any]]:
        return [
            (name, old)
            for (_, name, _), (read, test, old) in self._pins.items()
            if not test(read())
        ]

    def record(self, recording: guards.Guards) -> None:
        """What tracing itself changed, such as a counter, is no reason to trace again."""
        for key, (read, test, _) in self._pins.items():
            if test(read()):
                recording.add(Step(recording.constant(read), operator.call, test, key, key[1]))
