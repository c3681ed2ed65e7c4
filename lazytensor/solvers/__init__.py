"""Iterative solvers, each compiled whole, and the driver that they share."""

from lazytensor.solvers._driver import explain
from lazytensor.solvers._iterate import iterate
from lazytensor.solvers._result import ConvergenceWarning, Result

__all__ = ["ConvergenceWarning", "Result", "explain", "iterate"]
