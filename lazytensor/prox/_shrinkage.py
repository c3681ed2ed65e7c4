"""The few maps of which most proxes are made. Their derivatives are finite at zero."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import products, root
from lazytensor.linop._arithmetic import by_parts


def widened(x: Any) -> Tensor:
    """In double precision."""
    values = lt.asarray(x)
    return values.astype(lt.result_type(values.dtype, "float64"))


def unit_of(x: Tensor, axes: Any = None) -> Tensor:
    """A power of two near the largest modulus along `axes`. Derivatives take it for a constant."""
    info = lt.finfo(x.dtype)
    largest = lt.max(abs(lt.stop_gradient(x)), axes, keepdims=True, initial=0)
    exponent = lt.floor(lt.log2(lt.where(largest == 0, 1, largest)))
    return lt.exp2(lt.clip(exponent, info.minexp, info.maxexp - 2))


def _times(x: Tensor, factor: Any) -> Tensor:
    return by_parts(lambda part: part * factor, x)


def plain_lengths(x: Tensor, axes: Any = None) -> Tensor:
    """The Euclidean norms along `axes`, which are kept. Their squares must be in range."""
    return root(lt.sum(products(x, x), axes, keepdims=True))


def lengths(x: Tensor, axes: Any = None) -> Tensor:
    """The same at any scale, for the price of another pass."""
    unit = unit_of(x, axes)
    return plain_lengths(_times(x, 1 / unit), axes) * unit


def modulus(x: Tensor) -> Tensor:
    return lengths(x, ()) if x.dtype.kind == "c" else lt.abs(x)


def projected(x: Tensor, radius: Any, axes: Any) -> Tensor:
    """Each vector along `axes`, with its length cut to `radius`.

    Lengths are measured against the radius, which costs a loop nothing. Squares then underflow only
    far inside, and overflow only where the radius is far below the rounding of `x`.
    """
    info = lt.finfo(x.dtype)
    radius, small = lt.minimum(radius, info.max), 2.0**-20
    unit = lt.clip(lt.stop_gradient(radius), info.smallest_normal, float(info.max) * small**2)
    factor = lt.where(radius == 0, 1, small / unit)
    scaled, reach = _times(x, factor), radius * factor
    least = lt.maximum(reach * reach, info.smallest_normal)
    squares = lt.sum(products(scaled, scaled), axes, keepdims=True)
    return _times(x, reach / lt.sqrt(lt.maximum(squares, least)))


def clipped(x: Tensor, radius: Any) -> Any:
    """Each element, with its modulus cut to `radius`."""
    if x.dtype.kind == "c":
        return projected(x, radius, ())
    return lt.minimum(lt.maximum(x, -radius), radius)


def shrunk(x: Tensor, amount: Any) -> Any:
    """Soft thresholding."""
    return x - clipped(x, amount)


def onto_simplex(x: Tensor, total: Any, axis: int | None = None) -> Tensor:
    """What lies above the level that `x` exceeds by `total` (Held, Wolfe and Crowder, 1974)."""
    below = widened(x)  # the peak, or a large offset would swamp the total
    below = below - lt.stop_gradient(lt.max(below, axis=axis, keepdims=True))
    rows = below.reshape(-1) if axis is None else lt.moveaxis(below, axis, -1)
    sums = lt.cumsum(-lt.sort(-rows, axis=-1), axis=-1)
    level = lt.max((sums - total) / lt.arange(1, rows.shape[-1] + 1), axis=-1)
    level = level if axis is None else lt.expand_dims(level, axis)
    return lt.maximum(below - level, 0).astype(x.dtype)


def indicator(holds: Any, x: Tensor) -> Tensor:
    return lt.where(lt.all(holds), lt.zeros((), x.real.dtype), math.inf)


def at_most(size: Any, limit: Any) -> Any:
    """Allows for the rounding of a projection, whose input may have been much larger."""
    return size <= limit * (1 + math.sqrt(lt.finfo(size.dtype).eps))
