"""Standard initial-value problems. Each right-hand side runs on arrays and on tensors alike.

The end values are from the Test Set for IVP Solvers (Mazzia and Magherini, Bari, 2008), unless
a comment says otherwise. A problem without one is compared with SciPy at a tight tolerance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    rhs: Callable
    t_span: tuple
    y0: tuple
    p: tuple = ()
    y_end: tuple | None = None
    atol_over_rtol: float = 1.0

    def tolerances(self, rtol):
        return {"rtol": rtol, "atol": rtol * self.atol_over_rtol}


def robertson(t, y, p):
    slow, fast, back = p[0] * y[0], p[1] * y[1] * y[1], p[2] * y[1] * y[2]
    return np.stack([back - slow, slow - back - fast, fast])


def hires(t, y, p):
    bind = p[0] * y[5] * y[7]
    net = bind - 1.81 * y[6]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + p[1],
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bind + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        net,
        -net,
    ]


def van_der_pol(t, y, p):
    return [y[1], p[0] * (1 - y[0] * y[0]) * y[1] - y[0]]


def prothero_robinson(t, y, p):
    return -p[0] * (y - np.sin(t)) + np.cos(t)


def oregonator(t, y, p):
    return [
        77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * (y[0] - y[2]),
    ]


def kaps(t, y, p):
    return [-(p[0] + 2) * y[0] + p[0] * y[1] ** 2, y[0] - y[1] - y[1] ** 2]


def flame(t, y, p):
    return y * y * (1 - y)


def damped_rotation(t, y, p):
    """Enright, Hull and Lindberg's B5, with the eigenvalues -10 ± 100i."""
    return [
        -10 * y[0] + 100 * y[1],
        -100 * y[0] - 10 * y[1],
        -4 * y[2],
        -y[3],
        -y[4] / 2,
        -y[5] / 10,
    ]


def diffusing_brusselator(t, y, p):
    u, v = y[: len(y) // 2], y[len(y) // 2 :]

    def diffusion(x, edge):
        padded = np.pad(x, 1, constant_values=edge)
        return p[0] * (len(x) + 1) ** 2 * (padded[2:] - 2 * x + padded[:-2])

    made = u * u * v
    return np.concatenate([1 + made - 4 * u + diffusion(u, 1), 3 * u - made + diffusion(v, 3)])


def lorenz(t, y, p):
    return [p[0] * (y[1] - y[0]), p[1] * y[0] - y[1] - y[0] * y[2], y[0] * y[1] - p[2] * y[2]]


def brusselator(t, y, p):
    made = y[0] * y[0] * y[1]
    return [p[0] + made - (p[1] + 1) * y[0], p[1] * y[0] - made]


def pleiades(t, y, p):
    """Seven bodies of masses `p` in a plane: their x, their y, and the velocities."""
    positions = y[:14].reshape(2, 7)
    gaps = positions[:, None, :] - positions[:, :, None]
    r2 = gaps[0] ** 2 + gaps[1] ** 2 + np.eye(7)  # a body's gap to itself is zero anyway
    pulls = np.sum(np.stack(p) * gaps / (r2 * np.sqrt(r2)), axis=2)
    return np.concatenate([y[14:], pulls.ravel()])


def kepler(t, y, p):
    r2 = y[0] ** 2 + y[1] ** 2
    return np.concatenate([y[2:], -y[:2] / (r2 * np.sqrt(r2))])


def arenstorf(t, y, p):
    moon, earth = p[0], 1 - p[0]
    to_earth, to_moon = (
        ((y[0] + moon) ** 2 + y[1] ** 2) ** 1.5,
        ((y[0] - earth) ** 2 + y[1] ** 2) ** 1.5,
    )
    return [
        y[2],
        y[3],
        y[0] + 2 * y[3] - earth * (y[0] + moon) / to_earth - moon * (y[0] - earth) / to_moon,
        y[1] - 2 * y[2] - earth * y[1] / to_earth - moon * y[1] / to_moon,
    ]


def lotka_volterra(t, y, p):
    return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]


def rigid_body(t, y, p):
    return [y[1] * y[2], -y[0] * y[2], -0.51 * y[0] * y[1]]


def spring(t, y, p):
    return [y[1], -p[0] * p[0] * y[0]]


def epidemic(t, y, p):
    infections, recoveries = p[0] * y[0] * y[1], p[1] * y[1]
    return [-infections, infections - recoveries, recoveries]


_GRID = np.arange(1, 16) / 16
_ORBIT = 0.994, 0.0, 0.0, -2.00158510637908252  # closed: Hairer, Nørsett and Wanner, II.0
_ELLIPSE = 0.1, 0.0, 0.0, math.sqrt(19)  # of eccentricity 0.9 and period 2π

