"""What every kind of step takes and gives: a point, a trial, and the arc between two points."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor

Field = Callable[[Tensor, Tensor], Tensor]  # dy/dt at (t, y)


class Point(NamedTuple):
    t: Tensor
    y: Tensor
    slope: Tensor


class Trial(NamedTuple):
    y: Tensor
    slope: Tensor
    error: Tensor
    bulge: tuple[Tensor, ...]  # see `Arc`
    # The ratio of these vectors' lengths estimates the Jacobian's spectral radius.
    image: Tensor
    probe: Tensor


class Arc(NamedTuple):
    """The solution over one step: a chord, plus θ (1 - θ) times a polynomial, the bulge.

    In this form both ends are exact, so that neighbouring arcs agree on an event's sign.
    """

    start: Point
    end: Point
    bulge: tuple[Tensor, ...]

    def time(self, theta: Tensor) -> Tensor:
        return _chord(self.start.t, self.end.t, theta)

    def state(self, theta: Tensor) -> Tensor:
        bulge = functools.reduce(lambda total, q: total * theta + q, reversed(self.bulge))
        chord = _chord(self.start.y, self.end.y, theta)
        return (chord + theta * (1 - theta) * bulge).astype(self.start.y.dtype)


def _chord(first: Tensor, last: Tensor, theta: Tensor) -> Tensor:
    """From the nearer end, so that it is exact at both, and between them if they are equal."""
    is_early = theta < 0.5
    return lt.where(is_early, first, last) + lt.where(is_early, theta, theta - 1) * (last - first)


def like_state(x: Tensor, y: Tensor) -> Tensor:
    """A duration in the state's precision."""
    return x.astype(np.finfo(y.dtype).dtype)


def least_scale(y: Tensor) -> float:
    """Below this, a state counts as zero in any unit."""
    return 1e-60 if np.finfo(y.dtype).bits == 64 else 1e-34


def squared(x: Tensor) -> Tensor:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def generic(y: Tensor) -> Tensor:
    """Values like `y`, of sizes from a half to one, that have a share of every mode."""
    turns = lt.arange(1, y.size + 1).reshape(y.shape).astype(np.float64) ** 2 * 0.6180339887
    turns = turns - lt.rint(turns)
    return (turns + lt.copysign(0.5, turns)).astype(y.dtype)
