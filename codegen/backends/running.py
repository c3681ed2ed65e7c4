"""What the compiled back ends share in running a Program: its results, and its slices' pace."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from codegen.emit.interface import HEADER
from codegen.graph.node import Type

if TYPE_CHECKING:
    from codegen.schedule.program import Program

SLICE_SECONDS = 0.1  # Python sees Ctrl-C, and a display gets its GPU back, this often


class Results:
    """Finds a call's results among the arrays of its arguments and its fresh slots."""

    def __init__(self, program: Program, types: Sequence[Type]) -> None:
        wanted = {result.slot: type for result, type in zip(program.results, types, strict=True)}
        self.fresh_types = [wanted.get(b) or Type(b.shape, b.dtype) for b in program.memory.fresh]
        self.places = [(program.slots.index(slot), type) for slot, type in wanted.items()]
        self._starts = [k for k, _ in self.places]
        rotation = program.memory.rotation
        self.may_move = any(slot in rotation or slot in program.arguments for slot in wanted)

    def collect(self, arrays: Sequence[Any], pointers: Sequence[int], state: Any) -> list[Any]:
        """`arrays` started out at `pointers`, and `state` says where the slots ended up."""
        if not self.may_move:
            return [*map(arrays.__getitem__, self._starts)]
        # An empty array may have any address, even a donated array's.
        at = {pointer: k for k, pointer in enumerate(pointers) if arrays[k].size}
        found = [at[state[len(HEADER) + k]] if type.size else k for k, type in self.places]
        return [_as_type(arrays[k], type) for k, (_, type) in zip(found, self.places, strict=True)]


def _as_type(array: Any, type: Type) -> Any:
    """The same bytes. A slot knows neither axes of length one nor complex numbers."""
    if (array.shape, array.dtype) == type:
        return array
    return array.reshape(-1).view(type.dtype).reshape(type.shape)


class Pace:
    """Learns how much work makes one slice. It starts from a low guess, or stays at nothing."""

    def __init__(self, guess: int) -> None:
        self.fuel = guess

    def learn(self, began: float) -> None:
        """From a slice that began at this time and used all its fuel."""
        factor = min(1.25 * SLICE_SECONDS / max(time.perf_counter() - began, 1e-6), 64)
        self.fuel = min(round(self.fuel * factor) or bool(self.fuel), 2**60)
