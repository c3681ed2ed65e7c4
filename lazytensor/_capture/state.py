"""All that interpreted code can change, in places whose changes can be undone and redone.

A *region* is a branch or a loop's body: a trace of its own, with a journal of what it changed.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CellType, SimpleNamespace
from typing import Any, NamedTuple

from codegen.graph import primitives as prim
from codegen.graph.attributes import Failure
from codegen.graph.node import Graph, Node
from codegen.graph.origin import Origin, user_line
from lazytensor._capture.signals import DEAD, UNBOUND, Refusal, Unsupported
from lazytensor._language import promotion, scope
from lazytensor._language.tensor import Tensor


class Unread:
    """What a variable from outside holds until it is looked at, which makes a guard."""

    def __init__(self, read: Callable[[], Any], peek: Callable[[], Any]) -> None:
        self._read, self.peek, self._found = read, peek, list[Any]()

    @property
    def value(self) -> Any:
        self._found = self._found or [self._read()]
        return self._found[0]


class Variable:
    __slots__ = ("born", "cell")

    def __init__(self, value: Any = UNBOUND, born: int = 0) -> None:
        self.cell, self.born = CellType(value), born

    def save(self) -> Any:
        return self.cell.cell_contents

    def restore(self, value: Any) -> None:
        self.cell.cell_contents = value

    @property
    def value(self) -> Any:
        held = self.cell.cell_contents
        return held.value if type(held) is Unread else held


class Snapshot(NamedTuple):
    keys: tuple[Any, ...] | None
    items: tuple[Any, ...]


class Contents:
    """Of a list or a dict, which may be an object's attributes."""

    def __init__(self, container: list[Any] | dict[Any, Any]) -> None:
        self.container = container

    def save(self) -> Snapshot:
        held = self.container
        if isinstance(held, dict):
            return Snapshot(tuple(held), tuple(held.values()))
        return Snapshot(None, tuple(held))

    def restore(self, saved: Snapshot) -> None:
        self.container.clear()
        if isinstance(self.container, dict):
            self.container.update(zip(saved.keys or (), saved.items, strict=True))
        else:
            self.container.extend(saved.items)

    value = property(save)


class Link(NamedTuple):
    """Whether two arrays are one is known only at run time."""

    flag: Tensor
    is_partial: bool  # then they share only some memory, and neither can follow the other


class Memory:
    """The elements of an array that is no view. It may follow writes into those linked to it."""

    def __init__(self, root: Tensor) -> None:
        self.root = root
        self.links: dict[Memory, Link] = {}
        self.is_kept = False  # by a list that holds only a copy, and so would miss a write
        self.base: Tensor | None = None  # its value before it followed any, in this region
        self.followed: dict[Memory, Tensor] = {}

    def save(self) -> Any:
        return self.root._value, self.root._home, self.base, self.followed

    def restore(self, saved: Any) -> None:
        node, self.root._home, self.base, self.followed = saved
        self.root._rebind(node)

    def following(self, leaders: dict[Memory, Tensor]) -> Node:
        assert self.base is not None
        node = self.base._node
        for leader, value in leaders.items():
            flag = self.links[leader].flag._node
            if self.links[leader].is_partial:
                message = "Two names share part of an array on this path, and one was written to."
                node = prim.check(node, prim.elementwise("invert", flag), failure(message))
            else:
                node = prim.elementwise(
                    "where", prim.broadcast(flag, node.shape), value._node, node
                )
        return node


Place = Variable | Contents | Memory


def failure(
    message: str, kind: type[Exception] = RuntimeError, origin: Origin | None = None
) -> Failure:
    return Failure(kind, message, origin or user_line())


def root_of(array: Tensor) -> Tensor:
    return array if array._root is None else array._root


@dataclass(eq=False)
class Region:
    scope: scope.Scope | None
    born: int
    is_users: bool = False  # a whole function, and no branch or loop of the interpreter's
    is_body: bool = False  # of `lt.cond` or the like, from which no change gets out
    before: dict[Place, Any] = field(default_factory=dict)
    after: dict[Place, Any] = field(default_factory=dict)
    written: set[Memory] = field(default_factory=set)  # and not only by following others


