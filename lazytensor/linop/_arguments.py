"""Checks and conversions that the operators' constructors share."""

import operator
from collections.abc import Collection
from typing import Any, cast

from codegen.graph.node import Shape
from lazytensor._language import arrays
from lazytensor._language.promotion import (
    as_axes,
    as_integers,
    as_tensor,
    holds_tensor,
    is_array_like,
)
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


def gathered(array: Any) -> Any:
    """All of an array on the host, also of one that is split among ranks."""
    return arrays.host_array(cast(Any, array).gather() if isinstance(array, Split) else array)


def checked_shape(shape: Any) -> Shape:
    sizes = as_integers(shape)
    if min(sizes, default=0) < 1:
        raise ValueError(f"An operator's shape needs one or more positive lengths, not {sizes}.")
    return sizes


def checked_axes(axes: Any, shape: Shape) -> tuple[int, ...]:
    """None stands for every axis."""
    if not (chosen := as_axes(axes, len(shape))):
        raise ValueError("`axes` is empty.\nName one or more axes, or pass None for all of them.")
    return chosen


def one_of(choices: Collection[Any], value: Any, name: str) -> Any:
    if value not in list(choices):
        raise ValueError(
            f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}."
        )
    return value


def checked_level(level: Any, shape: Shape, axes: tuple[int, ...]) -> int:
    """For a transform whose scale doubles at each level, up to the shortest axis."""
    most = (min(shape[k] for k in axes) - 1).bit_length()
    if not 1 <= operator.index(level) <= most:
        raise ValueError(
            f"level is {level}, but the axes {axes} of shape {shape} allow 1 to {most}.\n"
            "Leave batch, coil and colour axes out of `axes`."
        )
    return int(level)
