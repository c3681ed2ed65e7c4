"""Takes apart and rebuilds nests of tuples, lists, dicts, named tuples and dataclasses.

A structure is a plain hashable tuple, so that it can key a cache on every call.
"""

import dataclasses
import enum
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from lazytensor import _sparse
from lazytensor._language import arrays

Structure = tuple[Any, ...] | None  # None for a leaf, else (kind, labels, children)

_COMMON_LEAVES = frozenset({np.ndarray, float, int, complex, np.float32, np.float64})
_STATIC = str, bytes, type(None), type(...), type, enum.Enum, np.dtype, slice, types.ModuleType


class Static:
    """A value that is part of the program. Two are equal only if they would trace alike."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, _key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


class Attributes(NamedTuple):
    """Asks `flatten` to take an object apart by its attributes, as for a method's `self`."""

    owner: Any
    static: frozenset[str] = frozenset()


def _key(value: Any) -> Any:
    # Python equates 1, 1.0 and True, and 0.0 with -0.0.
    if isinstance(value, float | complex | np.generic | slice):
        return type(value), repr(value)
    if isinstance(value, tuple | list):
        return type(value), tuple(map(_key, value))
    if isinstance(value, dict):
        return type(value), _key(list(value.items()))
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(_key, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), _key([getattr(value, f.name) for f in dataclasses.fields(value)])
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"A static value must be hashable; a {type(value).__name__} is not."
        ) from None
    return type(value), value


def flatten(nest: Any, leaves: list[Any], static_booleans: bool = True) -> Structure:
    """Appends the leaves of `nest` to `leaves`, and gives the rest."""
    kind = type(nest)
    if kind in _COMMON_LEAVES:
        leaves.append(nest)
        return None
    labels: Any = None
    children: Iterable[Any]
    if kind is Attributes:
        kind, (labels, children) = type(nest.owner), _attributes(nest)
    elif kind is tuple or kind is list or (isinstance(nest, tuple) and hasattr(kind, "_make")):
        children = nest
    elif kind in (dict, OrderedDict, defaultdict):
        labels, children = tuple(nest), nest.values()
    elif kind is Static:
        return Static, nest, ()
    elif isinstance(nest, _STATIC) or (kind is bool and static_booleans):
        return Static, Static(nest), ()
    elif dataclasses.is_dataclass(nest):
        labels, children = _fields(nest)
    elif kind is types.MethodType and not isinstance(nest.__self__, type):
        children = Static(nest.__func__), Attributes(nest.__self__)
    elif callable(nest):
        return Static, Static(nest), ()
    elif _sparse.is_foreign(nest):
        return flatten(_sparse.SparseMatrix._of(nest), leaves)
    else:
        leaves.append(nest)
        return None
    return kind, labels, tuple([flatten(child, leaves, static_booleans) for child in children])


def _fields(instance: Any) -> tuple[tuple[str, ...], list[Any]]:
    fields = dataclasses.fields(instance)
    values = {field.name: getattr(instance, field.name) for field in fields}
    values |= getattr(instance, "__dict__", {})  # what __post_init__ added
    for field in fields:
        if field.metadata.get("static"):
            values[field.name] = Static(values[field.name])
    return tuple(values), list(values.values())


def _attributes(request: Attributes) -> tuple[tuple[str, ...], list[Any]]:
    owner = request.owner
    if dataclasses.is_dataclass(owner):
        values = dict(zip(*_fields(owner), strict=True))
    else:
        slots = [name for kind in type(owner).__mro__ for name in vars(kind).get("__slots__", ())]
        names = [name for name in slots if not name.startswith("__") and hasattr(owner, name)]
        values = {name: getattr(owner, name) for name in names} | getattr(owner, "__dict__", {})
    for name, value in values.items():
        values[name] = Static(value) if name in request.static else _attribute(value)
    return tuple(values), list(values.values())


def _holds_data(value: Any) -> bool:
    return arrays.is_array(value) or _sparse.is_sparse(value)


