"""All that exists before a call. Reading it makes an argument or a guard; stores wait for the end.

A compiled function takes arrays and numbers as arguments, and other objects by their class. For a
pure one they are constants, but for large arrays.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import Any, NamedTuple, cast

import numpy as np

from codegen.graph import ops
from codegen.graph.node import Node, Type, toposort
from lazytensor import _sparse
from lazytensor._capture import guards
from lazytensor._capture.forms import CONSTANTS, LIMIT, is_constant
from lazytensor._capture.guards import Getter, Guards, Step, Test
from lazytensor._capture.signals import UNBOUND, Unsupported
from lazytensor._capture.source import is_installed
from lazytensor._capture.state import State, Unread, Variable, root_of
from lazytensor._compile.signature import converted, stand_in
from lazytensor._language import arrays, nests, scope, views
from lazytensor._language.sources import Data, data_node
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor

SMALL_ARRAY_BYTES = 1 << 16  # comparing more would be felt on every call
SMALL_INTEGER = 2**31
_SPARSE_ARRAYS = "data", "row", "col", "offsets", "indices", "indptr"
LEAST_SIZE = 8  # below which an integer is as likely to equal a size by chance
LONG_LIST = 32  # numbers, beyond which they are constants of the program


class Store(NamedTuple):
    slot: int
    put: Callable[[Any, Any], None]  # takes the slot's object and the value
    value: Any
    get: Getter | None = None  # reads what `put` writes
    old: Getter | None = None  # takes the slots, and gives what the call found there, if it looked


class Input(NamedTuple):
    slot: int
    node: Node
    tensor: Tensor
    first: Node  # the tensor's value as it arrives
    given: Any


def is_data(value: Any) -> bool:
    """An array whose operations are NumPy's."""
    is_array = type(value) in (np.ndarray, np.memmap) or (
        isinstance(value, Split)
        or (arrays.place_of(value) and isinstance(getattr(value, "dtype", 0), np.dtype))
    )
    return bool(is_array) and value.dtype.newbyteorder("=") in arrays.DTYPES


def _is_dense(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return bool(array.flags.forc and array.flags.aligned and array.dtype.isnative)
    return not arrays.is_strided(array)


def _is_nest(value: Any) -> bool:
    """An operator, a term or a sparse matrix, which library code reads for itself."""
    is_ours = type(value).__module__.startswith("lazytensor.") and dataclasses.is_dataclass(value)
    return is_ours or _sparse.is_foreign(value)


def _is_fixed_record(value: Any) -> bool:
    """Such as `sys.float_info`."""
    return hasattr(value, "n_fields") and isinstance(value, tuple) and all(map(is_constant, value))


def _flat(nest: Any) -> tuple[nests.Structure, list[Any]]:
    leaves: list[Any] = []
    return nests.flatten(nest, leaves) if _is_nest(nest) else None, leaves


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)


def _label(key: Any, container: Any) -> Hashable:
    return key if isinstance(key, str) or not isinstance(container, dict) else ("at", key)


def _always(value: Any) -> Getter:
    return lambda _: value


def _setter(key: Any) -> Callable[[Any, Any], None]:
    return lambda container, value: operator.setitem(container, key, value)


