"""What forward-backward, FISTA and POGM share: their step, its length, and what it reveals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import lazytensor as lt
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, products, ratio, real_like, squared_norm
from lazytensor.prox._term import Term
from lazytensor.solvers import _implicit, _problem
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective

_MOST_HALVINGS = 100
_REGROWTH = 1.1  # so that a step recovers from a poor guess, or from a steep region


class Progress(NamedTuple):
    """The numbers that go with an iterate."""

    tau: Any
    scale: Any  # of the gradient
    residual: Any
    cost: Any
    ceiling: Any  # which f stays below at the next point, unless the step is too long
    is_too_long: Any


@dataclass(frozen=True)
class ProximalGradient(Minimiser):
    """Minimises f + g. Its carry has an `x` and a `progress`."""

    growth: ClassVar[float] = 1e4
    advice: ClassVar[str] = (
        "Check the data for NaN. If `step` was given, it may be too long: leave it out."
    )
    fault_text: ClassVar[str] = (
        "the step is too long for the curvature of f.\nLeave `step` out, or shorten it to 1/L for "
        "a gradient with Lipschitz constant L. With backtracking, check that f is smooth at x0."
    )

    f: Term
    g: Term
    given_step: Any
    backtracking: bool
    real: bool

    @staticmethod
    def arguments(
        f: Any, g: Any, step: Any, backtracking: bool | None, real: bool
    ) -> tuple[Term, Term, Any, bool, bool]:
        f, g = _problem.term_or_zero(f, "f"), _problem.term_or_zero(g, "g")
        is_unknown = step is None and f._has("smooth") and not f._has("lipschitz")
        if is_unknown and backtracking is False:
            raise ValueError(
                f"The gradient of {f!r} has no known Lipschitz constant.\n"
                "Give `step`, or use fista with backtracking."
            )
        return f, g, _problem.optional_step(step, "step"), is_unknown or bool(backtracking), real

    def measured(self, backend: str | None) -> ProximalGradient:
        if self.given_step is not None:
            return self
        return replace(self, f=_problem.measured(self.f, backend))

    def first_progress(self, x: Tensor) -> Progress:
        if self.given_step is not None:
            tau = real_like(self.given_step, x)
        elif self.f._has("lipschitz"):
            tau = 1 / _problem.positive_or(_problem.lipschitz(self.f, x), 1)
        else:
            tau = _problem.first_step(*self.evaluate(x), x)
        unknown, no = real_like(lt.inf, x), lt.zeros((), bool)
        return Progress(tau, _problem.gradient_scale(self.f, x), unknown, unknown, unknown, no)

    def first(self, x: Tensor, progress: Progress) -> Any:
        """A carry with no momentum."""
        raise NotImplementedError

    def start(self, x0: Any) -> Any:
        return self.first(x := inexact(x0), self.first_progress(x))

    def objective(self, carry: Any) -> Objective:
        return Objective.of([self.f, self.g], [], carry.progress.tau, self.real)

    def differentiable(self, carry: Any, outcome: _implicit.Outcome) -> Any:
        """A user's map may be no prox: its fixed point minimises nothing, and moves with tau."""
        problem = self.objective(carry)
        if problem.splits or not problem.holds(lt.prox.Custom):
            return super().differentiable(carry, outcome)
        tau = carry.progress.tau
        if self.given_step is not None and not self.backtracking:
            tau = tau * real_like(self.given_step / lt.stop_gradient(self.given_step), tau)

        def step(x: Tensor) -> Any:
            return self.g._prox(x - tau * self.evaluate(x)[1], tau)

        return _implicit.of_iteration(step, carry.x, carry.x, outcome)

    def moved(self, carry: Any, x: Tensor, cost: Tensor) -> Any:
        return self.first(x, carry.progress._replace(cost=cost, ceiling=real_like(lt.inf, x)))

    def invariants(self, carry: Any) -> tuple[Any, ...]:
        return carry.progress.scale, *[carry.progress.tau] * (not self.backtracking)

    def evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _problem.value_and_grad(self.f, x, self.real)

    def descend(self, y: Tensor, last: Tensor, before: Progress) -> tuple[Move, Progress]:
        """The forward-backward step from `y`, or from `last` if `y` has left the domain of f."""
        value, gradient = self.evaluate(y)
        tau = before.tau
        if self.backtracking:
            y, value, gradient = lt.cond(
                lt.isfinite(value),
                lambda: (y, value, gradient),
                lambda: (last, *self.evaluate(last)),
            )
            tau, failed = lt.stop_gradient(self._search(y, value, gradient, before))
            before = before._replace(tau=tau, is_too_long=failed)
        x, penalty = _problem.prox_and_cost(self.g, y - tau * gradient, tau)
        move = Move(y, value, gradient, x, penalty, self.f)
        return move, move.measured(before)

    def _search(self, y: Tensor, value: Tensor, gradient: Tensor, before: Progress) -> Any:
        """Halves the step until f is below its model: Beck and Teboulle (2009), equation 3.2.

        Near the solution the values of f differ by less than their rounding, so the curvature is
        also read from the gradients, as by Becker, Candès and Grant (2011).
        """

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            tau = state[0] / 2
            x = self.g._prox(y - tau * gradient, tau)
            (reached, slope), d = self.evaluate(x), x - y
            allowed = squared_norm(d) / tau
            model = value + inner(gradient, d) + allowed / 2
            fits = reached <= model + _problem.rounding_of(value, before.scale, norm(y))
            fits &= (inner(slope - gradient, d) <= allowed) & lt.isfinite(reached)
            return tau, fits, state[2] + 1

        has_moved = (before.residual > 0) & (before.residual < lt.inf)
        start = 2 * lt.where(has_moved, _REGROWTH * before.tau, before.tau), False, 0
        tau, fits, _ = lt.while_loop(
            lambda state: ~state[1] & (state[2] < _MOST_HALVINGS), attempt, start, _MOST_HALVINGS
        )
        return tau, ~fits

    def watched(self, progress: Progress, move: Move, following: Tensor) -> Progress:
        """Checks a step that the user chose, as constraints can keep a bad one from overflowing.

        If f bends by more than 2 / tau between two points, no method converges with that step.
        """
        if self.given_step is None or self.backtracking:
            return progress
        d, tau = following - move.y, progress.tau
        size = norm(move.x)
        rounding = _problem.rounding_of(move.value, move.scale(progress), size)
        ceiling = move.value + lt.sum(products(d, move.gradient + d * (1 / tau))) + rounding
        # A step so short that it is lost in the rounding of x proves nothing.
        unseen = 0.1 * float(lt.finfo(size.dtype).eps) * ratio(size / tau, move.scale(progress))
        return progress._replace(
            residual=lt.maximum(progress.residual, lt.stop_gradient(unseen)),
            ceiling=ceiling,
            is_too_long=move.value > progress.ceiling,
        )

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        return {"residual": new.progress.residual, "cost": new.progress.cost}

    def fault(self, new: Any) -> Any:
        return new.progress.is_too_long


class Move(NamedTuple):
    """From y, where f has this value and gradient, to x, where g has this penalty."""

    y: Tensor
    value: Tensor
    gradient: Tensor
    x: Tensor
    penalty: Tensor
    f: Term

    def scale(self, progress: Progress) -> Any:
        return _problem.residual_scale(self.f, progress.scale, norm(self.x), progress.tau)

    def measured(self, progress: Progress) -> Progress:
        """The cost is the model that the step minimised, which needs no further evaluation of f."""
        d, tau = self.x - self.y, progress.tau
        cost = self.value + inner(self.gradient, d) + squared_norm(d) / (2 * tau) + self.penalty
        residual = ratio(norm(d) / tau, self.scale(progress))
        return progress._replace(residual=lt.stop_gradient(residual), cost=cost)
