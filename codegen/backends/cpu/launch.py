"""What scheduling and printing leave for the runtime, and for later processes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.backends import running
from codegen.backends.cpu.blocks import view
from codegen.graph.attributes import Failure
from codegen.graph.node import Type
from codegen.graph.routine import Invocation


class Unit(NamedTuple):
    source: str
    cells: int  # of the state: the header, the slots, the scratch, the routines, the timers
    scratch_bytes: int  # for each member
    sizes: bytes  # that fill its holes
    parts: int  # that are worth compiling at once


class HostCall(NamedTuple):
    name: str
    invocation: Invocation
    cells: tuple[int, ...]  # of the state, which point to its arrays

    def run(self, state: Any, views: dict[tuple[int, Type], Any]) -> None:
        """`views` lasts as long as the memory does, which saves making them in every iteration."""
        keys = list(zip(map(state.__getitem__, self.cells), self.invocation.types, strict=True))
        for key in keys:
            if key not in views:
                views[key] = view(*key)
        self.invocation.run(np, [views[key] for key in keys])


class Launch(NamedTuple):
    """All that it takes to run a Program."""

    unit: Unit
    team: int
    slots: int
    offsets: tuple[int, ...]  # of those in the arena, and last of the scratch, where that ends
    results: running.Results
    looped_bytes: tuple[int, ...]  # of each argument, if there is a loop
    failures: Sequence[Failure]
    native_calls: Sequence[Invocation]
    host_calls: Mapping[int, HostCall]  # by the number of its pause
