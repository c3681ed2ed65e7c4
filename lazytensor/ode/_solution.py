"""What a solve gives."""

from dataclasses import dataclass
from typing import Any

NAMES = ("success", "event", "max_steps", "step_underflow", "non_finite")
SUCCESS, EVENT, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE = range(len(NAMES))
RUNNING = -1


@dataclass(frozen=True)
class Solution:
    y_end: Any
    t_end: Any
    success: Any
    status: Any
    steps: Any
    rejected: Any
    stiff_steps: Any
    ys: Any = None
    t_events: Any = None
    y_events: Any = None
    event_counts: Any = None
