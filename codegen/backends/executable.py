"""What every back end gives for a graph: something to run, and an account of what it will do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from codegen.graph.node import Type
from codegen.graph.origin import Origin
from codegen.graph.sharding.messages import Message


@dataclass(frozen=True)
class Pass:
    """One pass over arrays: a kernel or a library call."""

    name: str
    summary: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    bytes: int
    origins: tuple[Origin, ...]
    is_library: bool = False
    within: tuple[str, ...] = ()  # the loops and branches around it, outermost first


@dataclass(frozen=True)
class Modelled:
    """What a model of a GPU expects of one pass. Nothing here is measured."""

    name: str
    runs: float  # in a call
    blocks: int
    registers: int
    spilled_bytes: int
    occupancy: float  # the share of a multiprocessor's threads that its resources allow
    barriers: int  # of a block, for each block of rows
    sectors_per_request: float  # of 32 bytes; 4 is coalesced for floats, and 16 for 128 bits
    efficiency: float  # the share of those sectors' bytes that a warp uses
    traffic: int  # bytes, wasted ones included
    seconds: Mapping[str, float]  # for one run, by device


@dataclass(frozen=True)
class Plan:
    backend: str
    outline: tuple[str, ...]  # the program, a line for each step
    notes: tuple[str, ...]  # the choices that were made, and why
    passes: tuple[Pass, ...]
    kernels_per_iteration: int
    bytes_per_iteration: int
    peak_bytes: int
    host_syncs_per_iteration: float
    source: str
    # By name: "argument", "array" or "result", and the type as it is stored.
    arrays: Mapping[str, tuple[str, Type]] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()  # between ranks
    model: Callable[[], Sequence[Modelled]] = tuple


class Executable(Protocol):
    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Takes a C-contiguous, aligned array for each parameter, and gives new arrays."""

    def plan(self) -> Plan:
        """Describes the program without building or running it."""

    def profile(self, arguments: Sequence[Any]) -> dict[str, tuple[int, float]]:
        """Runs the program, and gives each pass's number of calls and their total seconds."""