def _attribute(value: Any) -> Any:
    """Objects that hold arrays are opened in turn; any other object is static."""
    if type(value) in (tuple, list):
        return type(value)(map(_attribute, value))
    if type(value) is dict:
        return {key: _attribute(item) for key, item in value.items()}
    is_nest = isinstance(value, tuple | dict | Static) or dataclasses.is_dataclass(value)
    if is_nest or _holds_data(value) or isinstance(value, int | float | complex):
        return value
    held = {} if isinstance(value, _STATIC) else getattr(value, "__dict__", {})
    if any(map(_holds_data, held.values())):
        return Attributes(value)
    settings = [item for item in held.items() if isinstance(item[1], int | float | complex | str)]
    static = Static(value)
    static.key = static.key, _key(settings)
    return static


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, labels, parts = structure
    if kind is Static:
        return labels.value
    children = [next(leaves) if part is None else unflatten(part, leaves) for part in parts]
    if kind is tuple or kind is list:
        return kind(children)
    if kind is types.MethodType:
        return kind(*children)
    if labels is None:
        return kind._make(children)
    if issubclass(kind, dict):
        return (dict if kind is defaultdict else kind)(zip(labels, children, strict=True))
    # Constructors may validate or convert, which is not for tensors.
    instance = object.__new__(kind)
    for name, child in zip(labels, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance._restored() if "_restored" in vars(kind) else instance


def leaves_of(nest: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(nest, leaves)
    return leaves


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    leaves: list[Any] = []
    return unflatten(flatten(nest, leaves), map(function, leaves))


def walk(structure: Structure, path: str = "") -> Iterator[tuple[str, Static | None]]:
    """The path of each leaf (with None) and of each static value, in order."""
    if structure is None:
        yield path, None
        return
    kind, labels, parts = structure
    if kind is Static:
        yield path, labels
    for k, part in enumerate(parts):
        names = labels or getattr(kind, "_fields", None)
        if issubclass(kind, dict):
            yield from walk(part, f"{path}[{labels[k]!r}]")
        else:
            yield from walk(part, f"{path}.{names[k]}" if names else f"{path}[{k}]")


def routes(structure: Structure) -> Iterator[tuple[Callable[[Any], Any], ...]]:
    """For each leaf, the steps that lead to it through a nest as it is by then."""
    if structure is None:
        yield ()
        return
    kind, labels, parts = structure
    for k, part in enumerate(parts):
        getter: Any = attrgetter if labels and not issubclass(kind, dict) else itemgetter
        step = getter(labels[k] if labels else k)
        yield from ((step, *rest) for rest in routes(part))


def classes(structure: Structure) -> set[type]:
    """The class of every container in the nest."""
    return set() if structure is None else {structure[0]}.union(*map(classes, structure[2]))


def leaf_paths(structure: Structure, path: str = "") -> list[str]:
    return [name for name, static in walk(structure, path) if static is None]


def aligned(leaves: Sequence[Any], actual: Structure, wanted: Structure) -> list[Any] | None:
    """`leaves` in `wanted`'s order, or None if more than the order of dicts' keys differs."""
    if _unordered(actual) != _unordered(wanted):
        return None
    by_path = dict(zip(leaf_paths(actual), leaves, strict=True))
    return [by_path[path] for path in leaf_paths(wanted)]


def _unordered(structure: Structure) -> Any:
    if structure is None or structure[0] is Static:
        return structure
    kind, labels, parts = structure
    children = [_unordered(part) for part in parts]
    return kind, dict(zip(labels, children, strict=True)) if labels else children


def describe(structure: Structure) -> str:
    if structure is None:
        return "*"
    kind, labels, parts = structure
    if kind is Static:
        return repr(labels.value)
    texts = [describe(part) for part in parts]
    if labels:
        texts = [f"{label}={text}" for label, text in zip(labels, texts, strict=True)]
    return f"{kind.__name__}({', '.join(texts)})"
