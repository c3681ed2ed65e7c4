"""The few maps of which most proxes are made. Their derivatives are finite at zero."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import products, root


def modulus(x: Tensor) -> Tensor:
    return root(products(x, x)) if x.dtype.kind == "c" else lt.abs(x)


def share_within(squared_length: Tensor, radius: Any) -> Any:
    """min(1, radius / length): the factor that brings a vector into a ball."""
    least = lt.maximum(radius * radius, lt.finfo(squared_length.dtype).smallest_normal)
    return radius / lt.sqrt(lt.maximum(squared_length, least))


def clipped(x: Tensor, radius: Any) -> Any:
    """Each element, with its modulus cut to `radius`."""
    if x.dtype.kind == "c":
        return x * share_within(products(x, x), radius)
    return lt.minimum(lt.maximum(x, -radius), radius)


def shrunk(x: Tensor, amount: Any) -> Any:
    """Soft thresholding."""
    return x - clipped(x, amount)


def water_level(x: Tensor, total: Any, axis: int | None = None) -> Tensor:
    """The level that `x` exceeds by `total` in all (Held, Wolfe and Crowder, 1974)."""
    rows = x.reshape(-1) if axis is None else lt.moveaxis(x, axis, -1)
    sums = lt.cumsum(-lt.sort(-rows, axis=-1), axis=-1)
    level = lt.max((sums - total) / lt.arange(1, rows.shape[-1] + 1, dtype=x.dtype), axis=-1)
    return level if axis is None else lt.expand_dims(level, axis)


def indicator(holds: Any, x: Tensor) -> Tensor:
    return lt.where(lt.all(holds), lt.zeros((), x.real.dtype), math.inf)


def at_most(size: Any, limit: Any) -> Any:
    """Allows for the rounding of a projection, whose input may have been much larger."""
    return size <= limit * (1 + math.sqrt(lt.finfo(size.dtype).eps))
