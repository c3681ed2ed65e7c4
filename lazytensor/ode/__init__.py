"""Differential equations: one system, or an ensemble whose members keep their own pace."""

from lazytensor.ode._events import Event
from lazytensor.ode._sde import Paths, sde
from lazytensor.ode._solution import Solution
from lazytensor.ode._solve import ensemble, solve

__all__ = ["Event", "Paths", "Solution", "ensemble", "sde", "solve"]
