"""Takes a call of a jitted function apart: into the arrays that its program reads, and the
shapes, dtypes and static values that select the program.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from codegen.graph.node import Node, Type
from lazytensor._language import arrays, nests, views
from lazytensor._language.scope import Scope
from lazytensor._language.split import Distribution, distribution_of
from lazytensor._language.tensor import Tensor

Selection = int | str | Sequence[int | str]
# A leaf's part of a key: (shape, dtype, transposed) for an array, with its distribution if it has
# one; a dtype for one of NumPy's scalars, and the type of a Python number. `transposed` is
# "strided" or "permuted" for an array that is read from a copy, and whose reshapes NumPy may copy.
Kind = Any
Key = tuple[Any, ...]  # the structure of (args, kwargs), then each leaf's kind

_UNNESTED = frozenset({np.ndarray, float, int})


class HoldsTensors(Exception):
    """The call is part of a larger graph."""


class Signature:
    def __init__(self, fn: Callable[..., Any], static: Selection, donate: Selection) -> None:
        self.name = getattr(fn, "__name__", type(fn).__name__)
        self._parameters = _parameters(fn)
        self._positional = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        attributes = [str(name) for name in _listed(static) if str(name).startswith("self.")]
        self.static_attributes = frozenset(name.removeprefix("self.") for name in attributes)
        self._static = self._select([x for x in _listed(static) if x not in attributes], "static")
        self._donate = self._select(_listed(donate), "donate")
        if self._static & self._donate:
            raise ValueError("An argument cannot be both static and donated.")
        # The `self` of a bound method is passed like any other argument.
        self.function = fn
        self._owner: nests.Attributes | None = None
        if inspect.ismethod(fn) and not isinstance(fn.__self__, type):
            self.function = fn.__func__
            self._owner = nests.Attributes(fn.__self__, self.static_attributes)

    def _select(self, chosen: Sequence[int | str], option: str) -> frozenset[int | str]:
        """Each chosen parameter under its position and its name, as a call may use either."""
        names, kinds = [p.name for p in self._parameters], {p.kind for p in self._parameters}
        selected: set[int | str] = set()
        for each in chosen:
            if type(each) is int and -len(self._positional) <= each < len(self._positional):
                each = self._positional[each]
            if each in self._positional:
                selected.add(self._positional.index(str(each)))
            by_position = type(each) is int
            rest = (
                inspect.Parameter.VAR_POSITIONAL if by_position else inspect.Parameter.VAR_KEYWORD
            )
            if rest not in kinds and each not in names:
                raise ValueError(f"{option}= names {each!r}, which is no parameter of {self.name}.")
            selected.add(each)
        return frozenset(selected)

    def flatten(self, args: Any, kwargs: Any, leaves: list[Any]) -> nests.Structure:
        """The structure of (args, kwargs), with a bound method's `self` in front."""
        if static := self._static:
            args = [nests.Static(_plain(x)) if k in static else x for k, x in enumerate(args)]
            kwargs = {k: nests.Static(x) if k in static else x for k, x in kwargs.items()}
        if self._owner:
            args = [self._owner, *args]
        elif not kwargs and _UNNESTED.issuperset(map(type, args)):  # the usual call, made fast
            leaves += args
            return tuple, None, ((tuple, None, (None,) * len(args)), (dict, (), ()))
        return nests.flatten((tuple(args), kwargs), leaves)

    def bind(self, args: Any, kwargs: Any) -> tuple[Key, list[Any], bool]:
        """The call's key, its leaves as dense arrays, and whether they are all on the host."""
        values: list[Any] = []
        key: list[Any] = [self.flatten(args, kwargs, values)]
        on_host = True
        for k, value in enumerate(values):
            kind: Kind = type(value)
            if kind is np.ndarray and value.flags.carray and value.dtype in arrays.DTYPES:
                kind = value.shape, value.dtype, False
            elif kind is float or (kind is int and -(2**63) <= value < 2**63):
                values[k] = np.asarray(value)
            else:
                try:
                    values[k], kind = converted(value)
                except (TypeError, OverflowError) as error:
                    path = self.paths(key[0])[k]
                    raise type(error)(f"In the argument `{path}` of {self.name}: {error}") from None
                on_host &= type(values[k]) is np.ndarray
            key.append(kind)
        return tuple(key), values, on_host

    def donated(self, structure: nests.Structure) -> frozenset[int]:
        """The positions of the leaves that may be overwritten."""
        owners = (owner for owner, _ in self._leaves(structure))
        return frozenset(k for k, owner in enumerate(owners) if owner in self._donate)

    def paths(self, structure: nests.Structure) -> list[str]:
        return [path for _, path in self._leaves(structure)]

    def describe(self, key: Key) -> dict[str, Kind | nests.Static]:
        """What selects the program, by the path of each leaf and static value."""
        kinds = iter(key[1:])
        return {path: static or next(kinds) for _, path, static in self._walk(key[0])}

    def _leaves(self, structure: Any) -> Iterator[tuple[int | str, str]]:
        """For each leaf: its argument's position or keyword, and its path."""
        return ((owner, path) for owner, path, static in self._walk(structure) if not static)

    def _walk(self, structure: Any) -> Iterator[tuple[int | str, str, nests.Static | None]]:
        (_, _, positional), (_, keywords, named) = structure[2]
        names = dict(enumerate(self._positional)) | {-1: "self"}
        for k, part in enumerate(positional, -bool(self._owner)):
            yield from ((k, *each) for each in nests.walk(part, names.get(k, f"args[{k}]")))
        for name, part in zip(keywords, named, strict=True):
            yield from ((name, *each) for each in nests.walk(part, name))


