"""What filters share: an array's extension beyond its edges, and sums over a sliding window."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lazytensor as lt
from lazytensor._language.tensor import Tensor

MOST_UNROLLED = 128  # taps, beyond which they become a loop, so that compiling stays quick

_PAD_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def extended(x: Tensor, widths: Sequence[Sequence[int]], mode: str, cval: Any = 0) -> Tensor:
    """By one of `scipy.ndimage`'s modes."""
    if mode not in _PAD_MODES:
        raise ValueError(f"The boundary mode {mode!r} is not one of {', '.join(_PAD_MODES)}.")
    options = {"constant_values": cval} if "constant" in mode else {}
    return lt.pad(x, widths, _PAD_MODES[mode], **options)


def shifted(x: Tensor, corner: Sequence[Any], window: Sequence[int]) -> Tensor:
    """What the window's element at `corner` sees, wherever the window lies wholly inside."""
    sizes = [n - k + 1 for n, k in zip(x.shape, window, strict=True)]
    if any(isinstance(each, Tensor) for each in corner):
        part: Tensor = lt.dynamic_slice(x, corner, sizes)
        return part
    return x[tuple(slice(j, j + n) for j, n in zip(corner, sizes, strict=True))]


def folded(fold: Callable[[Tensor, Any], Tensor], start: Tensor, count: int) -> Tensor:
    """`fold(total, k)` for each k in order, which is a tensor if they are many."""
    if count > MOST_UNROLLED:
        total: Tensor = lt.fori_loop(0, count, lambda k, total: fold(total, k), start, unroll=16)
        return total
    for k in range(count):
        start = fold(start, k)
    return start


def correlated(
    x: Tensor, weights: Any, times: Callable[[Tensor, Any], Tensor] = lt.multiply
) -> Tensor:
    """Wherever `weights`, which has the rank and the dtype of `x`, lies wholly inside."""
    flat, strides = (
        lt.asarray(weights).ravel(),
        np.cumprod([1, *weights.shape[:0:-1]])[::-1].tolist(),
    )

    def add(total: Tensor, k: Any) -> Tensor:
        corner = [k // stride % n for stride, n in zip(strides, weights.shape, strict=True)]
        return total + times(shifted(x, corner, weights.shape), flat[k])

    return folded(add, lt.zeros_like(shifted(x, [0] * x.ndim, weights.shape)), flat.size)
