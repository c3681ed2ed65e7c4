"""Checks a term's parameters when it is made, and fits them to the array that it meets."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

import lazytensor as lt
from lazytensor._language import arrays, promotion
from lazytensor._language.promotion import as_tensor, broadcasts
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor.linop._arguments import held
from lazytensor.linop._arithmetic import matched


def required(value: Any, name: str, test: Callable[[Any], Any], demand: str) -> Any:
    """Real numbers that pass `test`. A tensor's are tested when its program runs."""
    value = float(value) if isinstance(value, int | float) else held(value, name)
    if np.result_type(getattr(value, "dtype", float)).kind == "c":
        raise TypeError(f"{name} must be real, not complex.")
    if isinstance(value, Tensor):
        passes = lt.all(test(value))._node
        return Tensor(promotion.checked(value._node, passes, ValueError, f"{name} {demand}."))
    values = arrays.host_array(value.local if isinstance(value, Split) else value)
    faults = values[~test(values)][:1]
    if isinstance(value, Split):  # all ranks raise, or none
        faults = lt.dist.from_local(faults, comm=cast(Any, value).comm).gather()
    if faults.size:
        raise ValueError(f"{name} {demand}, but has the value {faults[0]}.")
    return value


def non_negative(value: Any, name: str, strict: bool = False) -> Any:
    if strict:
        return required(value, name, lambda x: (x > 0) & (x < np.inf), "must be positive")
    return required(
        value, name, lambda x: (x >= 0) & (x < np.inf), "cannot be negative or infinite"
    )


def single(value: Any, name: str, strict: bool = False) -> Any:
    if shape := np.shape(value):
        raise ValueError(f"{name} must be a single number, not an array of shape {shape}.")
    return non_negative(value, name, strict)


def floating(x: Any) -> Tensor:
    x = as_tensor(x)
    return lt.astype(x, np.result_type(x.dtype, 1.0))


def fitted(values: Any, x: Tensor, name: str) -> Tensor:
    """`values` in the precision of `x`, whose shape they must not enlarge."""
    fit = matched(values, x)
    if not broadcasts(fit.shape, x.shape):
        raise ValueError(f"{name} has shape {fit.shape}, which does not broadcast to {x.shape}.")
    return fit


def require_real(x: Tensor, who: object) -> None:
    if x.dtype.kind == "c":
        raise TypeError(
            f"{who} applies to real arrays, but meets {x.dtype}.\n"
            "For a real unknown with complex data, give a real x0 and real=True."
        )
