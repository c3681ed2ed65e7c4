"""What a program needs of whatever carries its messages."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from codegen.graph.node import Type
from codegen.graph.routine import Invocation, Routine

Fold = Literal["sum", "max", "min"]
Parcels = Sequence[tuple[int, Any]]  # a rank and a vector; those for one rank keep their order


class Link(Protocol):
    """Arrays are contiguous vectors of NumPy or CuPy. They are bytes, except in `allreduce`."""

    is_on_stream: bool  # its calls are queued on a device, which can capture them

    def is_unanimous(self, value: object) -> bool:
        """Whether all the ranks gave the same."""

    def allreduce(self, source: Any, target: Any, fold: Fold) -> None:
        """Of floats or 64-bit integers. Every rank gets the same bits."""

    def allgather(self, source: Any, target: Any) -> None: ...

    def broadcast(self, vector: Any, root: int) -> None: ...

    def exchange(self, sent: Parcels, received: Parcels) -> None:
        """Sends to some ranks and receives from some, all at once."""


class Transport(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...

    def link(self, device: Any) -> Link:
        """For the memory of a device, or of the host. All ranks ask together."""


@dataclass(frozen=True)
class Collective(Routine):
    """A routine that all ranks run together."""

    transport: Transport
    device: Any = field(default=None, kw_only=True)  # set by the device that runs it

    @property
    def link(self) -> Link:
        return self.transport.link(self.device)

    def message_bytes(self, operands: Sequence[Type]) -> list[int]:
        """What this rank sends in each of its messages."""
        return [sum(each.nbytes for each in operands)]


def on_device(invocation: Invocation, device: object) -> Invocation:
    if not isinstance(invocation.routine, Collective):
        return invocation
    return invocation._replace(routine=dataclasses.replace(invocation.routine, device=device))


def as_bytes(array: Any) -> Any:
    """A view, if the array is contiguous."""
    return array.ravel().view(np.uint8)
