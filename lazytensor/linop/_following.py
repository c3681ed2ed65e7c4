"""Keeps what an operator or a term has worked out from an array in step with that array."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lazytensor._arguments import held
from lazytensor._language import arrays, scope
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_foreign

_ARRAYS_OF = {
    "coo": ("data", "row", "col"),
    "dia": ("data", "offsets"),
    "bsr": ("data", "indices", "indptr"),
    "csr": ("data", "indices", "indptr"),
}


def _contents(source: Any) -> list[Any]:
    """Things that differ once the source has changed. Arrays among them may be its own memory."""
    if isinstance(source, Derived):
        return source._now()
    if isinstance(source, Tensor):
        return [source._node]
    if not arrays.is_array(source) and not is_foreign(source):  # a list or a number is read once
        return []
    if not is_foreign(source):
        array = arrays.host_array(source._local if isinstance(source, Split) else source)
        bits = array.ravel("K").view(f"u{min(array.itemsize, 8)}")  # in which NaN equals itself
        return [array.shape, array.dtype, bits]
    if source.format == "dok":
        return [source.shape, list(source.items())]
    matrix = source.tocsr() if source.format == "lil" else source
    parts = (getattr(matrix, name) for name in _ARRAYS_OF[matrix.format])
    return [source.shape, *(each for part in parts for each in _contents(part))]


def _is_same(old: Any, new: Any) -> bool:
    return np.array_equal(old, new) if isinstance(old, np.ndarray) else bool(old == new)


class Derived:
    """`function(*sources)`, which is computed again whenever one of them has changed."""

    def __init__(self, function: Callable[..., Any], *sources: Any) -> None:
        self._function = function
        self._sources = sources
        value = function(*sources)
        self._last = self._noted(), value

    def _now(self) -> list[Any]:
        return [each for source in self._sources for each in _contents(source)]

    def _noted(self) -> list[Any]:
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self._now()]

    def current(self) -> Any:
        seen, value = self._last
        if all(map(_is_same, seen, self._now())):
            return value
        if any(isinstance(source, Split) for source in self._sources):  # other ranks may not know
            raise ValueError(
                "A distributed array has changed since an operator was worked out from it.\n"
                "Make the operator again."
            )
        latest = self._noted(), self._function(*self._sources)
        if not scope.current():  # or it may be a tensor that ends with the trace
            self._last = latest
        return latest[1]


def now(value: Any) -> Any:
    return value.current() if isinstance(value, Derived) else value


def followed(value: Any, name: str) -> Any:
    """`held`, but where that has to convert the array, its copy follows it."""
    if isinstance(value, Derived | Tensor):
        return value
    array = held(value, name)
    is_copy = arrays.is_array(value) and array is not value and not isinstance(value, np.generic)
    if is_copy and not arrays.overlap(array, held(value, name)):
        return Derived(partial(held, name=name), value)
    return array


def rechecked(check: Callable[..., Any], *values: Any) -> Any:
    """`check(*values)`, which gives the first of them. A change on the host repeats it."""
    if not any(isinstance(x, Split) or arrays.place_of(x) for x in values):
        return Derived(check, *values) if any(map(arrays.is_array, values)) else check(*values)
    checked = check(*values)
    return followed(values[0], "The array") if arrays.is_array(values[0]) else checked


class Following:
    """A nest whose fields may be `Derived`. Reading one, as calls do, brings it up to date."""

    __slots__ = ("_derived",)
    _derived: dict[str, Derived]

    def _hold(self, **fields: Any) -> None:
        derived = {name: x for name, x in fields.items() if isinstance(x, Derived)}
        object.__setattr__(self, "_derived", getattr(self, "_derived", {}) | derived)
        vars(self).update({name: x for name, x in fields.items() if name not in derived})

    def _held(self, name: str) -> Any:
        """A field as it was given, to pass on to another nest."""
        return getattr(self, "_derived", {}).get(name) or getattr(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | getattr(self, "_derived", {})

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self._hold(**fields)

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name != "_derived" and name in getattr(self, "_derived", ()):
                return self._derived[name].current()
            return object.__getattribute__(self, name)
