"""What `lt.compile` keeps for a function or a part: its programs, and what its calls taught."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from lazytensor._capture.guards import Guards
from lazytensor._capture.residual import Residual
from lazytensor._compile import advice
from lazytensor._compile.captured import Captured
from lazytensor._compile.explain import Break

MAX_SPECIALISATIONS = 64  # of one function; the one that has gone unused for longest is dropped
MAX_FOR_A_PART = 4  # traces, after which a part of a function that keeps changing stays Python
LONGEST_REST = 500  # calls


@dataclass
class Broken:
    """What runs in place of a program: the function split, or else as it stands."""

    guards: Guards
    cause: Break
    residual: Residual | None
    is_genuine: bool = False  # Python is expected to raise


@dataclass
class Versions:
    entries: list[Captured | Broken] = field(default_factory=list)  # the latest first
    fixed: set[Any] = field(default_factory=set)
    loose: dict[Hashable, str] = field(default_factory=dict)  # numbers that never settled, by path
    residuals: dict[ast.stmt, Residual] = field(default_factory=dict)
    traces: int = 1
    resizes: int = 0  # those of them that were only for new sizes
    is_noted: bool = False
    rest: int = 0  # calls of a part that Python takes before it is looked at again
    next_rest: int = 0

    @property
    def is_restless_part(self) -> bool:
        has_loops = self.resizes and getattr(self.entries[0], "has_loops", False)
        return self.traces - self.resizes * has_loops > MAX_FOR_A_PART

    @property
    def split(self) -> Broken | None:
        """What serves any arguments without another trace, and still has parts to compile."""
        return next((x for x in self.entries if isinstance(x, Broken) and x.residual), None)

    def add(self, entry: Captured | Broken) -> None:
        self.entries = [entry, *self.entries][:MAX_SPECIALISATIONS]
        graphs = [each.traced.graph for each in self.entries[:2] if isinstance(each, Captured)]
        self.resizes += len(graphs) == 2 and advice.is_resized(*graphs)

    def loosen(self, path: Hashable, name: str) -> None:
        """Starts afresh, to split the part at the line that needs this number's value."""
        self.fixed.remove(path)
        self.loose[path], self.traces, self.resizes = name, 1, 0

    def judge(self, has_gained: bool) -> None:
        """Rests double, so a part that gains again has lost no more calls than it had wasted."""
        self.rest = 0 if has_gained else self.next_rest
        self.next_rest = 0 if has_gained else min(2 * self.next_rest + 1, LONGEST_REST)
