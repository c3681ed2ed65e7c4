"""FISTA: forward-backward steps with Nesterov's momentum, and two ways to restart it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held, one_of
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, real_like
from lazytensor.solvers import _problem
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import Options
from lazytensor.solvers._proximal_gradient import Progress, ProximalGradient
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    y: Tensor
    t: Any
    progress: Progress


@dataclass(frozen=True)
class Fista(ProximalGradient):
    name: ClassVar[str] = "fista"

    restarts: bool

    def suits_denoiser(self) -> bool:
        return not self.backtracking

    def first(self, x: Tensor, progress: Progress) -> Iterate:
        return Iterate(x, x, real_like(1, x), progress)

    def step(self, carry: Iterate) -> Iterate:
        """Beck and Teboulle (2009), equations 4.1 to 4.3."""
        move, progress = self.descend(carry.y, carry.x, carry.progress)
        x, t = move.x, (1 + lt.sqrt(1 + 4 * carry.t**2)) / 2
        y = x + (carry.t - 1) / t * (x - carry.x)
        if self.restarts:
            # O'Donoghue and Candès (2015). It acts on the next y, so that this one needs no pass
            # of its own after the sum.
            t = lt.where(inner(move.y - x, x - carry.x) > 0, 1, t)
        return Iterate(x, y, t, self.watched(progress, move, y))


class GreedyIterate(NamedTuple):
    x: Tensor
    y: Tensor
    safe_step: Any
    first_stride: Any
    progress: Progress


@dataclass(frozen=True)
class GreedyFista(ProximalGradient):
    name: ClassVar[str] = "fista"

    def first(self, x: Tensor, progress: Progress) -> GreedyIterate:
        bold = progress._replace(tau=1.3 * progress.tau)
        return GreedyIterate(x, x, progress.tau, real_like(0, x), bold)

    def moved(self, carry: GreedyIterate, x: Tensor, cost: Tensor) -> Any:
        safe = carry.progress._replace(tau=carry.safe_step)
        return super().moved(carry._replace(progress=safe), x, cost)

    def invariants(self, carry: GreedyIterate) -> tuple[Any, ...]:
        return carry.progress.scale, carry.safe_step

    def step(self, carry: GreedyIterate) -> GreedyIterate:
        """Liang, Luo and Schönlieb (2022), greedy FISTA with its safeguard."""
        move, progress = self.descend(carry.y, carry.x, carry.progress)
        x, stride = move.x, norm(move.x - carry.x)
        y = lt.where(inner(move.y - x, x - carry.x) >= 0, x, x + (x - carry.x))
        progress = self.watched(progress, move, y)
        first = _problem.positive_or(carry.first_stride, stride)
        shorter = lt.maximum(0.96 * progress.tau, carry.safe_step)
        tau = lt.where(stride >= 1.1 * first, shorter, progress.tau)
        return GreedyIterate(x, y, carry.safe_step, first, progress._replace(tau=tau))


@public
def fista(
    f: Any,
    g: Any,
    x0: Any,
    *,
    step: Any = None,
    restart: str | None = "adaptive",
    backtracking: bool | None = None,
    real: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Minimises f + g, for a smooth f and a g that has a prox or is None.

    The residual is the norm of the gradient mapping over that of f's gradient at zero. `options`
    are those of `iterate`.

    Args:
        step: By default 1/L, for the Lipschitz constant L of f's gradient.
        restart: "adaptive", "greedy" (which starts from 1.3 times the step) or None.
        backtracking: Searches for the step at each iteration. That is the default if L is unknown.
        real: Keeps a real x0 real where the gradient is complex.
    """
    if one_of(("adaptive", "greedy", None), restart, "restart") != "greedy":
        method: Method = Fista(*Fista.arguments(f, g, step, backtracking, real), bool(restart))
    elif backtracking:
        raise ValueError('restart="greedy" sets its own steps, so it cannot backtrack.')
    else:
        method = GreedyFista(*GreedyFista.arguments(f, g, step, False, real))
    return run(method, held(x0, "x0"), options)
