"""What a solver returns. All three classes are nests, so they pass through jit and vmap."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from codegen.graph.attributes import Alarm
from lazytensor._language import arrays
from lazytensor._language.errors import warn
from lazytensor._language.records import STATIC
from lazytensor._language.status import NamedCode, alarmed, heeded, is_unread_failure
from lazytensor._language.tensor import Tensor

CONVERGED, MAX_ITER, DIVERGED, INTERRUPTED, STALLED = range(5)
NOT_FINITE, GREW, OWN_FAULT, NO_PROGRESS = range(1, 5)  # the faults
MEASURED_AT = "measured_at"  # in a history, the iterations that its metrics belong to


class ConvergenceWarning(RuntimeWarning):
    """A solver diverged, stalled, or reached `max_iter` before `tol`."""


class ConvergenceError(RuntimeError):
    """A compiled program used the `x` of a solver that failed, and did not read its status."""


class Status(NamedCode):
    """How a run ended: a code that prints and compares as its name."""

    names = "converged", "max_iter", "diverged", "interrupted", "stalled"


@dataclass(frozen=True)
class State:
    """All that is needed to go on: pass it as `state=`. `carry` is the algorithm's own."""

    carry: Any
    iterations: Any
    residual: Any
    reference: Any  # the first finite residual, against which growth is judged
    fault: Any  # why it diverged, or 0
    # Which leaves of the carry are Python numbers. As arrays they would promote float32.
    weak: tuple[bool, ...] = field(metadata=STATIC)
    history: dict[str, Any] = field(default_factory=dict)
    method: str | None = None  # the class that made the carry, if that is known
    watch: Any = None  # what the reviews have found


@dataclass(frozen=True)
class Result:
    """What a solver returns.

    Attributes:
        x: The solution, or the latest iterate.
        status: Equal to "converged", "max_iter", "diverged", "interrupted" or "stalled".
        iterations: How many were run, counting those of a run that this one continues.
        history: Arrays by name, such as "cost", "residual" and each metric.
        state: Pass it as `state=` to continue.
    """

    x: Any
    status: Status
    iterations: Any
    history: dict[str, Any] = field(repr=False)
    state: State = field(repr=False)
    _is_sound: Any = field(default=True, repr=False)  # an array, if a program has returned this

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattribute__(self, name: str) -> Any:
            """Nothing has warned of a failure within a program, so the first use of x does."""
            if name == "x" and is_unread_failure(self._is_sound, self.status):
                warn(
                    f"This x comes from a solver whose status is {self.status}.", ConvergenceWarning
                )
            return object.__getattribute__(self, name)

    def _guarded(self, is_sound: Tensor, alarm: Alarm) -> Self:
        """Of tensors. Unless it `is_sound`, a program that uses x must also read the status."""
        status = Status(heeded(self.status.code, is_sound, alarm))
        x = alarmed(self.x, is_sound, alarm)
        return replace(self, x=x, status=status, _is_sound=is_sound)

    def plot(self, *names: str) -> Any:
        """A matplotlib figure with a panel for each named history, or for all."""
        import matplotlib.pyplot as plt

        known = [name for name in self.history if name != MEASURED_AT]
        if not known or not set(names) <= set(known):
            raise ValueError(f"Cannot plot {list(names or ['anything'])}: the history has {known}.")
        shown = names or known
        size = 3.6 * len(shown), 3
        figure, panels = plt.subplots(1, len(shown), figsize=size, squeeze=False, layout="tight")
        for panel, name in zip(panels[0], shown, strict=True):
            values = arrays.host_array(self.history[name])
            if self.status._codes().ndim:  # a curve for each member
                values = np.moveaxis(values, 0, -1)
            at = self.history.get(MEASURED_AT, ())
            panel.plot(at if len(at) == len(values) else 1 + np.arange(len(values)), values)
            panel.set_xlabel("iteration")
            panel.set_title(name, parse_math=False)
            if name == "residual" and (values > 0).any():
                panel.set_yscale("log")
        return figure
