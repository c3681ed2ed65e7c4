"""What a solver returns. All three classes are nests, so they pass through jit and vmap."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lazytensor._language import arrays
from lazytensor._language.records import STATIC
from lazytensor._language.status import NamedCode

CONVERGED, MAX_ITER, DIVERGED, INTERRUPTED = range(4)
MEASURED_AT = "measured_at"  # in a history, the iterations that its metrics belong to


class ConvergenceWarning(RuntimeWarning):
    """A solver diverged, or reached `max_iter` before `tol`."""


class Status(NamedCode):
    """How a run ended: a code that prints and compares as its name."""

    names = "converged", "max_iter", "diverged", "interrupted"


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


@dataclass(frozen=True)
class Result:
    """What a solver returns.

    Attributes:
        x: The solution, or the latest iterate.
        status: Equal to "converged", "max_iter", "diverged" or "interrupted".
        iterations: How many were run, counting those of a run that this one continues.
        history: Arrays by name, such as "cost", "residual" and each metric.
        state: Pass it as `state=` to continue.
    """

    x: Any
    status: Status
    iterations: Any
    history: dict[str, Any] = field(repr=False)
    state: State = field(repr=False)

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
