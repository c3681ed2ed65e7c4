"""One step of each method for Itô equations, and the Brownian increments that it takes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._trials import Field, like_state
from lazytensor.random._draws import counted_normals


class Equation(NamedTuple):
    """dy = drift dt + diffusion dW."""

    drift: Field
    diffusion: Field
    is_matrix: bool  # or else each state has a noise of its own

    def moved(self, g: Tensor, w: Tensor) -> Tensor:
        """The effect of these increments, given a value of the diffusion."""
        return lt.sum(g * w, -1) if self.is_matrix else g * w


class Noise(NamedTuple):
    """Independent standard normal values, for one step."""

    end: Tensor  # the increment of W, over the root of the step
    area: Tensor  # which decides the integral of W

    @staticmethod
    def of(key: Tensor, number: Tensor, like: Tensor) -> "Noise":
        return Noise(*counted_normals(key, number, like.shape, like.dtype))


def _euler(equation: Equation, t: Tensor, y: Tensor, step: Tensor, noise: Noise) -> Tensor:
    """Maruyama (1955)."""
    h = like_state(step, y)
    spread = equation.moved(equation.diffusion(t, y), lt.sqrt(h) * noise.end)
    return y + h * equation.drift(t, y) + spread


def _sriw1(equation: Equation, t: Tensor, y: Tensor, step: Tensor, noise: Noise) -> Tensor:
    """Rößler, SIAM J. Numer. Anal. 48 (2010), scheme SRI1W1."""
    (f, g, _), h, x = equation, like_state(step, y), noise.end

    def moved(value: Tensor, w: Tensor | int = 1) -> Tensor:
        return equation.moved(value, lt.sqrt(h) * lt.asarray(w, x.dtype))

    # The iterated integrals I(1,1) / h, I(1,0) / h^1.5 and I(1,1,1) / h^1.5.
    twice, area = (x * x - 1) / 2, (x + noise.area * (1 / math.sqrt(3))) / 2
    thrice = (x * x - 3) * x * (1 / 6)

    f1, g1 = h * f(t, y), g(t, y)
    f2 = h * f(t + 0.75 * step, y + 0.75 * f1 + moved(g1, 1.5 * area))
    g2 = g(t + step / 4, y + f1 / 4 + moved(g1) / 2)
    g3 = g(t + step, y + f1 - moved(g1))
    g4 = g(t + step / 4, y + f1 / 4 + moved(-5 * g1 + 3 * g2 + g3 / 2))
    # In differences, so that a constant diffusion is not rounded.
    d2, d3, d4 = (g2 - g1) * (1 / 3), (g3 - g1) * (1 / 3), g4 - g1
    return (
        y
        + (f1 + 2 * f2) * (1 / 3)
        + moved(g1, x)
        + moved(4 * d2 + 2 * d3, x - area)
        + moved(4 * d2 - d3, twice)
        + moved(5 * d2 - 2 * d3 + d4, thrice)
    )


Stepper = Callable[[Equation, Tensor, Tensor, Tensor, Noise], Tensor]
STEPPERS: dict[str, Stepper] = {"euler": _euler, "sriw1": _sriw1}


def bridged(
    equation: Equation, t: Tensor, ends: tuple[Tensor, Tensor], h: Tensor, theta: Tensor, x: Tensor
) -> Tensor:
    """The state within a step. A chord alone would have too little variance."""
    (first, last), theta = ends, like_state(theta, x)
    width = lt.stop_gradient(lt.sqrt(lt.maximum(like_state(h, x) * theta * (1 - theta), 0)))
    inside = (
        first + theta * (last - first) + equation.moved(equation.diffusion(t, first), width * x)
    )
    return lt.where(theta >= 1 - np.finfo(x.dtype).eps, last, inside)
