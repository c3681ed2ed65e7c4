"""A list that grows in a loop or a branch: an array for each part of its items, and their count.

A list is taken for an ordinary one until it is seen to grow. Tracing then begins again, and knows
where that list is made and what its items are like.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import INDEX, Type
from lazytensor._capture import forms
from lazytensor._capture.forms import Array, Form, Group, Later, Number, Packed
from lazytensor._capture.run import GROWTH, Run, mapped
from lazytensor._capture.signals import Restart, Unsupported
from lazytensor._capture.state import failure, require, root_of
from lazytensor._language import arrays, scope, views
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged

FIRST_ROOM = 1 << 15, 1 << 24  # at first: the most items, and the most bytes
_ALIASED = "a list of arrays"  # a lesson: that something can tell its items from copies of them


class Growing(NamedTuple):
    """What an earlier trace has found out."""

    source: Hashable  # a list display, or the path to a list from outside
    form: Form


class Log(forms.Deferred):
    def __init__(self, columns: Sequence[Any], count: Tensor, form: Form) -> None:
        self._columns, self._count, self._form = columns, count, form
        self.has_aliases = False  # an array may be in it twice, or in another list too

    @classmethod
    def empty(cls, run: Run, form: Form) -> Log:
        types = forms.types_of(form)
        room = max(min(FIRST_ROOM[0], FIRST_ROOM[1] // (1 + sum(x.nbytes for x in types))), 2)
        room *= GROWTH ** sum(type(x) is tuple and x[0] is scope.Outgrown for x in run.fixed)
        columns = [Tensor(prim.empty(Type((room, *x.shape), x.dtype))) for x in types]
        return cls(columns, Tensor(prim.constant(0, INDEX), is_array=True), form)

    @property
    def length(self) -> Tensor:
        return Tensor(self._count._node, weak=True)

    @property
    def has_arrays(self) -> bool:
        return _has_arrays(self._form)

    @property
    def is_numbers(self) -> bool:
        return isinstance(self._form, Number)

    def like_items(self, number: Tensor) -> Tensor:
        return Tensor(number._node, weak=isinstance(self._form, Number) and self._form.is_weak)

    def _used(self) -> list[Any]:
        return [x if isinstance(x, Ragged) else x[: self.length] for x in self._columns]

    def append(self, run: Run, value: Any) -> None:
        is_alike = _common(run, self._form, _loosened(run, forms.Same(value))) == self._form
        if not is_alike or any(isinstance(x, Ragged) for x in self._columns):
            raise Unsupported("a list that grows in a loop gets items of different kinds")
        (packed := Packed()).add(self._form, value, run)
        for array in packed.arrays.values():
            memory = run.memory(root_of(array))
            if any(x in each.before for each in run.regions for x in (memory, *memory.links)):
                raise Unsupported("a list keeps an array that a loop or a branch writes to")
            is_older = run.regions and not run.is_fresh(memory.root, run.regions[-1])
            self.has_aliases |= bool(is_older) or memory.is_kept
            for each in memory, *memory.links:
                each.is_kept = True
        count, room = self.length, len(self._columns[0])
        require(count < room, failure("A list needs more room than it has.", scope.Outgrown))
        for column, node in zip(self._columns, packed.nodes, strict=True):
            assert node
            column._write(prim.with_row(column._node, count._node, node))
        self._count._write((count + 1)._node)

    def item(self, run: Run, key: Any) -> Any:
        parts = [x[key].copy() if isinstance(key, slice) else x[key] for x in self._used()]
        if isinstance(key, slice):
            (part := Log(parts, lt.asarray(parts[0].shape[0]), self._form)).has_aliases = True
            return part
        if not isinstance(key, int | np.integer | Tensor) or np.ndim(key):
            raise Unsupported("a list is indexed by something other than an integer")
        made: dict[int, Tensor] = {}
        value = forms.unpack(self._form, enumerate(x._node for x in parts), made, run)
        for array in made.values():
            run.memory(array).is_kept = run.has_taken_arrays = True
            array._layout = views.UNKNOWN
        return value

    def array(self) -> Any:
        """As NumPy would convert it."""
        if not isinstance(self._form, Number | Array):
            raise Unsupported("a list of tuples that grows in a loop is converted to an array")
        if self._form != Number(np.dtype(float), True):  # NumPy takes an empty one for floats
            require(self.length > 0, failure("An empty list has no dtype or shape of its own."))
        return self._used()[0].copy()

    def later(self) -> Later:
        columns = [x.copy() for x in self._used()]
        return Later(lambda *arrays: _items(self._form, iter(arrays)), columns)


def as_arrays(value: Any) -> Any:
    """With each growing list in it as NumPy would convert it."""
    return mapped(lambda x: x.array() if isinstance(x, Log) else x, value)


def _items(form: Form, columns: Iterator[Any]) -> list[Any]:
    if isinstance(form, Group):
        return list(zip(*[_items(part, columns) for part in form.parts], strict=True))
    place, rows = arrays.place_of(column := next(columns)), arrays.moved(column, None)
    if isinstance(form, Number):
        return list(rows.tolist() if form.is_weak else rows)
    return [arrays.moved(rows[k, ...].copy(), place) for k in range(len(rows))]


def _is_plain(form: Form) -> bool:
    if isinstance(form, Group):
        return form.kind is tuple and bool(form.parts) and all(map(_is_plain, form.parts))
    return isinstance(form, Number | Array)


def _has_arrays(form: Form) -> bool:
    return any(map(_has_arrays, form.parts)) if isinstance(form, Group) else isinstance(form, Array)


def _common(run: Run, *items: Form) -> Form | None:
    """Unlike a variable, a list has all its values at once, so none may change its dtype."""
    form = functools.reduce(functools.partial(forms.join, state=run), items)
    return form if all(forms.types_of(x) == forms.types_of(form) for x in items) else None


def _found(run: Run, source: Hashable) -> Form | None:
    return next((x.form for x in run.fixed if isinstance(x, Growing) and x.source == source), None)


def _growing(run: Run, source: Hashable) -> Form | None:
    form = _found(run, source)
    return None if form and _has_arrays(form) and _ALIASED in run.fixed else form


def check_leaving(run: Run, values: Sequence[Any]) -> None:
    """Python must not get an array together with a copy that stands for it."""
    lists = [x for x in values if isinstance(x, Log) and x.has_arrays]
    given = (x.tensor for x in run.world.inputs.values())
    roots = (root_of(x) for x in (*values, *given) if isinstance(x, Tensor))
    kept = {memory for memory in map(run.memory, roots) if memory.is_kept}
    if any(kept or x.has_aliases for x in lists) or (run.has_taken_arrays and len(kept) > 1):
        raise Restart([_ALIASED])


def new_list(run: Run, source: Hashable, items: list[Any]) -> Any:
    if (form := _growing(run, source)) is None:
        run.lists[id(items)] = items, source
        return items
    log = Log.empty(run, form)
    for item in items:
        log.append(run, item)
    return log


def for_appending(run: Run, items: Any) -> Any:
    """What `append` is called on."""
    if type(items) is list and (path := run.world.path_of_appended(items)) is not None:
        run.lists[id(items)] = items, path
        if (form := _growing(run, path)) is not None:
            log = Log.empty(run, form)
            for each in *log._columns, log._count:
                each._home = run.world.top
            run.world.append_to(items, log)
            return log
    return items


def _loosened(run: Run, form: Form) -> Form:
    if isinstance(form := forms.loosened(form, run), Group):
        return Group(form.kind, form.keys, tuple(_loosened(run, part) for part in form.parts))
    return form


def restart_for(run: Run, container: Any, lengths: Form) -> None:
    """Unless the list, which has this form in its several `lengths`, cannot be a `Log`."""
    _, source = run.lists.get(id(container), (None, None))
    if source is None or run.is_pure or _found(run, source):
        return
    groups = (_loosened(run, each) for each in forms.options_of(lengths))
    items = (part for each in groups if isinstance(each, Group) for part in each.parts)
    if (form := _common(run, *items)) and _is_plain(form):
        raise Restart([Growing(source, form)])
