"""A stabilised explicit step of order 5, for the mild stiffness of diffusion.

It extrapolates from 1 to 5 substeps of a damped Chebyshev method of first order: Martín-Vaquero and
Kleefeld, J. Comput. Appl. Math. 356 (2019). With s stages that is stable for real h λ down to
-0.98 s², so the work grows only as the root of the stiffness, and the memory not at all.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._linear import Jacobian
from lazytensor.ode._trials import Field, Point, Trial

ORDER = 5
SUBSTEPS = [(i, j) for j in range(1, ORDER + 1) for i in range(j)]  # number i, of j in all
DAMPING, REACH = 1.92, 0.98
PRODUCTS, MARGIN = 24, 1.15  # of the power method, and for what it and a step may leave out
MOST_STAGES = 2000  # a step that needs more is unstable, and so rejected


def _extrapolation(counts: range) -> Any:
    """The weights of the ends of the sequences that have these counts."""
    weights = {j: math.prod(j / (j - k) for k in counts if k != j) for j in counts}
    return np.array([weights.get(j, 0) * (i + 1 == j) for i, j in SUBSTEPS])


@functools.cache
def table() -> Any:
    """For each substep: i, j, and the weights of its result in the change, error and bulge.

    A result's change is a series in θ = (i + 1) / j and η = 1 / j, whose part without η is the
    solution's. Fitting that needs no slopes, which would magnify the errors in stiff modes.
    """
    i, j = np.array(SUBSTEPS, float).T
    powers = [(a, b) for b in range(ORDER - 1) for a in range(1, ORDER - b)]
    terms = np.stack([((i + 1) / j) ** a / j**b for a, b in powers], 1)
    trust = j**3
    series = (np.linalg.pinv(trust[:, None] * terms) * trust)[: ORDER - 1]
    change = _extrapolation(range(1, ORDER + 1))
    error = change - _extrapolation(range(2, ORDER + 1))
    return np.stack([i, j, change, error, *(-series[m:].sum(0) for m in range(1, ORDER - 1))], 1)


def stages(stiffness: Tensor) -> Tensor:
    """For h |λ|."""
    return lt.fmax(lt.ceil(lt.sqrt(MARGIN / REACH * stiffness)), 1)


def cost(stiffness: Tensor) -> Tensor:
    """In evaluations of the right-hand side."""
    return len(SUBSTEPS) * (stages(stiffness) + 3) + 2 * PRODUCTS


class _Stage(NamedTuple):
    y: Tensor
    earlier: Tensor
    c: Tensor  # its time, as a fraction of the substep
    c_earlier: Tensor
    ratio: Tensor  # of the Chebyshev polynomials of this degree and the next
    mu: Tensor
    nu: Tensor


def _substep(f: Field, t: Tensor, y: Tensor, h: Tensor, s: Tensor) -> Tensor:
    """Verwer, Appl. Numer. Math. 22 (1996), as the three-term recurrence of the polynomials."""
    w0 = 1 + DAMPING / s**2
    angle = lt.arccosh(w0)
    w1 = lt.sinh(angle) / (s * lt.tanh(s * angle))

    def following(_: Tensor, stage: _Stage) -> _Stage:
        y, earlier, c, c_earlier, ratio, mu, nu = stage
        new = y + nu * (y - earlier) + (mu * h) * f(t + c * h, y)
        later = 1 / (2 * w0 - ratio)
        c_new = c + nu * (c - c_earlier) + mu
        return _Stage(new, y, c_new, c, later, 2 * w1 * later, ratio * later)

    zero = lt.zeros_like(w0)
    first = _Stage(y, y, zero, zero, 1 / w0, w1 / w0, zero)
    last: _Stage = lt.fori_loop(0, s.astype(int), following, first)
    return last.y


def eserk5(weights: Tensor, f: Field, start: Point, h: Tensor) -> Trial:
    """`weights` is the `table`."""
    jacobian, dtype = Jacobian(f, start.t, start.y), start.y.dtype
    radius = lt.stop_gradient(jacobian.radius(PRODUCTS))
    s = lt.stop_gradient(lt.minimum(stages(abs(h) * radius), MOST_STAGES))
    y0 = start.y.astype(np.result_type(dtype, np.float64))  # the recurrence magnifies rounding

    def slope(t: Tensor, y: Tensor) -> Tensor:
        return f(t, y.astype(dtype))

    def added(k: Tensor, carry: tuple[Tensor, list[Tensor]]) -> tuple[Tensor, list[Tensor]]:
        (y, sums), (i, j, *own) = carry, weights[k]
        y = _substep(slope, start.t + i / j * h, lt.where(i == 0, y0, y), h / j, s)
        return y, [total + weight * (y - y0) for total, weight in zip(sums, own, strict=True)]

    _, sums = lt.fori_loop(0, len(SUBSTEPS), added, (y0, [lt.zeros_like(y0)] * ORDER))
    end, error, *bulge = (x.astype(dtype) for x in (y0 + sums[0], *sums[1:]))
    return Trial(end, f(start.t + h, end), error, tuple(bulge), *jacobian.as_mode(radius))
