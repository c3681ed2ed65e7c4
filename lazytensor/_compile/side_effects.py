"""Warns of Python code that was meant to run at every step or call, but runs once, in the trace.

These are not errors, as the code may be a harmless counter, or seed its generator each time.
"""

import numbers
import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.graph.origin import is_library
from lazytensor._compile.guard import Guard
from lazytensor._language.errors import warn
from lazytensor._language.tensor import Tensor


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


class Watch:
    """The state that some functions can reach, before they are traced."""

    def __init__(self, captures: Sequence[Any]) -> None:
        self._guard = Guard(captures)
        self._before = self._random_states()

    def _random_states(self) -> bytes:
        """As bytes, since they hold arrays."""
        return pickle.dumps([random.getstate(), *map(_state, [np.random, *self._guard.generators])])

    def note_draws(self, name: str, occasion: str) -> None:
        if self._random_states() != self._before:
            warn(
                f"{name} draws random numbers while it is traced, so every {occasion} gets the "
                "same ones. Use lt.random, or draw them outside and pass them in.",
                RuntimeWarning,
            )

    def note_writes(self) -> None:
        for name, old in self._guard.changes():
            if isinstance(old, numbers.Number | np.ndarray | Tensor):
                warn(
                    f"A loop or branch changes the Python variable `{name}`, which happens when it "
                    "is traced and not when it runs. Make it part of the carry, or return it.",
                    RuntimeWarning,
                )


def watched_body(body: Callable[..., Any]) -> Callable[..., Any]:
    code = getattr(body, "__code__", None)
    if code and is_library(code.co_filename):
        return body

    def watching(*args: Any) -> Any:
        watch = Watch([body])
        result = body(*args)
        watch.note_draws("A loop or branch", "run of it")
        watch.note_writes()
        return result

    return watching
