"""What some primitives hold, beside numbers and graphs."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from codegen.graph.node import Graph
from codegen.graph.origin import Origin, with_origin


@dataclass(frozen=True)
class Failure:
    """The exception that a failed check raises on the host."""

    kind: type[Exception]
    message: str
    origin: Origin

    def exception(self) -> Exception:
        error = self.kind(with_origin(self.message, self.origin))
        vars(error)["origin"] = self.origin
        return error


@dataclass(frozen=True)
class Alarm(Failure):
    """A failure that a status also reports. It is raised only if that status goes unread."""

    solve: int  # with its line, this tells which status that is


@dataclass(frozen=True)
class Heeded(Failure):
    """Never raised: its check marks the status that answers for the alarms of one solve."""

    solve: int


class DeferredRule(Protocol):
    """A `custom` node's backward rule, traced only if a derivative is taken. It is hashable."""

    @property
    def shares(self) -> int:
        """How many operands, from the first, get a cotangent."""

    def graph(self, wanted: tuple[bool, ...]) -> Graph:
        """The rule, which may give zeros for the operands that are not `wanted`."""


@dataclass(frozen=True)
class Ensemble:
    """What a `Members` node runs. Passes do not look inside, as it is compiled apart."""

    body: Graph
    mapped: tuple[bool, ...]
    count: int


class Iterations(NamedTuple):
    """How those of a loop depend on each other."""

    expected: int  # roughly how many there are
    obstacle: str = ""  # why they must run in order, if they must
    shared: tuple[int, ...] = ()  # the carries of which each touches a part of its own
    folds: tuple[tuple[int, str], ...] = ()  # the other carries, each with what combines it
