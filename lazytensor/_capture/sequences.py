"""What a `for` can run over without unrolling: a length, and the item at a run-time position."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._capture import numbers
from lazytensor._capture.forms import Deferred
from lazytensor._capture.logs import Log
from lazytensor._capture.run import Run
from lazytensor._capture.signals import Raised, Unsupported
from lazytensor._capture.state import failure, require
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Counted(Deferred):
    run: Run
    length: Any  # none are left if it is negative
    item: Callable[[Any], Any]
    present_length: Callable[[], Any] | None = None  # if the loop over it may add to it

    def has(self, k: Any) -> Any:
        return k < (self.present_length() if self.present_length else self.length)

    def __iter__(self) -> Iterator[Any]:
        if self.present_length:
            positions = itertools.takewhile(
                lambda k: self.run.static(self.has(k)), itertools.count()
            )
            return map(self.item, positions)
        return map(self.item, range(self.run.static(self.length)))


@dataclass(frozen=True, eq=False)
class Range(Counted):
    """One with run-time bounds."""

    bounds: tuple[Any, ...] = ()


def _index(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value.__index__()
    if value.shape or value.dtype.kind not in "biu":
        raise Raised(TypeError, f"'{value.dtype}' object cannot be interpreted as an integer")
    return numbers.to_integer(value)


def make_range(run: Run, *args: Any) -> Any:
    if not any(isinstance(each, Tensor) for each in args):
        return range(*args)
    start, stop, step = map(_index, (0, *args, 1) if len(args) == 1 else (*args, 1)[:3])
    require(step != 0, failure("range() arg 3 must not be zero.", ValueError))
    is_unit = isinstance(step, int) and abs(step) == 1
    length = (stop - start) * step if is_unit else -((start - stop) // step)
    return Range(run, length, _stepping(run, start, stop, step), bounds=(start, stop, step))


def _stepping(run: Run, start: Any, stop: Any, step: Any) -> Callable[[Any], Any]:
    ends = *numbers.bounds(run, start), *numbers.bounds(run, stop)

    def item(k: Any) -> Any:
        value = k if isinstance(step, int) and step == 1 else k * step
        value = value if isinstance(start, int) and not start else start + value
        return (
            numbers.bounded(run, value, min(ends), max(ends))
            if isinstance(value, Tensor)
            else value
        )

    return item


def counted(run: Run, value: Any) -> Counted | None:
    if isinstance(value, range):
        return Counted(run, len(value), _stepping(run, value.start, value.stop, value.step))
    if isinstance(value, Log):
        return Counted(run, value.length, lambda k: value.item(run, k), lambda: value.length)
    if isinstance(value, Tensor | Ragged) and value.ndim:
        return Counted(run, value.shape[0], lambda k: run.call(Tensor.__getitem__, [value, k]))
    return value if isinstance(value, Counted) else None


def _enumerated(run: Run, iterable: Counted, start: Any = 0) -> Counted:
    number = _stepping(run, start, 2**40, 1)
    return Counted(
        run, iterable.length, lambda k: (number(k), iterable.item(k)), iterable.present_length
    )


def _zipped(run: Run, *parts: Counted, strict: bool = False) -> Counted | None:
    lengths = [each.length for each in parts]
    is_fixed = all(isinstance(n, int) for n in lengths)
    if strict and not (is_fixed and len(set(lengths)) == 1):
        return None

    def shortest() -> Any:
        lengths = [x.present_length() if x.present_length else x.length for x in parts]
        return min(lengths) if is_fixed else numbers.weak(lt.min(lt.stack(lengths)))

    present = shortest if any(x.present_length for x in parts) else None
    return Counted(run, shortest(), lambda k: tuple(each.item(k) for each in parts), present)


def _reversed(run: Run, whole: Counted) -> Counted:
    return Counted(run, whole.length, lambda k: whole.item(whole.length - 1 - k))


def _positions(run: Run, *shape: Any) -> Counted:
    sizes = run.static(tuple(shape[0]) if isinstance(shape[0], Sequence) else shape)
    steps = [math.prod(sizes[k + 1 :]) for k in range(len(sizes))]

    def item(k: Any) -> Any:
        parts = ((k // step % n, n) for step, n in zip(steps, sizes, strict=True))
        return tuple(x if isinstance(x, int) else numbers.bounded(run, x, 0, n) for x, n in parts)

    return Counted(run, math.prod(sizes), item)


def _repeating(run: Run, items: Any, needed: int) -> Counted | None:
    """Such as `[matrix] * n`, beside something that ends the loop no later."""
    if type(items) not in (list, tuple) or run.world.is_outside(items) or len(items) < needed:
        return None

    def is_alike() -> bool:
        return len(items) >= max(needed, 1) and all(each is items[0] for each in items)

    def item(k: Any) -> Any:
        if not (is_alike() if isinstance(k, Tensor) else k < len(items)):
            raise Unsupported("a list changes while a loop runs over it")
        return items[0 if isinstance(k, Tensor) else k]

    return Counted(run, len(items), item) if is_alike() else None


def combined(run: Run, function: Any, args: Sequence[Any], kwargs: Any) -> Counted | None:
    """`enumerate`, `zip` and the like, where they head a loop."""
    if function is np.ndindex and args:
        return _positions(run, *args)
    count = len(args) if function is zip else 1
    parts = [counted(run, each) for each in args[:count]]
    if function is zip and (lengths := [x.length for x in parts if x and type(x.length) is int]):
        parts = [
            x or _repeating(run, each, min(lengths)) for x, each in zip(parts, args, strict=True)
        ]
    builders: list[Any] = [(enumerate, _enumerated), (zip, _zipped), (reversed, _reversed)]
    build = next((build for each, build in builders if each is function), None)
    return build(run, *parts, *args[count:], **kwargs) if build and parts and all(parts) else None
