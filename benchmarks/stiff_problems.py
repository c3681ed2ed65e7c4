"""The large stiff systems that are timed, in plain NumPy, and the sparsity that SciPy is told."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class System(NamedTuple):
    rhs: Callable
    y0: np.ndarray
    end: float
    sparsity: Any


def _two_species(neighbours: Any) -> Any:
    own = sparse.eye_array(neighbours.shape[0])
    return sparse.block_array([[neighbours + own, own], [own, neighbours + own]]).tocsc()


def brusselator_2d(side: int) -> System:
    """Hairer and Wanner, Solving ODEs II, section IV.10: periodic, with a source from t = 1.1.

    The diffusion constant is 10, as in SciML's benchmarks.
    """
    x, z = np.meshgrid(*[np.linspace(0, 1, side)] * 2, indexing="ij")
    source, rate = 5.0 * ((x - 0.3) ** 2 + (z - 0.6) ** 2 <= 0.01), 10.0 * (side - 1) ** 2

    def diffused(u):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        return rate * (around - 4 * u)

    def rhs(t, y, p):
        u, v = y
        made = u * u * v - 3.4 * u
        return np.stack([diffused(u) + 1 + made - u + source * (t >= 1.1), diffused(v) - made])

    ring = sparse.diags_array([1.0] * 4, offsets=[1 - side, -1, 1, side - 1], shape=(side, side))
    y0 = np.stack([22 * (z * (1 - z)) ** 1.5, 27 * (x * (1 - x)) ** 1.5])
    return System(rhs, y0, 11.5, _two_species(sparse.kronsum(ring, ring)))


def brusselator_1d(cells: int) -> System:
    """Hairer and Wanner, Solving ODEs II, section IV.1, with one species after the other."""
    x, rate = np.arange(1, cells + 1) / (cells + 1), (cells + 1) ** 2 / 50

    def diffused(u, edge):
        padded = np.concatenate([[edge], u, [edge]])
        return rate * (padded[2:] + padded[:-2] - 2 * u)

    def rhs(t, y, p):
        u, v = y[:cells], y[cells:]
        made = u * u * v - 3 * u
        return np.concatenate([diffused(u, 1.0) + 1 + made - u, diffused(v, 3.0) - made])

    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(cells, cells))
    y0 = np.concatenate([1 + np.sin(2 * np.pi * x), np.full(cells, 3.0)])
    return System(rhs, y0, 10.0, _two_species(line))
