"""Ordinary differential equations: one system, or an ensemble whose members keep their own pace."""

from lazytensor.ode._events import Event
from lazytensor.ode._solution import Solution
from lazytensor.ode._solve import ensemble, solve

__all__ = ["Event", "Solution", "ensemble", "solve"]