# fmt: off
STIFF = {
    "robertson": Problem(
        robertson, (0.0, 1e11), (1.0, 0.0, 0.0), (0.04, 3e7, 1e4),
        (2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050), 1e-10,
    ),
    "hires": Problem(
        hires, (0.0, 321.8122), (1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0057), (280.0, 0.0007),
        (7.371312573325668e-4, 1.442485726316185e-4, 5.888729740967575e-5, 1.175651343283149e-3,
         2.386356198831331e-3, 6.238968252742796e-3, 2.849998395185769e-3, 2.850001604814231e-3),
        1e-4,
    ),
    "van_der_pol": Problem(
        van_der_pol, (0.0, 2000.0), (2.0, 0.0), (1000.0,),
        (1.706167732170469, -8.928097010248125e-4), 1e-3,
    ),
    # These two have closed forms.
    "prothero_robinson": Problem(prothero_robinson, (0.0, 10.0), (0.0,), (1e4,), (math.sin(10),)),
    "kaps": Problem(kaps, (0.0, 2.0), (1.0, 1.0), (1e4,), (math.exp(-4), math.exp(-2))),
    "oregonator": Problem(oregonator, (0.0, 360.0), (1.0, 2.0, 3.0)),
    "flame": Problem(flame, (0.0, 2e4), (1e-4,), atol_over_rtol=1e-4),
    "damped_rotation": Problem(damped_rotation, (0.0, 20.0), (1.0,) * 6),
    "diffusing_brusselator": Problem(
        diffusing_brusselator, (0.0, 10.0), (*1 + np.sin(2 * np.pi * _GRID), *3 + 0 * _GRID), (0.2,)
    ),
}

NON_STIFF = {
    "lorenz": Problem(  # by mpmath's Taylor method, to 30 digits
        lorenz, (0.0, 1.0), (1.0, 0.0, 0.0), (10.0, 21.0, 2.666),
        (-6.4495699849280275, -8.892590675196615, 14.651992898750294),
    ),
    "brusselator": Problem(  # as in the tests of github.com/cpmech/russell
        brusselator, (0.0, 20.0), (1.5, 3.0), (1.0, 3.0), (0.4986370712683478, 4.596780349452011),
    ),
    "pleiades": Problem(
        pleiades, (0.0, 3.0),
        (3.0, 3.0, -1.0, -3.0, 2.0, -2.0, 2.0, 3.0, -3.0, 2.0, 0.0, 0.0, -4.0, 4.0,
         0.0, 0.0, 0.0, 0.0, 0.0, 1.75, -1.5, 0.0, 0.0, 0.0, -1.25, 1.0, 0.0, 0.0),
        (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0),
        (0.3706139143970502, 3.237284092057233, -3.222559032418324, 0.659709145577531,
         0.3425581707156584, 1.562172101400631, -0.7003092922212495, -3.943437585517392,
         -3.27138097397255, 5.225081843456543, -2.59061243497747, 1.198213693392275,
         -0.2429682344935824, 1.09144924042898, 3.417003806314313, 1.354584501625501,
         -2.590065597810775, 2.025053734714242, -1.155815100160448, -0.8072988170223021,
         0.595239635420871, -3.74124496123401, 0.377345968575063, 0.9386858869551074,
         0.3667922227200571, -0.347404635380849, 2.344915448180937, -1.947020434263292),
    ),
    # These three are periodic.
    "arenstorf": Problem(arenstorf, (0.0, 17.0652165601579626), _ORBIT, (0.012277471,), _ORBIT),
    "kepler": Problem(kepler, (0.0, 4 * math.pi), _ELLIPSE, (), _ELLIPSE),
    "spring": Problem(spring, (0.0, 0.2 * math.pi), (1.0, 0.0), (100.0,), (1.0, 0.0)),
    "lotka_volterra": Problem(lotka_volterra, (0.0, 30.0), (1.0, 1.0), (1.5, 1.0, 3.0, 1.0)),
    "rigid_body": Problem(rigid_body, (0.0, 40.0), (0.0, 1.0, 1.0)),
    "mild_van_der_pol": Problem(van_der_pol, (0.0, 40.0), (2.0, 0.0), (1.0,)),
    "epidemic": Problem(epidemic, (0.0, 160.0), (0.999, 0.001, 0.0), (0.3, 0.1), None, 1e-3),
}
# fmt: on

PROBLEMS = STIFF | NON_STIFF


def dosed(starts, length, end):
    """At `end`, for y' = 100 - y / 10 during each dose and y' = -y / 10 between them."""
    return np.sum(1000 * np.expm1(length / 10) * np.exp((np.asarray(starts) - end) / 10))
