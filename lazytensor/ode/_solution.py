"""What a solve gives. Both classes are nests, so they pass through jit and vmap."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazytensor import Tensor
from lazytensor.solvers import _result

NAMES = "success", "event", "max_steps", "step_underflow", "non_finite"
SUCCESS, EVENT, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE = range(len(NAMES))
RUNNING = -1


class Status(_result.Status):
    """Why a solve ended: a code for each member, which prints as its name and equals it."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            other = NAMES.index(other) if other in NAMES else len(NAMES)
        return super().__eq__(other)

    __hash__ = _result.Status.__hash__

    def __len__(self) -> int:
        return len(self._codes())

    def __getitem__(self, member: Any) -> "Status":
        return Status(self._codes()[member])

    def __repr__(self) -> str:
        is_lazy = isinstance(self.code, Tensor)
        return super().__repr__() if is_lazy else str(np.array(NAMES)[self._codes()])


@dataclass(frozen=True, eq=False)
class Solution:
    """In an ensemble, every field has a leading member axis. What was not asked for is None.

    Attributes:
        y_end, t_end: The last sound state and its time, however the solve ended.
        success: Whether it reached the end of its span, or a terminal event.
        status: "success", "event", "max_steps", "step_underflow" or "non_finite".
        steps, rejected: How many steps were accepted, and how many not.
        stiff_steps: How many of the accepted steps a stiff method took.
        ys: The state at each time of `t_eval`, or NaN where the solve never came.
        t_events, y_events: Times and states, by event and then by occurrence; NaN after the last.
        event_counts: How often each event fired, which may be more than were kept.
    """

    y_end: Any
    t_end: Any
    success: Any
    status: Status
    steps: Any
    rejected: Any
    stiff_steps: Any
    ys: Any
    t_events: Any
    y_events: Any
    event_counts: Any