def stand_in(trace: Scope, kind: Kind) -> tuple[Node, Tensor]:
    """A placeholder for one leaf, and the tensor that the function sees."""
    if isinstance(kind, tuple):
        shape, dtype, transposed, *_ = kind
        node = trace.argument(Type(shape, dtype))
        tensor = Tensor(arrays.oriented(node, transposed is True), is_array=True)
        if transposed == "strided":
            tensor._first = views.STRIDED
        elif transposed == "permuted":
            views.permuted.add(node)
        return node, tensor
    node = trace.argument(Type((), np.dtype(kind)))
    return node, Tensor(node, weak=isinstance(kind, type))


def distribution_in(kind: Kind) -> Distribution | None:
    return kind[3] if isinstance(kind, tuple) and len(kind) > 3 else None


def converted(value: Any) -> tuple[Any, Kind]:
    if isinstance(value, Tensor):
        raise HoldsTensors
    if isinstance(value, np.generic):
        scalar = np.asarray(value, arrays.check_dtype(value.dtype))
        return scalar, scalar.dtype
    for kind, dtype in arrays.WEAK_DTYPES.items():
        if isinstance(value, kind):
            return np.asarray(value, dtype), kind
    if not arrays.is_array(value):
        raise TypeError(
            f"A {type(value).__name__} is not an array, a number or a nest of them.\n"
            "If it is a setting, name it in lt.jit(..., static=...)."
        )
    array, transposed = arrays.dense(value)
    layout: bool | str = transposed
    if arrays.is_strided(value) and not transposed:
        layout = "permuted" if views.is_permuted(value) else "strided"
    return array, (array.shape, array.dtype, layout, *filter(None, [distribution_of(array)]))


def _listed(selection: Selection) -> list[int | str]:
    return [selection] if isinstance(selection, int | str) else list(selection)


def _plain(value: Any) -> Any:
    return value.owner if type(value) is nests.Attributes else value


def _parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fn).parameters.values())
    except ValueError:  # many built-in functions have no signature
        return list(inspect.signature(lambda *args, **kwargs: None).parameters.values())
