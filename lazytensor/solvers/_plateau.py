"""Tells a plateau from a minimum. On both, the gradient is as good as zero.

On a plateau some variable has ceased to matter, as does the place of a peak that is far from the
data. What curvature is left there is no guide, so the function's values are asked.
"""

from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor.solvers._newton import Model
from lazytensor.solvers._scaling import SMALL, noise

_RISE = 1e4  # roundings, by which a test step would raise the objective at a minimum
_DECADES = 9  # either side of 1, in which points elsewhere are drawn
_DRAWS = 3  # in each


def stranded(model: Model, rounding: Tensor) -> Any:
    """For each variable: whether it is on a plateau."""
    problem, x = model.problem, model.x
    if problem.f._has("convex") or x.size > SMALL or not problem.is_separable:
        return lt.zeros(x.shape, bool)
    is_flat = _is_flat(model, rounding) & (model.free(lt.ones_like(x)) != 0)
    is_exact = abs(model.value) <= _RISE**0.5 * rounding  # as a fit may be, with terms to spare

    def probed(k: Tensor, is_found: Tensor) -> Any:
        elsewhere = noise(x, k) * (10.0 ** (k // _DRAWS - _DECADES)).astype(x.real.dtype)
        value, slope = problem.value_and_grad(elsewhere)
        matters = is_flat.all() | lt.any(is_flat & lt.isfinite(slope) & (slope != 0))
        return is_found | lt.where(is_exact, value < model.value - rounding, matters)

    return is_flat & lt.fori_loop(0, is_flat.any() * _DRAWS * (2 * _DECADES + 1), probed, False)


def _is_flat(model: Model, rounding: Tensor) -> Any:
    """For each variable: whether two steps, both to one side, leave f as it is.

    At a saddle, such as that of a product at zero, they do so too. But there a step of all those
    variables at once changes f by the same modest amount either way.
    """
    x, steps = model.x, model.d * lt.sqrt(_RISE * rounding)
    places, shares = lt.arange(x.size).reshape(x.shape), lt.array([1, -1, 3, -3], steps.dtype)
    count = len(shares) * x.size

    def are_flat(values: Tensor) -> Any:
        is_same = abs(values[1 : 1 + count] - values[0]) <= rounding
        return is_same.reshape(*x.shape, 2, 2).all(-2).any(-1)

    def tried(k: Tensor, values: Tensor) -> Any:
        """No variable, then each in turn, then all that are flat. One loop holds one copy of f."""
        variable, share = (k - 1) // len(shares), shares[(k - 1) % len(shares)]
        moves = lt.where(variable < x.size, places == variable, are_flat(values))
        return values.at[k].set(model.problem.f._value(x + lt.where(moves, share * steps, 0)))

    values = lt.fori_loop(0, count + 3, tried, lt.zeros(count + 3, steps.dtype))
    ahead, behind = values[-2:] - values[0]
    is_modest = (rounding < abs(ahead)) & (abs(ahead) < x.size**2 * _RISE * rounding)
    return are_flat(values) & ~(is_modest & (abs(ahead - behind) < abs(ahead) / 2))
