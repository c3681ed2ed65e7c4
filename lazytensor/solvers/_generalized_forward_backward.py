"""Forward-backward splitting for several terms that each have a prox."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import ratio, root, squared_norm, total
from lazytensor.prox._algebra import Sum, summands
from lazytensor.prox._term import as_term
from lazytensor.solvers import _problem
from lazytensor.solvers._driver import run
from lazytensor.solvers._objective import Objective, Split
from lazytensor.solvers._options import Options
from lazytensor.solvers._proximal_gradient import Move, Progress, ProximalGradient
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    z: tuple[Tensor, ...]
    progress: Progress


@dataclass(frozen=True)
class GeneralizedForwardBackward(ProximalGradient):
    name: ClassVar[str] = "generalized_forward_backward"

    def first(self, x: Tensor, progress: Progress) -> Iterate:
        return Iterate(x, (x,) * len(summands(self.g)), progress)

    def objective(self, carry: Iterate) -> Objective:
        """At the solution, each prox has the subgradient that takes its z back to x."""
        tau, descent = carry.progress.tau, carry.x - carry.progress.tau * self.evaluate(carry.x)[1]
        sigma, pairs = 1 / (len(carry.z) * tau), zip(summands(self.g), carry.z, strict=True)
        splits = (Split(g, None, sigma * (descent - z), sigma) for g, z in pairs)
        return Objective.of([self.f], splits, tau, self.real)

    def step(self, old: Iterate) -> Iterate:
        """Raguet, Fadili and Peyré (2013), algorithm 1, with equal weights."""
        n, tau, (value, gradient) = len(old.z), old.progress.tau, self.evaluate(old.x)
        points, penalties = zip(
            *(
                _problem.prox_and_cost(g, 2 * old.x - z - tau * gradient, n * tau)
                for g, z in zip(summands(self.g), old.z, strict=True)
            ),
            strict=True,
        )
        z = tuple(z + (point - old.x) for z, point in zip(old.z, points, strict=True))
        move = Move(old.x, value, gradient, total(z) / n, total(penalties), self.f)

        progress = self.watched(move.measured(old.progress), move, move.x)
        spread = root(total(squared_norm(point - old.x) for point in points) / n)
        residual = lt.maximum(progress.residual, ratio(spread / tau, move.scale(progress)))
        return Iterate(move.x, z, progress._replace(residual=residual))


@public
def generalized_forward_backward(
    f: Any, g: Any, x0: Any, *, step: Any = None, real: bool = False, **options: Unpack[Options]
) -> Result:
    """Minimises f + g, where g is a sum or a list of terms. The other arguments are `fista`'s."""
    if isinstance(g, list | tuple):
        g = Sum(*(as_term(part, "Each of g") for part in g)) if g else None
    arguments = ProximalGradient.arguments(f, g, step, False, real)
    return run(GeneralizedForwardBackward(*arguments), held(x0, "x0"), options)
