"""The form of a value that differs from path to path: what is known of it, and what takes a node.

Branches and loops join the forms on all paths, pack each path's values into nodes of that form,
and unpack their results.
"""

from __future__ import annotations

import dataclasses
import enum
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX, DType, Node, Type
from lazytensor._capture.signals import DEAD, NeedsValue, Unsupported
from lazytensor._capture.source import is_installed
from lazytensor._capture.state import Region, Snapshot, State
from lazytensor._language import arrays, promotion, scope
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged

LIMIT = 2**62  # Python's integers stay below it at run time, so that no sum of two wraps
MAX_OPTIONS = 4
CONSTANTS = (
    *(bool, int, float, complex, str, bytes, range, type, type(None), type(...)),
    *(enum.Enum, np.dtype, np.generic, np.ufunc, types.ModuleType),
)


class Deferred:
    """Stands for a value that Python's own code, such as a tuple's `==`, must not look at."""

    def _refuse(self, *_: object) -> NoReturn:
        raise NeedsValue("Python needs a value that is known only at run time")

    __eq__ = __hash__ = __copy__ = _refuse


@dataclass(frozen=True, eq=False)
class Either(Deferred):
    """One of several values of different forms. An operation on it becomes a branch."""

    tag: Tensor
    options: tuple[Any, ...]

    __bool__ = Deferred._refuse


@dataclass(eq=False)
class Later(Deferred):
    """Text, or another result of a pure function, that Python makes once the values are there."""

    function: Callable[..., Any]
    args: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and is_same(self.value, other.value)


@dataclass(frozen=True)
class Number:
    dtype: DType
    is_weak: bool


@dataclass(frozen=True)
class Array:
    type: Type


@dataclass(frozen=True)
class Group:
    kind: type
    keys: tuple[Any, ...] | None
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class OneOf:
    options: tuple[Form, ...]


Form = Same | Number | Array | Group | OneOf


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return isinstance(a, int | float | complex | str | range | np.generic) and repr(a) == repr(b)


def is_constant(value: Any) -> bool:
    """A function is one unless it was made with values of its own."""
    if not callable(value) or getattr(value, "__closure__", True):
        return isinstance(value, CONSTANTS)
    defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
    return is_installed(value.__code__.co_filename) or all(map(is_constant, defaults))


def _members(value: Any) -> Snapshot | None:
    if isinstance(value, Snapshot):
        return value
    if isinstance(value, tuple) or type(value) is list:
        return Snapshot(None, tuple(value))
    if isinstance(value, Ragged):  # as paths would not agree on a mask
        compact = value._compact()
        return Snapshot(("_values", "_extents"), (compact._values, compact._extents))
    is_record = dataclasses.is_dataclass(value) or type(value) is types.SimpleNamespace
    if type(value) is dict or (is_record and hasattr(value, "__dict__")):
        held = value if type(value) is dict else vars(value)
        return Snapshot(tuple(held), tuple(held.values()))
    return None


def _loosened(value: Any, state: State, region: Region | None = None) -> Form:
    """The form that others like `value` have too."""
    if isinstance(value, Tensor):
        return Number(value.dtype, value._weak) if value._scalar else Array(value._value.type)
    if type(value) in arrays.WEAK_DTYPES and not (type(value) is int and abs(value) >= LIMIT):
        return Number(arrays.WEAK_DTYPES[type(value)], is_weak=True)
    if isinstance(value, np.generic) and value.dtype in arrays.DTYPES:
        return Number(value.dtype, is_weak=False)
    is_masked = isinstance(value, Ragged) and value._compact() is not value
    if not (isinstance(value, type) or state.is_outside(value) or is_masked) and (
        members := _members(value)
    ):
        parts = (form_of(item, state, region) for item in members.items)
        return Group(type(value), members.keys, tuple(parts))
    return Same(value)


def loosened(form: Form, state: State) -> Form:
    return _loosened(form.value, state) if isinstance(form, Same) else form


def form_of(value: Any, state: State, region: Region | None = None) -> Form:
    """What was made in `region` cannot leave it as it is."""
    if isinstance(value, Either):
        return OneOf(tuple(form_of(each, state, region) for each in value.options))
    if is_constant(value) or not (isinstance(value, tuple) or state.is_fresh(value, region)):
        return Same(value)
    if isinstance(form := _loosened(value, state, region), Same):
        raise Unsupported(
            f"a {type(value).__name__} is made in a branch or a loop, and outlives it"
        )
    return form


def _is_narrowed(given: DType, taken: DType) -> bool:
    return taken.kind in "fc" and not np.can_cast(given, taken)


def _wider(a: Number, b: Number, is_exact: bool) -> Number | None:
    """A Python number takes the other's type, unless it could then wrap much sooner."""
    weak, other = sorted((a, b), key=lambda x: (not x.is_weak, "bifc".find(x.dtype.kind)))
    if not weak.is_weak or BOOL in (a.dtype, b.dtype):
        return other if a.dtype == b.dtype else None
    if other.dtype.kind in "iu":
        return other if weak.dtype == other.dtype else None
    if is_exact and _is_narrowed(weak.dtype, other.dtype):
        return None
    return other if weak.dtype.kind != "c" or other.dtype.kind == "c" else None


def _is_exact(form: Form) -> bool:
    """Whether it keeps a Python number apart from a float32, as all later joins then must."""
    pairs = itertools.combinations((x for x in options_of(form) if isinstance(x, Number)), 2)
    return any(_wider(a, b, False) for a, b in pairs)


