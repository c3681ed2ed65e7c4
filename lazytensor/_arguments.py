"""Checks and conversions of arguments, which the libraries share so that their errors agree."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np

import lazytensor as lt
from lazytensor._language import arrays, promotion
from lazytensor._language.promotion import as_tensor, holds_tensor, is_array_like
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor


def held(value: Any, name: str) -> Any:
    """An array or tensor for `value`: itself, wherever that is possible."""
    if isinstance(value, Tensor) or holds_tensor(value):
        return as_tensor(value)
    if not is_array_like(value):
        raise TypeError(f"{name} must be an array, not a {type(value).__name__}.")
    stays = isinstance(value, Split) or arrays.place_of(value)
    return arrays.dense(value)[0] if stays else arrays.host_array(value)


def without_column_axis(vector: Any, shape: tuple[int, ...]) -> Any:
    """A vector for an array of `shape`, which may have come as a matrix of one column."""
    is_column = getattr(vector, "shape", None) == (math.prod(shape), 1) != shape
    return vector[:, 0] if is_column else vector


def gathered(array: Any) -> Any:
    """All of an array on the host, also of one that is split among ranks."""
    return arrays.host_array(cast(Any, array).gather() if isinstance(array, Split) else array)


def one_of(choices: Collection[Any], value: Any, name: str) -> Any:
    if value not in list(choices):
        raise ValueError(
            f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}."
        )
    return value


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")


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
