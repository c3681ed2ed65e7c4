"""What a solve gives. Both classes are nests, so they pass through jit and vmap."""

from dataclasses import dataclass
from typing import Any

from lazytensor._language.status import NamedCode

SUCCESS, EVENT, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE, UNSTABLE, INCONSISTENT, HIGH_INDEX = range(8)
RUNNING = -1


class Status(NamedCode):
    """Why a solve ended: a code for each member, which prints and compares as its name."""

    names = (
        "success",
        "event",
        "max_steps",
        "step_underflow",
        "non_finite",
        "unstable",
        "inconsistent",
        "high_index",
    )


@dataclass(frozen=True, eq=False)
class Solution:
    """In an ensemble, every field has a leading member axis. What was not asked for is None.

    Attributes:
        y_end: The state at the end of the span or at a terminal event; NaN if the solve failed.
        t_end: The time at which it ended, also if it failed.
        y_last: The last sound state, at `t_end`, however the solve ended.
        success: Whether it reached the end of its span, or a terminal event.
        status: "success", "event", "max_steps", "step_underflow", "non_finite", "unstable",
            "inconsistent" or "high_index".
        steps: How many steps were accepted.
        rejected: How many were not.
        stiff_steps: How many of the accepted steps a stiff method took.
        ys: The state at each time of `t_eval`, or NaN where the solve never came.
        t_events: Times, by event and then by occurrence; NaN after the last.
        y_events: The states at those times.
        event_counts: How often each event fired, which may be more than were kept.
    """

    y_end: Any
    t_end: Any
    y_last: Any
    success: Any
    status: Status
    steps: Any
    rejected: Any
    stiff_steps: Any
    ys: Any
    t_events: Any
    y_events: Any
    event_counts: Any
