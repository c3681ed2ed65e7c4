"""Forward-backward splitting, also known as the proximal gradient method and ISTA."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor.solvers._driver import run
from lazytensor.solvers._options import Options
from lazytensor.solvers._proximal_gradient import Progress, ProximalGradient
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    progress: Progress


@dataclass(frozen=True)
class ForwardBackward(ProximalGradient):
    name: ClassVar[str] = "forward_backward"

    def suits_denoiser(self) -> bool:
        return not self.backtracking

    def first(self, x: Tensor, progress: Progress) -> Iterate:
        return Iterate(x, progress)

    def step(self, carry: Iterate) -> Iterate:
        """Combettes and Wajs (2005), without relaxation."""
        move, progress = self.descend(carry.x, carry.x, carry.progress)
        return Iterate(move.x, self.watched(progress, move, move.x))


@public
def forward_backward(
    f: Any,
    g: Any,
    x0: Any,
    *,
    step: Any = None,
    backtracking: bool | None = None,
    real: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Minimises f + g by a gradient step on f and a prox of g. The arguments are `fista`'s."""
    method = ForwardBackward(*ForwardBackward.arguments(f, g, step, backtracking, real))
    return run(method, held(x0, "x0"), options)
