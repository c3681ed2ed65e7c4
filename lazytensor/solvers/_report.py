"""Everything that a solver tells the user: its progress bar and its warnings."""

import math
import sys
import time
from typing import Any

from lazytensor._language.errors import warn
from lazytensor.solvers._loop import GREW, NOT_FINITE, Method
from lazytensor.solvers._result import MEASURED_AT, ConvergenceWarning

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


def warn_of_divergence(method: Method, fault: int, iterations: int) -> None:
    reason = {
        NOT_FINITE: f"a value is NaN or has overflowed.\n{method.advice}",
        GREW: f"its residual grew more than {method.growth:g} times.\n{method.advice}",
    }.get(fault, method.fault_text)
    warn(f"{method.name} diverged at iteration {iterations}: {reason}", ConvergenceWarning)


def warn_of_limit(method: Method, iterations: int, residual: float, tol: float) -> None:
    warn(
        f"{method.name} reached max_iter after {iterations} iterations, with the residual "
        f"{residual:.3g} above tol={tol:g}.\n"
        "Go on with state=result.state, raise max_iter or tol, or pass tol=0 to run a fixed "
        "number.",
        ConvergenceWarning,
    )
