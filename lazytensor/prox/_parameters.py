"""Fits a term's parameters to the array that it meets."""

from functools import partial
from typing import Any

import lazytensor as lt
from lazytensor._arguments import non_negative, single
from lazytensor._language.promotion import broadcasts
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched
from lazytensor.linop._following import rechecked


def weights(values: Any, name: str) -> Any:
    """Numbers that are not negative, for a `Following` term to hold."""
    return rechecked(partial(non_negative, name=name), values)


def number(value: Any, name: str) -> Any:
    """The same, of one."""
    return rechecked(partial(single, name=name), value)


def fitted(values: Any, x: Tensor, name: str) -> Tensor:
    """`values` in the precision of `x`, whose shape they must not enlarge."""
    fit = matched(values, x)
    if not broadcasts(fit.shape, x.shape):
        raise ValueError(f"{name} has shape {fit.shape}, which does not broadcast to {x.shape}.")
    return fit


def laid_out(data: Any, x: Tensor, name: str) -> Tensor:
    """`data` in the precision and the shape of `x`. It may be flat, or a column, or broadcast."""
    values = matched(data, x)
    is_flat = values.shape in ((x.size,), (x.size, 1)) or (x.ndim == 1 and values.size == x.size)
    return values.reshape(x.shape) if is_flat else lt.broadcast_to(fitted(data, x, name), x.shape)


def require_real(x: Tensor, who: object) -> None:
    if x.dtype.kind == "c":
        raise TypeError(
            f"{who} applies to real arrays, but meets {x.dtype}.\n"
            "For a real unknown with complex data, give a real x0 and real=True."
        )
