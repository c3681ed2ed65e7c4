"""The proximal optimised gradient method, whose worst case is twice as good as FISTA's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, ratio, real_like
from lazytensor.solvers import _problem
from lazytensor.solvers._driver import run
from lazytensor.solvers._options import Options
from lazytensor.solvers._proximal_gradient import Move, Progress, ProximalGradient
from lazytensor.solvers._result import Result

_DAMPING = 0.8  # of the over-relaxation, each time that it makes the gradient change sides


class Iterate(NamedTuple):
    x: Tensor
    u: Tensor  # the gradient step
    z: Tensor  # what the prox took
    y: Tensor  # the step along the composite gradient
    composite: Tensor  # the gradient of f, plus a subgradient of g
    t: Any
    zeta: Any
    sigma: Any
    progress: Progress


@dataclass(frozen=True)
class Pogm(ProximalGradient):
    name: ClassVar[str] = "pogm"

    def first(self, x: Tensor, progress: Progress) -> Iterate:
        one = real_like(1, x)
        return Iterate(x, x, x, x, lt.zeros_like(x), one, one, one, progress)

    def step(self, old: Iterate) -> Iterate:
        """Kim and Fessler (2018), POGM' with gradient restart and decreasing momentum."""
        tau, (value, gradient) = old.progress.tau, self.evaluate(old.x)
        u = old.x - tau * gradient
        t = (1 + lt.sqrt(1 + 4 * old.t**2)) / 2
        beta, gamma = (old.t - 1) / t, old.sigma * old.t / t
        z = u + beta * (u - old.u) + gamma * (u - old.x) - beta * tau / old.zeta * (old.x - old.z)
        zeta = tau * (1 + beta + gamma)
        x, penalty = _problem.prox_and_cost(self.g, z, zeta)
        composite = gradient + (z - x) * (1 / zeta)
        y = old.x - tau * composite

        restarts = inner(composite, y - old.y) > 0
        sigma = lt.where(inner(composite, old.composite) < 0, _DAMPING * old.sigma, old.sigma)
        t, sigma = lt.where(restarts, 1, t), lt.where(restarts, 1, sigma)

        move = Move(old.x, value, gradient, x, penalty, self.f)
        progress = self.watched(move.measured(old.progress), move, x)
        # The two parts of the composite gradient are taken at points that must have met too.
        residual = lt.maximum(progress.residual, ratio(norm(composite), move.scale(progress)))
        return Iterate(x, u, z, y, composite, t, zeta, sigma, progress._replace(residual=residual))


@public
def pogm(
    f: Any, g: Any, x0: Any, *, step: Any = None, real: bool = False, **options: Unpack[Options]
) -> Result:
    """Minimises f + g, often in fewer iterations than `fista`, whose arguments it takes."""
    return run(Pogm(*Pogm.arguments(f, g, step, False, real)), held(x0, "x0"), options)
