"""The parameter sweeps that the ODE solvers are timed on, and how their answers are judged."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

JUDGED = 16  # members, evenly spaced, whose answers are compared with SciPy's


# Each gives a tuple, which every contender's tracer or compiler takes as it stands.
def lorenz(t, y, rho):
    return 10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]


def robertson(t, y, rate):
    slow, fast, back = rate * y[0], 3e7 * y[1] * y[1], 1e4 * y[1] * y[2]
    return back - slow, slow - back - fast, fast


def van_der_pol(t, y, mu):
    return y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]


def lotka_volterra(t, y, growth):
    return growth * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]


def rossler(t, y, c):
    return -y[1] - y[2], y[0] + 0.2 * y[1], 0.2 + y[2] * (y[0] - c)


def kepler(t, y, mass):
    pull = mass / (y[0] * y[0] + y[1] * y[1]) ** 1.5
    return y[2], y[3], -pull * y[0], -pull * y[1]


class Sweep(NamedTuple):
    """Its answer for a member is the last state, or with `gradient` the derivative of that
    state's sum by the parameter.
    """

    rhs: Callable
    end: float
    y0: tuple[float, ...]
    parameters: np.ndarray
    target: float  # the error that every contender must achieve
    floor: float = 1.0  # a smaller state counts as this large; also atol / rtol
    gradient: bool = False

    def judged(self) -> np.ndarray:
        return np.linspace(0, len(self.parameters) - 1, JUDGED).round().astype(int)

    def exact(self) -> np.ndarray:
        """The answers of the judged members."""
        chosen, state = self.parameters[self.judged()], self._last_state
        if self.gradient:  # by a complex step, which loses no digits
            return np.array([state("DOP853", p + 1e-20j).sum().imag * 1e20 for p in chosen])
        return np.array([state("LSODA", p) for p in chosen])

    def _last_state(self, method: str, p: complex) -> np.ndarray:
        solve = functools.partial(solve_ivp, rtol=1e-12, atol=1e-12 * self.floor, args=(p,))
        return solve(self.rhs, (0, self.end), np.array(self.y0, type(p)), method).y[:, -1]

    def error(self, answers: np.ndarray, exact: np.ndarray) -> float:
        return float(np.sqrt(np.mean(((answers - exact) / (self.floor + abs(exact))) ** 2)))


def lorenz_sweep(members: int, gradient: bool = False) -> Sweep:
    """As in Utkarsh et al., Comput. Methods Appl. Mech. Eng. 419 (2024)."""
    rho = np.linspace(0, 21, members)
    return Sweep(lorenz, 1.0, (1.0, 0.0, 0.0), rho, 1e-8, gradient=gradient)


def lotka_volterra_sweep(members: int) -> Sweep:
    return Sweep(lotka_volterra, 10.0, (1.0, 1.0), np.linspace(0.5, 2.5, members), 1e-6)


def rossler_sweep(members: int) -> Sweep:
    return Sweep(rossler, 15.0, (1.0, 1.0, 1.0), np.linspace(2, 6, members), 1e-6)


def kepler_sweep(members: int) -> Sweep:
    """From a circle to an eccentricity of a half."""
    return Sweep(kepler, 6.0, (1.0, 0.0, 0.0, 1.0), np.linspace(1, 2, members), 1e-6)


def robertson_sweep(members: int) -> Sweep:
    return Sweep(robertson, 1e5, (1.0, 0.0, 0.0), np.geomspace(0.004, 0.4, members), 1e-6, 1e-4)


def van_der_pol_sweep(members: int) -> Sweep:
    return Sweep(van_der_pol, 50.0, (2.0, 0.0), np.geomspace(1, 1000, members), 1e-6)
