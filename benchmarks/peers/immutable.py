"""The steps that assign to slices, respelt for libraries whose arrays cannot be changed.

`xp.updated(array, index, value)` is the library's own way of making that assignment.
"""

import numpy as np

from benchmarks import varied_workloads


def _jacobi_3d_step(xp, state, data):
    (u,), (source,) = state, data
    inside = np.s_[1:-1, 1:-1, 1:-1]
    total = (
        u[:-2, 1:-1, 1:-1]
        + u[2:, 1:-1, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, 1:-1, :-2]
        + u[1:-1, 1:-1, 2:]
        + source[inside]
    )
    return (xp.updated(u, inside, total / 6),)


def _wave_step(xp, state, data):
    (previous, u), (courant, damping) = state, data
    inside = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    laplacian = xp.updated(xp.zeros_like(u), np.s_[1:-1, 1:-1], inside)
    return u, (2 * u - (1 - damping) * previous + courant**2 * laplacian) / (1 + damping)


_RESPELT = {
    varied_workloads.jacobi_3d_step: _jacobi_3d_step,
    varied_workloads.wave_step: _wave_step,
}


def without_assignment(step):
    return _RESPELT.get(step, step)


class Namespace:
    """A library's functions, with some added or replaced."""

    def __init__(self, library, **functions):
        vars(self).update(vars(library) | functions)
