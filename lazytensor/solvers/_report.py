"""Everything that a solver tells the user: its progress bar and its warnings."""

import math
import sys
import time
from typing import Any

from lazytensor._language.errors import warn
from lazytensor.solvers._method import Method
from lazytensor.solvers._result import GREW, MEASURED_AT, NOT_FINITE, ConvergenceWarning

BAR_WIDTH = 20
REDRAW_SECONDS = 0.1


class ProgressBar:
    def __init__(self, name: str, total: int, shown: bool) -> None:
        self._name, self._total, self._shown = name, total, shown
        self._began, self._drawn, self._width = time.monotonic(), -math.inf, 0

    def draw(self, done: int, history: dict[str, Any], ending: str = "") -> None:
        now = time.monotonic()
        if not self._shown or (not ending and now - self._drawn < REDRAW_SECONDS):
            return
        bar = "#" * (BAR_WIDTH * done // max(self._total, 1))
        parts = [f"{self._name} [{bar:{BAR_WIDTH}}] {done}/{self._total}"]
        numbers = {name: x[-1] for name, x in history.items() if x.ndim == 1 and len(x)}
        parts += [f"{name} {x:.4g}" for name, x in numbers.items() if name != MEASURED_AT]
        line = "  ".join([*parts, f"{now - self._began:.1f} s", ending]).rstrip()
        print(f"\r{line:{self._width}}", end="\n" if ending else "", file=sys.stderr, flush=True)
        self._drawn, self._width = now, len(line)


def unread_failure(method: Method) -> str:
    return (
        f"{method.name} did not converge, and its x is used in a program that does not read its "
        "status.\nReturn or test result.status, or call it outside jit, vmap and grad to see why."
    )


def warn_of_divergence(method: Method, fault: int, iterations: int) -> None:
    reason = {
        NOT_FINITE: f"a value is NaN or has overflowed.\n{method.advice}",
        GREW: f"its residual grew more than {method.growth:g} times.\n{method.advice}",
    }.get(fault, method.fault_text)
    warn(f"{method.name} diverged at iteration {iterations}: {reason}", ConvergenceWarning)


def warn_of_stall(method: Method, iterations: int, error: float) -> None:
    share = f"about {error:.1g} of its extent" if error < 1 else "any amount"
    reason = method.stall_text or (
        f"x may be off by {share}, and no longer improves.\nIf x is on a plateau, start nearer to "
        "the solution. Otherwise the problem is too ill-conditioned for this method or this "
        "precision: regularise it, bring its rows and columns to like sizes, subtract any large "
        "offset, or use float64."
    )
    warn(f"{method.name} stalled at iteration {iterations}: {reason}", ConvergenceWarning)


def warn_of_limit(method: Method, iterations: int, residual: float, tol: float) -> None:
    found = f"the residual {residual:.3g} above tol={tol:g}"
    warn(
        f"{method.name} reached max_iter after {iterations} iterations, with "
        f"{found if residual > tol else 'a small residual but an x that is not yet near'}.\n"
        "Go on with state=result.state, raise max_iter or tol, or pass tol=0 to run a fixed "
        "number.",
        ConvergenceWarning,
    )