class State:
    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.clock = itertools.count(1)
        self._births: dict[int, tuple[Any, int]] = {}
        self._places: dict[int, Any] = {}
        self.frozen: dict[int, Any] = {}  # containers that a merged value may stand for
        self.oldest_changed = math.inf  # the birth of the oldest thing changed since this was reset
        self.open_loops = 0
        self.pauses = 0  # how many prints and draws have been traced

    def touch(self, born: float) -> None:
        self.oldest_changed = min(self.oldest_changed, born)

    def note_length(self, length: Tensor, capacity: int) -> None:
        """Tensors tell their trace's writer of this, and ask it the next four."""

    def is_run_time(self, size: Tensor) -> bool:
        """Whether an array may have this size without its value being known."""
        return False

    def capacity(self, length: Tensor, guess: int) -> int:
        raise Unsupported("an array's length is known only at run time, and has no bound")

    def guesses_positive(self, index: Tensor) -> bool:
        return False

    def rules_out(self, holds: Tensor) -> bool:
        return False

    def failures(self, kind: type[Exception]) -> int:
        return 0

    def require_equal(self, number: Node, narrowed: Node) -> None:
        """Of a Python number that takes the type of a float32 on another path."""

    def grown(self, container: Any, form: Any) -> None:
        raise Unsupported("a list or a dict changes its length in a branch or a loop")

    def is_outside(self, value: Any) -> bool:
        return id(value) in self._births and not self._births[id(value)][1]

    def is_merged(self, value: Any) -> bool:
        return id(value) in self.frozen or id(getattr(value, "__dict__", None)) in self.frozen

    def check_worth(self, count: Node, body: Graph) -> None:
        """May refuse a loop that Python would run faster."""

    def born(self, value: Any, when: int | None = None) -> int:
        """When an object was first seen."""
        if id(value) not in self._births:
            self._births[id(value)] = value, next(self.clock) if when is None else when
            if isinstance(value, list | tuple | dict) and when is None:
                for item in value.values() if isinstance(value, dict) else value:
                    self.born(item)
            elif when is None and self.is_record(value):
                self.born(vars(value))
        return self._births[id(value)][1]

    def seen(self, value: Any) -> Any:
        """For all that is made: were it first seen in a later branch, it would pass as its own."""
        if not isinstance(value, Tensor | int | float):
            self.born(value)
        return value

    def is_record(self, value: Any) -> bool:
        return type(value) is SimpleNamespace

    def is_fresh(self, value: Any, region: Region | None) -> bool:
        if region is None:
            return False
        if isinstance(value, Tensor):
            is_old_root = value._root is None and self._places.get(id(value)) in region.before
            return value._home is region.scope and not is_old_root
        return self.born(value) > region.born

    def memory(self, root: Tensor) -> Memory:
        found: Memory = self._places.setdefault(id(root), Memory(root))
        return found

    def note(self, place: Place) -> None:
        if self.regions and place not in self.regions[-1].before:
            self.regions[-1].before[place] = place.save()

    def set(self, place: Variable | Contents, value: Any) -> None:
        if isinstance(place, Contents):
            self.changing(place.container)
        else:
            if place.save() is not DEAD:
                self.touch(place.born)
            if self.regions and place.born < self.regions[-1].born:
                self.note(place)
        place.restore(value)

    def changing(self, container: Any) -> None:
        """To be called before a list, a dict or a set is changed."""
        self.touch(self.born(container))
        if id(container) in self.frozen:
            raise Unsupported(
                "a list or a dict is changed after a branch or a loop may have replaced it"
            )
        if self.regions and not self.is_fresh(container, self.regions[-1]):
            if not isinstance(container, list | dict):
                raise Unsupported(f"a {type(container).__name__} changes in a branch or a loop")
            self.note(self._places.setdefault(id(container), Contents(container)))

    def is_changed(self, container: Any) -> bool:
        """Within the regions that are open."""
        return any(self._places.get(id(container)) in each.before for each in self.regions)

    def may_write(self, root: Tensor) -> bool:
        homes = [scope.current()]
        for region in reversed(self.regions):
            if region.scope is homes[-1] and region.scope and not region.is_users:
                homes.append(region.scope.parent)
        return any(root._home is home for home in homes)

    def check_write(self, root: Tensor) -> None:
        if not self.may_write(root):
            raise Refusal(
                "A traced function cannot write to a tensor from outside it.\n"
                "Carry the array through the loop or pass it in, write to a .copy(), or use "
                "lt.compile."
            )

    def write(self, root: Tensor, node: Node) -> None:
        """`Tensor` calls this for every write in a trace that is being interpreted."""
        self.touch(0)
        memory = self.memory(root)
        if memory.is_kept:
            raise Unsupported("an array is written to that a list has kept from a loop")
        self.overwrite(memory, node)
        if self.regions:
            self.regions[-1].written.add(memory)
        self.lead(memory, list(memory.links))

    def overwrite(self, memory: Memory, node: Node) -> None:
        if memory.root._home is not scope.current():
            self.note(memory)
        memory.restore((node, scope.current(), None, {}))

    def lead(self, leader: Memory, others: Sequence[Memory]) -> None:
        for other in others:
            home = other.links[leader].flag._home
            if (home and not home.is_open) or not self.may_write(other.root):
                continue
            if other.root._home is not scope.current() or other.base is None:
                self.overwrite(other, other.root._node)
                other.base = other.root._detached()
            kept = {each: x for each, x in other.followed.items() if each is not leader}
            followed = kept | {leader: leader.root._detached()}
            other.restore((other.following(followed), scope.current(), other.base, followed))

    def link_between(self, a: Tensor, b: Tensor) -> Link | None:
        """None if the arrays surely share no memory."""
        first, second = self.memory(root_of(a)), self.memory(root_of(b))
        is_partial = a is not b and (a._root is not None or b._root is not None)
        if first is second:
            return Link(promotion.as_tensor(True), is_partial)
        link = first.links.get(second)
        return link and Link(link.flag, link.is_partial or is_partial)

    @contextlib.contextmanager
    def region(self) -> Iterator[Region]:
        """What it changes is undone at its end, and can be seen again with `inside`."""
        outer = scope.current()
        with scope.tracing() as inner:
            inner.writer, inner.keeps_checks = self, bool(outer and outer.keeps_checks)
            with self.inside(Region(inner, next(self.clock))) as region:
                yield region

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        for place, value in region.after.items():
            place.restore(value)
        self.regions.append(region)
        try:
            with scope.resumed(region.scope):
                yield region
        finally:
            self.regions.pop()
            region.after = {place: place.save() for place in region.before}
            for place, value in region.before.items():
                place.restore(value)


def require(ok: Any, failure: Failure) -> None:
    """A check that takes its place among the effects, and so happens even if nothing uses it."""
    scope.require(promotion.as_node(ok), failure)