class World:
    def __init__(self, state: State, is_pure: bool, fixed: Set[Hashable] = frozenset()) -> None:
        self._state, self.is_pure, self._fixed = state, is_pure, fixed
        self.top, self._is_repeated = (
            scope.current(),
            not is_pure or guards.recording.get() is not None,
        )
        self.guards = guards.recording.get() or Guards()
        self.inputs: dict[Node, Input] = {}
        self.bounds: dict[Node, tuple[int, int]] = {}  # of the integers among them
        self.constants: set[Node] = set()  # values that NumPy's own arrays would have
        self.slots: dict[int, int] = {}  # by the identity of what the interpreter holds
        self.objects: dict[int, Any] = {}  # by slot
        self.converted: set[int] = set()  # the identities of arrays that each read makes anew
        self.originals: list[int] = []  # the slots of the arrays that those are made from
        self._sizes: set[int] = set()  # an integer that equals one is most likely that size
        self._held: dict[int, Any] = {}  # what the interpreter holds, by an object's identity
        self._variables: dict[tuple[int, Hashable], tuple[Variable, Unread, Store]] = {}
        self._shadows: dict[int, Sequence[Any]] = {}  # of a container, and as it first was
        self._appended: dict[int, list[Any]] = {}
        self._rebuilt: dict[int, tuple[Any, int]] = {}  # tuples and the like, with their slots
        self._compared: dict[int, int] = {}  # the first slot of each of which `is` has been asked

    def is_outside(self, value: Any) -> bool:
        return id(value) in self.slots

    def are_one(self, a: Any, b: Any) -> bool:
        """Whether two reads, each of which has rebuilt what it found, found the same object."""
        if id(a) not in self._rebuilt or id(b) not in self._rebuilt:
            return False
        slots = [self._rebuilt[id(x)][1] for x in (a, b)]
        for slot in slots:
            first = self._compared.setdefault(id(self.objects[slot]), slot)
            if first != slot:
                self._step(slot, ("is", first), lambda each: each, guards.anything, first)
            elif slot not in self.guards.distinct:
                self.guards.distinct.append(slot)
        return self.objects[slots[0]] is self.objects[slots[1]]

    def borrows(self, tensor: Tensor) -> bool:
        """Whether it depends on an array that may change before the next call."""
        sources = map(ops.source_of, toposort([tensor._node]))
        return any(isinstance(each, Data) and not each.is_snapshot for each in sources)

    def check_places(self, on_device: bool) -> None:
        """One program leaves all its results in one place, where Python's could be in two."""
        given = (x.given for x in self.inputs.values() if not x.tensor._scalar)
        if len({bool(arrays.place_of(x)) for x in given} | ({True} if on_device else set())) > 1:
            raise Unsupported("it has arrays both on the host and on a GPU")

    def check_namespaces(self) -> None:
        """A dict that holds an object's attributes, or globals, would miss what is stored there."""
        dicts = {id(x) for k in self.guards.distinct if type(x := self.objects[k]) is dict}
        holders = {store.slot for _, _, store in self._variables.values()}
        for slot in sorted(holders) if dicts and self.stores() else ():
            if hasattr(self.objects[slot], "__dict__"):
                slot = self.part(slot, "__dict__", vars)
            if id(self.objects[slot]) in dicts:
                raise Unsupported("it reaches the same variables by name and through a dict")
            self.guards.distinct += [slot] * (slot not in self.guards.distinct)

    def enter(self, value: Any, slot: int | None = None) -> int:
        """For an object that comes by no recorded read."""
        if id(value) not in self.slots:
            slot = self.guards.constant(value) if slot is None else slot
            self.objects[self.slots.setdefault(id(value), slot)] = value
            self._state.born(value, 0)
        return self.slots[id(value)]

    def constant(self, value: Any) -> Any:
        """Reads an object that will be the same one in every call."""
        slot = self.guards.constant(value)
        self.objects[slot] = value
        return self.read(slot, ("itself",), lambda each: each)

    def handed_in(self, array: Any) -> Any:
        """A library's, which Python may make anew in each call, so that no write may stay in it."""
        if not self.is_pure and id(array) not in self._held:
            (array := array.view()).flags.writeable = False
        return self.constant(array)

    def _step(self, parent: int, label: Hashable, get: Getter, test: Test, twin: int = 0) -> int:
        above = self.guards.steps[parent]
        name = label if isinstance(label, str) and not label.startswith("__") else above.name
        return self.guards.add(Step(parent, get, test, (above.path, label), name, twin))

    def probe(self, parent: int, label: Hashable, get: Getter) -> Any:
        """A fact about an object, which must stay equal."""
        found = get(self.objects[parent])
        self._step(parent, label, get, lambda new: bool(new == found))
        return found

    def pin(self, value: Any) -> None:
        """Later calls must find this very object, and not only one of its kind."""
        self.probe(self.enter(value), ("identity",), lambda each: each)

    def part(self, parent: int, label: Hashable, get: Getter) -> int:
        """The slot of something through which other reads go."""
        slot = self._step(parent, label, get, guards.anything)
        self.objects[slot] = get(self.objects[parent])
        return slot

    def read(self, parent: int, label: Hashable, get: Getter) -> Any:
        value = get(self.objects[parent])

        def step(test: Test, twin: int = 0) -> int:
            slot = self._step(parent, label, get, test, twin)
            self.objects[slot] = value
            return slot

        if id(value) in self._held:
            held = self._held[id(value)]
            twin = 0 if self.is_pure else self.slots[id(held)]
            step(guards.anything if twin else guards.is_same_as(value), twin)
            return held
        if isinstance(value, int | float | complex | np.number) and not self.is_pure:
            return self._number(value, step, (self.guards.steps[parent].path, label))
        if (isinstance(value, CONSTANTS) and not isinstance(value, np.void)) or _is_fixed_record(
            value
        ):
            step(guards.is_same_as(value))
            return value
        if isinstance(value, types.BuiltinFunctionType | slice):  # equal ones are made anew
            slot = step(lambda new: type(new) is type(value) and new == value)
            owner = getattr(value, "__self__", None)
            if isinstance(owner, list | dict | set | np.ndarray):
                raise Unsupported("a container's method was taken outside the function")
            if not isinstance(owner, CONSTANTS):  # which other reads may find too
                self.read(slot, "__self__", operator.attrgetter("__self__"))
            return value
        is_tuple = type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make"))
        if is_tuple or isinstance(value, types.MethodType | functools.partial):
            rebuilt = self._composite(value, slot := step(guards.has_type_of(value)))
            self._rebuilt[id(rebuilt)] = rebuilt, slot
            return rebuilt
        held, slot = self._object(value, step)
        self._held[id(value)], self.slots[id(held)] = held, slot
        self._state.born(held, 0)
        self.guards.distinct += [slot] * (not self.is_pure)
        return held

    def _object(self, value: Any, step: Callable[[Test], int]) -> tuple[Any, int]:
        if is_data(value):
            if self.is_pure:
                return self._constant_array(value, step)
            slot = step(guards.is_laid_out_as(value))
            if isinstance(value, Split):
                raise Unsupported("it reads a distributed array, which lt.jit takes")
            return self._input(value, slot), slot
        if isinstance(value, Tensor):
            slot = step(guards.is_unwritten(value))
            if not self.is_pure:
                raise Unsupported("it reads a deferred tensor from outside")
            return value, slot
        if _is_nest(value):
            slot = step(guards.has_type_of(value))
            return self._nest(slot), slot
        if (
            type(value) is types.FunctionType
            and not self.is_pure
            and not is_installed(value.__code__.co_filename)
        ):
            code, space = value.__code__, value.__globals__
            return value, step(
                lambda f: (
                    type(f) is types.FunctionType and f.__code__ is code and f.__globals__ is space
                )
            )
        is_library = callable(value) and is_installed(
            getattr(getattr(type(value).__call__, "__code__", None), "co_filename", __file__)
        )
        return value, step(
            guards.is_same_as(value) if self.is_pure or is_library else guards.has_type_of(value)
        )

    def _input(self, value: Any, slot: int) -> Tensor:
        assert self.top
        node, tensor = stand_in(self.top, converted(value)[1])
        tensor._home, tensor._layout = self.top, views.layout_of(value)
        self._sizes.update(n for n in tensor.shape if n >= LEAST_SIZE)
        self.inputs[node] = Input(slot, node, tensor, tensor._value, value)
        return tensor

    def _number(self, value: Any, step: Callable[[Test], int], path: Hashable) -> Any:
        kind, size = type(value), abs(value) if type(value) is int else 0
        is_plain = kind in (int, float, complex) or (
            isinstance(value, np.number) and value.dtype in arrays.DTYPES
        )
        is_size = kind is int and value in self._sizes
        if is_size or path in self._fixed or not is_plain or size >= LIMIT:
            step(guards.is_same_as(value))
            return value
        limit = SMALL_INTEGER if size < SMALL_INTEGER else LIMIT
        low = -limit if kind is not int or value < 0 else -1
        slot = step(
            (lambda n: type(n) is int and low < n < limit)
            if kind is int
            else guards.has_type_of(value)
        )
        tensor = self._input(value, slot)
        self.slots[id(tensor)] = slot
        if kind is int:
            self.bounds[tensor._value] = low + 1, limit - 1
        return tensor

    def _constant_array(self, value: Any, step: Callable[[Test], int]) -> tuple[Tensor, int]:
        """A large one is read where it lies, each time that the program runs."""
        is_host, kind = isinstance(value, np.ndarray), Type(value.shape, value.dtype)
        is_large = not is_host or value.nbytes > SMALL_ARRAY_BYTES
        is_borrowed = self._is_repeated and is_large and _is_dense(value)
        is_borrowed &= id(value) not in self.converted
        tensor = Tensor(data_node(value, borrow=is_borrowed), is_array=True)
        tensor._home = None
        if is_borrowed:
            return tensor, step(lambda new: new is value and (value.shape, value.dtype) == kind)
        self.constants.add(tensor._value)
        if is_host and self._is_repeated:
            return tensor, step(guards.has_contents_of(value))
        return tensor, step(lambda _: False)  # nothing sees cheaply into a device's strided array

    def _items(self, slot: int) -> list[Any]:
        given = self.objects[slot]
        if isinstance(given, dict):
            keys = self.probe(slot, ("keys",), tuple)
            if not all(type(key) is str for key in keys):  # 1 equals 1.0
                self.probe(slot, ("types of keys",), lambda each: [*map(type, each)])
            return [self.read(slot, _label(key, given), operator.itemgetter(key)) for key in keys]
        if len(given) > LONG_LIST and all(type(x) in (int, float) for x in given):
            self.probe(slot, ("numbers",), lambda items: (*items, *map(type, items)))
            return list(given)
        return [
            self.read(slot, k, operator.itemgetter(k))
            for k in range(self.probe(slot, ("length",), len))
        ]

    def _composite(self, value: Any, slot: int) -> Any:
        def attribute(name: str) -> Any:
            return self.opened(self.read(slot, ("part", name), operator.attrgetter(name)))

        if isinstance(value, types.MethodType):
            return types.MethodType(attribute("__func__"), attribute("__self__"))
        if isinstance(value, functools.partial):
            return functools.partial(attribute("func"), *attribute("args"), **attribute("keywords"))
        return tuple.__new__(type(value), map(self.opened, self._items(slot)))

    def _nest(self, slot: int) -> Any:
        structure, earlier = _flat(self.objects[slot])
        parts = self._step(slot, ("nest",), _flat, lambda new: bool(new[0] == structure))
        self.objects[parts] = _flat(self.objects[slot])
        leaves = self.part(parts, ("leaves",), operator.itemgetter(1))
        count, pairs = len(earlier), zip(earlier, self.objects[leaves], strict=True)
        self.converted.update(id(new) for old, new in pairs if new is not old and is_data(new))
        if getattr(self.objects[slot], "format", None) in ("coo", "dia", "bsr"):
            names = (x for x in _SPARSE_ARRAYS if hasattr(self.objects[slot], x))
            self.originals += [self.part(slot, ("own", x), operator.attrgetter(x)) for x in names]
        return nests.unflatten(
            structure, (self.read(leaves, k, operator.itemgetter(k)) for k in range(count))
        )

    def arguments(self, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        self.objects |= {guards.ARGS: args, guards.KWARGS: kwargs}
        for each in filter(is_data, (*args, *kwargs.values())):
            self._sizes.update(n for n in each.shape if n >= LEAST_SIZE)
        return self._items(guards.ARGS), dict(zip(kwargs, self._items(guards.KWARGS), strict=True))

    def opened(self, value: Any) -> Any:
        """The copy that stands for a list or a dict from outside. Anything else as it is."""
        slot = self.slots.get(id(value), -1)
        if type(value) not in (list, dict) or self.objects.get(slot) is not value:
            return value
        if slot not in self._shadows:
            shadow: Any = type(value)()
            self._shadows[slot], self.slots[id(shadow)] = (shadow, None), slot
            self._state.born(shadow, 0)
            items = list(map(self.opened, self._items(slot)))
            keys = self.objects[slot]
            first: Any = items if type(value) is list else dict(zip(keys, items, strict=True))
            self._shadows[slot] = shadow, first
            appended = self._appended.pop(slot, None)
            if appended is not None and (
                type(appended) is not list or self._state.is_changed(appended)
            ):
                raise Unsupported("a list is read in the branch or loop that appends to it")
            _refill(shadow, [*first, *appended] if appended else first)
        return self._shadows[slot][0]

    def entry(self, container: Any, key: Any) -> Any:
        """One item of a dict from outside that is otherwise unread, or else `UNBOUND`."""
        slot = self.slots.get(id(container), -1)
        if type(container) is not dict or type(key) is not str or slot < 0 or slot in self._shadows:
            return UNBOUND
        return self.read(slot, key, lambda each: each.get(key, UNBOUND))

    def dtype_of(self, array: Tensor) -> np.dtype[Any]:
        """With its byte order, which a program does not follow, though NumPy's copies keep it."""
        given = self.objects.get(self.slots.get(id(root_of(array)), -1))
        if isinstance(given, np.ndarray) and given.dtype.newbyteorder("=") == array.dtype:
            return cast(np.dtype[Any], given.dtype)
        swapped = array.dtype.newbyteorder()
        inputs = (x.given for x in self.inputs.values() if not x.tensor._scalar)
        if swapped != array.dtype and any(x.dtype == swapped for x in inputs):
            raise Unsupported("an array's byte order is not known; convert the arguments to native")
        return array.dtype

    def class_of(self, array: Tensor) -> type:
        if isinstance(given := self.objects.get(self.slots.get(id(array), -1)), np.ndarray):
            return type(given)
        if any(type(x.given) is np.memmap for x in self.inputs.values()):
            raise Unsupported("whether an array is a memmap is not known")
        return np.ndarray

    def for_appending(self, value: Any) -> Any:
        """Appending reads nothing, so a list that only grows needs no new trace."""
        slot = self.slots.get(id(value), -1)
        if type(value) is not list or self.objects.get(slot) is not value or slot in self._shadows:
            return self.opened(value)
        self._state.born(self._appended.setdefault(slot, []), 0)
        return self._appended[slot]

    def path_of_appended(self, items: Any) -> Hashable:
        slots = (slot for slot, each in self._appended.items() if each is items)
        return next((self.guards.steps[slot].path for slot in slots), None)

    def append_to(self, items: Any, log: Any) -> None:
        self._appended = {k: log if x is items else x for k, x in self._appended.items()}

    def variable(
        self, slot: int, label: Hashable, get: Getter, put: Callable[[Any, Any], None]
    ) -> Variable:
        if (key := (id(self.objects[slot]), label)) not in self._variables:
            unread = Unread(lambda: self.read(slot, label, get), lambda: get(self.objects[slot]))
            self._variables[key] = Variable(unread), unread, Store(slot, put, None, get)
        return self._variables[key][0]

    def item(self, space: dict[str, Any], name: str) -> Variable:
        """A global."""
        slot = self.guards.constant(space)
        self.objects[slot] = space
        return self.variable(slot, name, lambda x: x.get(name, UNBOUND), _setter(name))

    def cell(self, function: types.FunctionType, position: int) -> Variable:
        slot = self.part(
            self.slots[id(function)], ("cell", position), lambda f: f.__closure__[position]
        )
        name = function.__code__.co_freevars[position]
        if (id(self.objects[slot]), name) not in self._variables and not self.is_pure:
            self.guards.distinct.append(slot)
        return self.variable(slot, name, cell_value, lambda x, v: setattr(x, "cell_contents", v))

    def _found(self, parent: int, label: Hashable) -> Getter | None:
        slot = self.guards.slot_of((self.guards.steps[parent].path, label))
        return None if slot is None else operator.itemgetter(slot)

    def _changes(self, slot: int, shadow: Any, first: Any) -> Iterator[Store]:
        """Item by item where that can be, as other threads may have changed other items."""
        old, new = (dict(enumerate(x)) if type(x) is list else x for x in (first, shadow))
        if list(new)[: len(old)] != list(old):
            yield Store(slot, _refill, shadow.copy())
            return
        for key, was in old.items():
            if new[key] is not was:
                found = self._found(slot, _label(key, first)) or _always(was)
                yield Store(slot, _setter(key), new[key], operator.itemgetter(key), found)
        if added := list(new.items() if type(first) is dict else shadow)[len(old) :]:
            yield Store(slot, dict.update if type(first) is dict else list.extend, added)

    def stores(self) -> list[Store]:
        found = []
        for (_, label), (variable, unread, store) in self._variables.items():
            if (held := variable.save()) is not unread:
                value = held.peek() if isinstance(held, Unread) and self.is_pure else variable.value
                found.append(store._replace(value=value, old=self._found(store.slot, label)))
        for slot, (shadow, first) in self._shadows.items():
            found += self._changes(slot, shadow, first)
        return found + [
            Store(slot, list.extend, new) for slot, new in self._appended.items() if new
        ]
