"""Finds where functions of the position θ along a step, their *levels*, change sign."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor

Levels = Callable[[Tensor], Tensor]

EPS = float(np.finfo(np.float64).eps)
# Of a piece. They are uneven, so that no periodic level can look smooth on them.
NODES = np.array([0, 0.1027, 0.3389, 0.6679, 0.9119, 1])
DEGREE = len(NODES) - 1
NARROWEST = 2.0**-30  # piece, at first
ORDERS = 3  # of derivatives that a root has
CAUTION = 4  # times the fit's highest term, which stands for all that the fit misses


def _fit() -> np.ndarray:
    """From samples to their polynomial's Bernstein coefficients, and then its highest term."""
    k, x = np.arange(DEGREE + 1), NODES[:, None]
    binomials = np.array([math.comb(DEGREE, each) for each in k])
    bernstein = np.linalg.inv(binomials * x**k * (1 - x) ** (DEGREE - k))
    chebyshev = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * NODES - 1, DEGREE))
    return np.vstack([bernstein, chebyshev[-1]])


FIT = _fit()
# The most by which a fit, with room for its error, leaves its chord when one inner sample does.
SWAYS = (abs(FIT[:-1]).max(0) + CAUTION * abs(FIT[-1]))[1:-1]


class Piece(NamedTuple):
    """A stretch in which no level has two roots."""

    low: Tensor
    high: Tensor
    crosses: Tensor  # whether a level does so in it; if none does, the search is over
    width: Tensor  # of the next one to try
    narrowest: Tensor

    @staticmethod
    def before_the_step() -> "Piece":
        zero = lt.zeros(())
        return Piece(zero, zero, lt.zeros((), bool), zero + 1, zero + NARROWEST)


def next_crossing(
    levels: Levels,
    landmarks: Levels | None,
    crosses: Callable[[Tensor, Tensor], Tensor],
    last: Piece,
    until: Tensor,
) -> Piece:
    """The first piece after `last` whose ends have levels that `crosses`, up to `until`.

    A polynomial lies within the range of its Bernstein coefficients, and is monotonic if they are.
    A piece is halved until each level's fit, with room for its error, is so or is clear of zero.
    The search also closes in on each zero of the `landmarks`, where a flat level may have a spike.
    """

    def tried(piece: Piece) -> Piece:
        low, width = piece.high, lt.minimum(piece.width, until - piece.high)
        high = lt.where(width < piece.width, until, lt.minimum(low + width, until))
        thetas = lt.where(_constants(NODES) < 1, low + _constants(NODES) * width, high)
        samples = lt.vmap(levels)(thetas)
        is_simple = _is_simple(samples)
        is_forced = ~is_simple & (width <= piece.narrowest)
        passes = is_simple | is_forced
        if landmarks:
            ends = lt.vmap(landmarks)(lt.stack([low, high]))
            passes = passes & (~lt.any(changes_sign(*ends)) | (width <= piece.narrowest))
        return Piece(
            low,
            lt.where(passes, high, low),
            passes & lt.any(crosses(samples[0], samples[-1])),
            lt.where(passes, 2 * piece.width, width / 2),
            # A level that is mere rounding noise never gets simple, and must not hold us up.
            lt.where(is_forced, lt.minimum(2 * piece.narrowest, 0.125), piece.narrowest),
        )

    first = last._replace(crosses=lt.zeros((), bool))
    found: Piece = lt.while_loop(lambda x: ~x.crosses & (x.high < until), tried, first)
    return lt.stop_gradient(found)  # type: ignore[no-any-return]


def keeps_clear(levels: Levels) -> Tensor:
    """A quick test that the whole step has no root. Most steps pass it, and need no search."""
    samples = lt.vmap(levels)(_constants(NODES))
    first, last = samples[0], samples[-1]
    sway = _constants(SWAYS) @ abs(
        samples[1:-1] - first - _constants(NODES[1:-1])[:, None] * (last - first)
    )
    return lt.all(((first > sway) & (last > sway)) | ((first < -sway) & (last < -sway)))


def changes_sign(before: Tensor, after: Tensor) -> Tensor:
    return ((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0))


def _is_simple(samples: Tensor) -> Tensor:
    fit = lt.stack([_constants(row[1:]) for row in FIT]) @ (samples[1:] - samples[0])
    hull, doubt = fit[:-1], CAUTION * abs(fit[-1])

    def is_one_sided(x: Tensor) -> Tensor:
        return ~((lt.min(x, 0) < doubt) & (lt.max(x, 0) > -doubt))  # and so true of NaN

    is_clear, is_monotonic = is_one_sided(samples[0] + hull), is_one_sided(hull[1:] - hull[:-1])
    return lt.all(is_clear | is_monotonic)


def _constants(values: np.ndarray) -> Tensor:
    """As part of the graph, where an array would be an input."""
    return lt.stack([lt.full((), x) for x in values.tolist()])


class _Bracket(NamedTuple):
    old: Tensor
    old_level: Tensor
    new: Tensor
    new_level: Tensor
    rounds: Tensor


def root(level: Levels, low: Tensor, high: Tensor) -> Tensor:
    """The Illinois method, bisecting in every fourth round so that it ends whatever `level` is.

    The result is at or just past the crossing, so that a solve begun there does not meet it again.
    """

    def is_open(b: _Bracket) -> Tensor:
        return (abs(b.new - b.old) > 2 * EPS) & (b.new_level != 0)

    def narrowed(b: _Bracket) -> _Bracket:
        secant = b.new - (b.new - b.old) * (b.new_level / (b.new_level - b.old_level))
        inside = lt.clip(secant, lt.minimum(b.old, b.new) + EPS, lt.maximum(b.old, b.new) - EPS)
        theta = lt.where((b.rounds & 3 == 3) | lt.isnan(secant), (b.old + b.new) / 2, inside)
        value = level(theta)
        flips = (value < 0) != (b.new_level < 0)
        old_level = lt.where(flips, b.new_level, b.old_level / 2)
        return _Bracket(lt.where(flips, b.new, b.old), old_level, theta, value, b.rounds + 1)

    at_low, at_high = lt.vmap(level)(lt.stack([low, high]))
    first = _Bracket(low, at_low, high, at_high, lt.zeros((), "int32"))
    last = lt.while_loop(is_open, narrowed, first)
    theta = lt.where(last.new_level == 0, last.new, lt.maximum(last.old, last.new))
    return lt.stop_gradient(theta)  # type: ignore[no-any-return]


def with_derivative(level: Levels, theta: Tensor) -> Tensor:
    """Each Newton step of length zero gives a root one more order of its derivatives."""
    slope = lt.stop_gradient(lt.jvp(level, (theta,), (lt.ones_like(theta),))[1])
    slope = lt.where(abs(slope) > 0, slope, lt.inf)
    for _ in range(ORDERS):
        value = level(theta)
        theta = theta - lt.where(lt.isfinite(value), (value - lt.stop_gradient(value)) / slope, 0)
    return theta
