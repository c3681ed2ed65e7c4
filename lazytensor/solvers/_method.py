"""`Method`: what an iterative algorithm tells the driver."""

from __future__ import annotations

from typing import Any, ClassVar

from lazytensor._language import nests
from lazytensor._language.tensor import Tensor
from lazytensor.solvers import _implicit
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._result import Result


class Method:
    """An iterative algorithm. A subclass is a frozen dataclass that holds the problem."""

    name: ClassVar[str]
    growth: ClassVar[float] = 1e8  # of the residual, beyond which the run has diverged
    advice: ClassVar[str] = "Check the data for NaN and infinities, and shorten any step."
    fault_text: ClassVar[str] = ""
    stall_text: ClassVar[str] = ""  # why it is stuck; with this, its own fault is a stall too
    result: ClassVar[type[Result]] = Result  # or a subclass, with a field for each of `findings`
    confirms: ClassVar[bool] = False  # the residual is an estimate, for `confirmed` to check
    remembers: ClassVar[bool] = False  # values of the problem, for `refreshed` to check

    def start(self, x0: Any) -> Any:
        """The first carry."""
        return x0

    def step(self, carry: Any) -> Any:
        raise NotImplementedError

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        """This iteration's entries of the history. "residual" is compared with `tol`."""
        return {"residual": new.residual, "cost": new.cost}

    def fault(self, new: Any) -> Any:
        """Whether the method knows that it has failed, for the reason in `fault_text`."""
        return False

    def is_stuck(self, carry: Any) -> Any:
        """Whether further steps are of no use. Unless it has converged, `stall_text` says why."""
        return False

    def refreshed(self, carry: Any) -> Any:
        """An earlier run's carry; or, if the problem has changed since, one that fits it."""
        raise NotImplementedError

    def confirmed(self, carry: Any) -> Any:
        """A carry to go on from, whose `residual` is exact."""
        raise NotImplementedError

    def solution(self, carry: Any) -> Any:
        return carry.x

    def findings(self, carry: Any) -> dict[str, Any]:
        """What its `result` has besides x."""
        return {}

    def extrapolates(self) -> bool:
        """Whether the residual is a step, which bounds the error only with its rate of fall."""
        return False

    def differentiable(self, carry: Any, outcome: _implicit.Outcome) -> Any:
        """The solution in a last carry, with the derivatives of a fixed point."""

        def step(carry: Any) -> Any:
            return self.step(nests.map_leaves(Tensor._detached, carry))

        return self.solution(_implicit.of_iteration(step, carry, outcome.start, outcome))

    def keeps_finite(self) -> bool:
        """Whether to undo a step that leaves NaN or infinity, at the price of two passes."""
        return False

    def ranks(self) -> Any:
        """The group that it sends messages to by itself, and not through distributed arrays."""
        return None


class Minimiser(Method):
    """A method that can say what it minimises, so that its carry's `x` can be reviewed."""

    is_fragile: ClassVar[bool] = False  # bad scaling alone can cause its faults

    def objective(self, carry: Any) -> Objective:
        raise NotImplementedError

    def invariants(self, carry: Any) -> tuple[Any, ...]:
        """Numbers in the carry that `start` would give again, unless the problem has changed."""
        raise NotImplementedError

    def moved(self, carry: Any, x: Tensor, cost: Tensor) -> Any:
        """A carry that goes on from a better `x`."""
        raise NotImplementedError

    def differentiable(self, carry: Any, outcome: _implicit.Outcome) -> Any:
        x = _implicit.of_objective(self.objective(carry), carry.x, outcome)
        return self.solution(carry._replace(x=x))
