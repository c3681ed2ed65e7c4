"""Every workload by size and name, its answer in eager NumPy, and the test of agreement."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from benchmarks import varied_workloads, workloads
from benchmarks.workloads import Arrays, Workload

SIZES = {
    "full": workloads.WORKLOADS | varied_workloads.WORKLOADS,
    "small": workloads.SMALL | varied_workloads.SMALL,
    "odd": workloads.ODD | varied_workloads.ODD,
}
REFERENCE = list(workloads.WORKLOADS)
ADDED = list(varied_workloads.WORKLOADS)
NAMES = REFERENCE + ADDED

# Reordered sums round differently, and up to 5,000 iterations amplify that.
TOLERANCE = {"float32": 1e-3, "float64": 1e-6, "complex64": 1e-3, "complex128": 1e-6, "int64": 0}


class Problem(NamedTuple):
    """A workload with its arrays made."""

    name: str
    step: Callable[[Any, Arrays, Arrays], Arrays]
    iterations: int
    state: Arrays
    data: Arrays

    @classmethod
    def of(cls, name: str, workload: Workload) -> "Problem":
        return cls(name, workload.step, workload.iterations, *workload.make())

    def eager(self, xp: Any = np) -> Arrays:
        """The final state, from a Python loop."""
        state = self.state
        for _ in range(self.iterations):
            state = self.step(xp, state, self.data)
        return state

    def jit(self, backend: str, donate: bool = False) -> Any:
        """The whole loop as a lazytensor function of `(state, data)`."""
        step, iterations = self.step, self.iterations

        def solve(state, data):
            return lt.fori_loop(0, iterations, lambda _, state: step(lt, state, data), state)

        return lt.jit(solve, backend=backend, donate="state" if donate else ())


def load(name: str, size: str = "full") -> Problem:
    return Problem.of(name, SIZES[size][name])


def check_agreement(result: Arrays, expected: Arrays, tolerance: dict = TOLERANCE) -> None:
    """Raises unless the types match, and the errors are small beside each array's largest value."""
    for k, (ours, theirs) in enumerate(zip(result, expected, strict=True)):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise ValueError(
                f"result {k} is {ours.dtype}{list(ours.shape)}, "
                f"but NumPy's is {theirs.dtype}{list(theirs.shape)}"
            )
        error, scale = np.max(abs(ours - theirs)), np.max(abs(theirs))
        if not error <= tolerance[theirs.dtype.name] * scale:  # NaN must fail too
            raise ValueError(f"result {k} is {error:.2g} from NumPy's, which reaches {scale:.2g}")
