"""The prox of total variation along one axis, by a direct method.

Its running sum is the shortest string that stays within the weight of the data's running sum, so it
is known once we know where the string touches a wall. Between two points, the string bends around
whatever juts furthest through their chord. Each round finds that for all stretches at once, so it
is array code, and the rounds are about as many as log2(n).
"""

from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor

_GROWTH = 4  # of the windows, from round to round
_ROUNDING = 2.0**-50


def _walls_touched(middle: Tensor, width: Tensor, n: int) -> Tensor:
    """1 for the upper wall, -1 for the lower, and else 0. Each line of `n` ends in no width."""
    at = lt.arange(len(middle))

    def search(loop: Any) -> Any:
        # Windows, small ones first, keep a wave that swells from giving up one crest per round.
        sides, window, _ = loop
        is_known = (sides != 0) | (width == 0)
        is_end = is_known | ((at % window == 0) & (window < n))
        left = lt.maximum.accumulate(lt.where(is_end, at, 0))
        right = lt.flip(lt.minimum.accumulate(lt.flip(lt.where(is_end, at, at[-1]))))
        share, found = (at - left) / lt.maximum(right - left, 1), sides
        for side in 1, -1:
            # Where the string's height is unknown, the far wall gives a chord that is safe.
            heights = middle + lt.where(is_known, sides, -side) * width
            chord = heights[left] + share * (heights[right] - heights[left])
            excess = side * (chord - middle) - width
            rounding = _ROUNDING * (abs(heights[left]) + abs(heights[right]))
            is_furthest = excess == lt.zeros_like(excess).at[left].max(excess)[left]
            found = lt.where(~is_end & is_furthest & (excess > rounding), side, found)
        goes_on = (window < n) | lt.any(found != sides)
        return found, lt.minimum(_GROWTH * window, n), goes_on

    start = lt.zeros(len(middle), "int8"), _GROWTH, True
    sides: Tensor = lt.while_loop(lambda loop: loop[2], search, start)[0]
    return sides


def denoised_lines(v: Tensor, weight: Tensor, axis: int) -> Tensor:
    """`v` is float64 with mean zero along `axis`, and `weight` has its shape.

    Given where the result jumps, each level is a mean. That form also has the right derivatives.
    """
    v, weight = (lt.moveaxis(each, axis, -1) for each in (v, weight))
    n = v.shape[-1]
    weight = lt.where(lt.arange(n) < n - 1, weight, 0)
    margin = [(0, 0)] * (v.ndim - 1) + [(1, 0)]
    middle, width = (lt.pad(x, margin).ravel() for x in lt.stop_gradient((v.cumsum(-1), weight)))
    sides = _walls_touched(middle, width, n).reshape(-1, n + 1)[:, 1:].ravel()
    weight = weight.ravel()
    ends = (sides != 0) | (weight == 0)
    piece, zero = lt.cumsum(ends) - ends, lt.zeros(v.size)

    def levels(sides: Tensor) -> Tensor:
        flow = sides * weight
        sums = zero.at[piece].add(v.ravel() + (flow - lt.roll(flow, 1)))
        return sums[piece] / zero.at[piece].add(1.0)[piece]

    x = levels(sides)  # where the weight is zero, its derivative needs the sign of the jump
    x = levels(lt.where(weight == 0, lt.sign(lt.roll(x, -1) - x), sides))
    return lt.moveaxis(x.reshape(v.shape), -1, axis)
