"""A program draws from its own copy of each random generator, whose state is stored at the end.

So a call that fails or is interrupted has drawn nothing, and native code needs no lock.
"""

from __future__ import annotations

import contextlib
import copy
import pickle
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from codegen import threads

_CELL = np.dtype([("bits", "u8"), ("has_gauss", "i8"), ("gauss", "f8")])  # see `Variates`
_storing = threads.Lock()


def bits_of(generator: Any) -> Any:
    """Its bit generator, or else itself."""
    return getattr(generator, "_bit_generator", generator)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_pythons = isinstance(generator, random.Random)
    return generator.getstate() if is_pythons else generator.get_state(legacy=False)


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


class Stream(threading.local):
    """The generator that stands for one of the user's, in each thread."""

    def __init__(self, polar: list[bool]) -> None:
        self.polar = polar  # not empty if native code needs the normal that `RandomState` keeps
        self._generator: Any = None
        self._cell = np.zeros((), _CELL)
        self.address: int = self._cell.ctypes.data

    def adopt(self, generator: Any) -> int:
        self._generator = generator
        if not isinstance(generator, random.Random):
            self._cell["bits"] = bits_of(generator).ctypes.bit_generator.value
        self._take_spare()
        return self.address

    def follow(self, shared: Any, state: Any) -> None:
        if type(bits_of(self._generator)) is type(bits_of(shared)):
            _restore(self._generator, state)
            self._take_spare(state)
        else:
            self.adopt(copy.deepcopy(shared))

    def _take_spare(self, state: Any = None) -> None:
        if self.polar:
            state = state or state_of(self._generator)
            self._cell["has_gauss"], self._cell["gauss"] = state["has_gauss"], state["gauss"]

    @property
    def state(self) -> Any:
        state = state_of(self._generator)
        if self.polar:
            state |= {name: self._cell[name].item() for name in ("has_gauss", "gauss")}
        return state

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.polar:
            _restore(self._generator, self.state)
        value = getattr(self._generator, name)(*args, **kwargs)
        self._take_spare()
        return value


@contextlib.contextmanager
def drawing(streams: Mapping[int, Stream], slots: Sequence[Any], is_kept: bool) -> Iterator[None]:
    """For the generators in these slots."""
    pairs = [(slots[k], stream) for k, stream in streams.items()]
    if len({id(bits_of(shared)) for shared, _ in pairs}) < len(pairs):
        raise ValueError("Two of its random generators share their bits.")
    before = [state_of(shared) for shared, _ in pairs]
    for (shared, stream), state in zip(pairs, before, strict=True):
        stream.follow(shared, state)
    yield
    if not (pairs and is_kept):
        return
    with _storing:
        for (shared, _), state in zip(pairs, before, strict=True):
            if pickle.dumps(state_of(shared)) != pickle.dumps(state):
                raise ValueError("Another thread drew from its generator. Give each its own.")
        for shared, stream in pairs:
            _restore(shared, stream.state)