def _merged(a: Form, b: Form, state: State, is_exact: bool) -> Form | None:
    if a == b:
        return a
    a, b = loosened(a, state), loosened(b, state)
    if isinstance(a, Number) and isinstance(b, Number):
        may_round = _wider(a, b, False) != _wider(a, b, True)
        return _wider(a, b, is_exact or (may_round and state.failures(scope.Rounded) > 0))
    if isinstance(a, Group) and isinstance(b, Group):
        is_alike = (a.kind, a.keys, len(a.parts)) == (b.kind, b.keys, len(b.parts))
        parts = (join(x, y, state) for x, y in zip(a.parts, b.parts, strict=True))
        return Group(a.kind, a.keys, tuple(parts)) if is_alike else None
    return a if a == b else None


def options_of(form: Form) -> Sequence[Form]:
    return form.options if isinstance(form, OneOf) else [form] * (form != Same(DEAD))


def join(a: Form, b: Form, state: State) -> Form:
    options, is_exact = list(options_of(a)), _is_exact(a) or _is_exact(b)
    for new in options_of(b):
        for k, old in enumerate(options):
            if merged := _merged(old, new, state, is_exact):
                options[k] = merged
                break
        else:
            options.append(new)
    if len(options) > MAX_OPTIONS:
        raise Unsupported("a variable keeps changing its shape or its type")
    return OneOf(tuple(options)) if len(options) > 1 else next(iter(options), a)


def types_of(form: Form) -> list[Type]:
    if isinstance(form, Number | Array):
        return [form.type if isinstance(form, Array) else Type((), form.dtype)]
    if isinstance(form, Same):
        return []
    parts = form.parts if isinstance(form, Group) else (Number(INDEX, True), *form.options)
    return [each for part in parts for each in types_of(part)]


def option_for(form: OneOf, value: Any, state: State) -> int:
    own, is_exact = form_of(value, state), _is_exact(form)
    return next(
        k for k, each in enumerate(form.options) if _merged(each, own, state, is_exact) == each
    )


@dataclass
class Packed:
    """A node for each of a form's types, or None if it is unused. Arrays are listed by position."""

    nodes: list[Node | None] = field(default_factory=list)
    arrays: dict[int, Tensor] = field(default_factory=dict)
    narrowed: list[tuple[Node, Node]] = field(default_factory=list)  # numbers, before and after

    def add(self, form: Form, value: Any, state: State) -> None:
        if value is DEAD or isinstance(form, Same):
            self.nodes += [None] * len(types_of(form))
        elif isinstance(value, Either):
            self._add_either(form, value, state)
        elif isinstance(form, OneOf):
            chosen = option_for(form, value, state)
            self.nodes.append(prim.constant(chosen, INDEX))
            for k, option in enumerate(form.options):
                self.add(option, value if k == chosen else DEAD, state)
        elif isinstance(form, Group):
            if not isinstance(value, tuple | Ragged):
                freeze(value, state)
            for part, item in zip(form.parts, (_members(value) or value).items, strict=True):
                self.add(part, item, state)
        elif isinstance(form, Number):
            self.nodes.append(node := promotion.convert(promotion.as_operand(value), form.dtype))
            if _is_narrowed((given := promotion.as_node(value)).dtype, form.dtype):
                self.narrowed.append((given, node))
        else:
            self.arrays[len(self.nodes)] = value
            self.nodes.append(value._node)

    def _add_either(self, form: Form, value: Either, state: State) -> None:
        start = len(self.nodes)
        self.add(form, DEAD, state)
        for number, option in enumerate(value.options):
            (own := Packed()).add(form, option, state)
            if any(start + k in self.arrays for k in own.arrays):
                raise Unsupported("a variable holds arrays of several shapes")
            self.narrowed += own.narrowed
            self.arrays |= {start + k: array for k, array in own.arrays.items()}
            for k, new in enumerate(own.nodes, start):
                if new and (old := self.nodes[k]):
                    new = prim.elementwise("where", (value.tag == number)._node, new, old)
                self.nodes[k] = new or self.nodes[k]


def freeze(container: Any, state: State) -> None:
    """Its identity is lost where paths meet, which `is` or a later change could show."""
    held = container if isinstance(container, list | dict | tuple) else vars(container)
    state.frozen[id(held)] = held


def unpack(
    form: Form, nodes: Iterator[tuple[int, Node]], made: dict[int, Tensor], state: State
) -> Any:
    """`made` receives the new arrays, by position."""
    if isinstance(form, Same):
        return form.value
    if isinstance(form, Number):
        return Tensor(next(nodes)[1], weak=form.is_weak)
    if isinstance(form, Array):
        position, node = next(nodes)
        return made.setdefault(position, Tensor(node, is_array=True))
    if isinstance(form, OneOf):
        tag = Tensor(next(nodes)[1], weak=True)
        return Either(tag, tuple(unpack(each, nodes, made, state) for each in form.options))
    items = tuple(unpack(part, nodes, made, state) for part in form.parts)
    if issubclass(form.kind, tuple):
        if form.kind is Snapshot:
            return Snapshot(form.keys, items)
        freeze(merged := tuple.__new__(form.kind, items), state)
        return merged
    value: Any = list(items) if form.keys is None else dict(zip(form.keys, items, strict=True))
    if form.kind not in (list, dict):
        fields, value = value, form.kind.__new__(form.kind)
        vars(value).update(fields)
    if form.kind is not Ragged:
        freeze(value, state)
    state.born(value)
    return value
