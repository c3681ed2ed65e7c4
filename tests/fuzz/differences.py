"""The oracle's derivatives, by finite differences in double precision."""

import numpy as np

from tests.fuzz.unspecified import Unspecified

STEP = 2e-4


def along(f, x, direction):
    """To fourth order. Two estimates that disagree mean a kink or a jump nearby."""
    slopes = [
        (f(x + h * direction) - f(x - h * direction)) / (2 * h) for h in STEP * np.r_[1, 2, 4]
    ]
    fine, coarse = ((4 * slopes[k] - slopes[k + 1]) / 3 for k in (0, 1))
    if not np.all(abs(fine - coarse) < 1e-7 * (1 + abs(fine))):
        raise Unspecified("the function is not smooth here")
    return fine


def gradient(f, x):
    """Of a real function: by the real parts, plus i times that by the imaginary parts."""
    result = np.zeros_like(x)
    for k in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            direction = np.zeros_like(x)
            direction[k] = unit
            result[k] += unit * along(f, x, direction)
    return result
