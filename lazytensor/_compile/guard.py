"""Notices when something that a traced function captured has changed since its trace."""

import functools
import math
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from codegen.graph.origin import is_library
from lazytensor._language import arrays
from lazytensor._language.tensor import Tensor

SMALL_ARRAY_BYTES = 1 << 16  # comparing more would be felt on every call

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_UNBOUND = object()


class Guard:
    """The globals and closure variables that some functions name, and those that they call.

    Of the user's classes, it watches the methods and attributes that any of those functions name.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._bindings: list[tuple[Callable[[], Any], Any, str]] = []  # reader, value, name
        self._contents: list[tuple[Any, Any]] = []
        self.generators: list[Any] = []  # of random numbers
        self._names: set[str] = {"__call__"}
        self._members: list[tuple[type, str]] = []  # that no function has named so far
        pending = list(roots)
        direct, seen = {id(root) for root in pending}, {}
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                pending.extend(self._watch(value, id(value) in direct))
            if not pending:
                pending.extend(self._watch_named_members())

    def _watch_named_members(self) -> Iterator[Any]:
        members, self._members = self._members, []
        for owner, name in members:
            if name in self._names:
                read = functools.partial(vars(owner).get, name, _UNBOUND)
                self._bindings.append((read, read(), f"{owner.__name__}.{name}"))
                yield read()
            else:
                self._members.append((owner, name))

    def _watch(self, value: Any, is_root: bool) -> Iterator[Any]:
        """Records what can change about `value`, and yields what it leads to."""
        if isinstance(value, Tensor) or _is_small_array(value):
            self._contents.append((value, _contents(value)))
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self.generators.append(value)
        elif isinstance(value, types.FunctionType):
            file = value.__code__.co_filename
            is_users = is_root or not (file.startswith(_INSTALLED) or is_library(file))
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            readers = [(name, functools.partial(_read_cell, cell)) for name, cell in cells]
            if is_users:
                names = dict.fromkeys(_names(value.__code__))
                self._names.update(names)
                spaces = [value.__globals__]
                spaces += [vars(m) for m in map(spaces[0].get, names) if _is_users_module(m)]
                readers += [
                    (name, functools.partial(space.get, name, _UNBOUND))
                    for space in spaces
                    for name in names
                    if name in space
                ]
                yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            for name, read in readers:
                self._bindings.append((read, read(), name))
                yield read()
        elif isinstance(value, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, type):
            yield from value.__bases__
            module = value.__module__
            if module == "__main__" or _is_users_module(sys.modules.get(module)):
                self._members += [(value, name) for name in vars(value)]
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield value.__wrapped__
        else:
            yield type(value)

    def holds(self) -> bool:
        for read, value, _ in self._bindings:
            if (now := read()) is not value and not _same_number(now, value):
                return False
        return not self._contents or all(_contents(x) == before for x, before in self._contents)

    def changes(self) -> Iterator[tuple[str, Any]]:
        """The name and the old value of each variable that has been rebound or written to."""
        written = {id(x) for x, before in self._contents if _contents(x) != before}
        for read, value, name in self._bindings:
            if id(value) in written or not (read() is value or _same_number(read(), value)):
                yield name, value


def _is_small_array(value: Any) -> bool:
    if isinstance(value, np.generic) or not arrays.is_array(value) or arrays.place_of(value):
        return False
    return bool(getattr(value, "nbytes", math.inf) <= SMALL_ARRAY_BYTES)


def _contents(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value if value._root is None else value._root)._writes
    if not isinstance(value, np.ndarray):
        try:
            value = np.asarray(value)
        except (TypeError, RuntimeError):  # no trace can have read it either
            return None
    return value.shape, value.dtype, value.tobytes()


def _same_number(a: Any, b: Any) -> bool:
    return type(a) is type(b) and type(a) in (int, float, str) and repr(a) == repr(b)


def _read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_users_module(value: Any) -> bool:
    file = vars(value).get("__file__") if isinstance(value, types.ModuleType) else None
    return isinstance(file, str) and not file.startswith(_INSTALLED) and not is_library(file)
