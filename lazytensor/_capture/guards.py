"""What a trace read from outside, as a list of steps that a later call repeats and tests."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from lazytensor._capture.state import root_of
from lazytensor._language import arrays
from lazytensor._language.tensor import Tensor

Getter = Callable[[Any], Any]
Test = Callable[[Any], bool]

FUNCTION, ARGS, KWARGS = range(3)  # the first slots, which a call fills


class Step(NamedTuple):
    """It fills the next slot, from an earlier one."""

    parent: int
    get: Getter
    test: Test
    path: Hashable
    name: str
    twin: int = 0  # the earlier slot that held the same object, if any


class Guards:
    def __init__(self, given: Sequence[Any] = ()) -> None:
        self.given = given  # static arguments, which last from call to call
        self.steps = [Step(k, bool, bool, k, "") for k in (FUNCTION, ARGS, KWARGS)]
        self.distinct: list[int] = []  # slots that must hold different objects
        self.entered: set[int] = set()  # the functions whose reads are all among the steps
        self._slots: dict[Hashable, int] = {}

    def add(self, step: Step) -> int:
        """The first step for a path stands, as it saw what was there before the trace."""
        if step.path not in self._slots:
            self._slots[step.path] = len(self.steps)
            self.steps.append(step)
        return self._slots[step.path]

    def slot_of(self, path: Hashable) -> int | None:
        return self._slots.get(path)

    def constant(self, value: Any, name: str = "") -> int:
        return self.add(Step(FUNCTION, lambda _: value, anything, ("object", id(value)), name))

    def _run(self, slots: list[Any]) -> Step | None:
        for step in self.steps[len(slots) :]:
            parent, get, test, _, _, twin = step
            value = get(slots[parent])
            if not (value is slots[twin] if twin else test(value)):
                return step
            slots.append(value)
        return None

    def slots(self, function: Any = None, args: Any = (), kwargs: Any = None) -> list[Any] | None:
        """The objects that a call would read, if the trace holds for them."""
        slots = [function, args, kwargs]
        if self._run(slots) or len({id(slots[k]) for k in self.distinct}) < len(self.distinct):
            return None
        return slots

    def changed(
        self, function: Any = None, args: Any = (), kwargs: Any = None
    ) -> tuple[Hashable, str]:
        """The path and the name of the first thing for which the trace does not hold."""
        if not (step := self._run([function, args, kwargs])):
            return None, "an alias"
        path: Any = step.path
        while not step.name and function and isinstance(path, tuple):
            if path[0] == ARGS and path[1] in range(function.__code__.co_argcount):
                return step.path, function.__code__.co_varnames[path[1]]
            path = path[0]
        return step.path, step.name


recording: ContextVar[Guards | None] = ContextVar("guards", default=None)


def anything(_: Any) -> bool:
    return True


def is_same_as(old: Any) -> Test:
    if isinstance(
        old, float | complex | np.inexact
    ):  # which equate -0 with 0, and NaN with nothing
        return lambda new: new is old or (type(new) is type(old) and repr(new) == repr(old))
    if isinstance(old, int | str | bytes | range | np.generic | np.dtype):
        return lambda new: new is old or (type(new) is type(old) and bool(new == old))
    return lambda new: new is old


def has_type_of(old: Any) -> Test:
    kind = type(old)
    return lambda new: type(new) is kind


def is_laid_out_as(old: Any) -> Test:
    kind, shape, dtype, place = type(old), old.shape, old.dtype, arrays.place_of(old)
    strides = getattr(old, "strides", None)
    if isinstance(old, np.ndarray):
        return lambda x: (
            type(x) is kind and x.shape == shape and x.dtype == dtype and x.strides == strides
        )
    return lambda x: (
        type(x) is kind
        and (x.shape, x.dtype, arrays.place_of(x)) == (shape, dtype, place)
        and getattr(x, "strides", None) == strides
    )


def is_unwritten(old: Tensor) -> Test:
    root = root_of(old)
    writes = root._writes
    return lambda new: new is old and root._writes == writes


def has_contents_of(old: Any) -> Test:
    is_alike, data = is_laid_out_as(old), old.tobytes()
    return lambda new: is_alike(new) and new.tobytes() == data
