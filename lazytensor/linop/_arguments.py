"""Checks the shapes, axes and levels that operators are made with."""

import operator
from typing import Any

from codegen.graph.node import Shape
from lazytensor._language.promotion import (
    as_axes,
    as_integers,
)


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


def checked_level(level: Any, shape: Shape, axes: tuple[int, ...]) -> int:
    """For a transform whose scale doubles at each level, up to the shortest axis."""
    most = (min(shape[k] for k in axes) - 1).bit_length()
    if not 1 <= operator.index(level) <= most:
        raise ValueError(
            f"level is {level}, but the axes {axes} of shape {shape} allow 1 to {most}.\n"
            "Leave batch, coil and colour axes out of `axes`."
        )
    return int(level)
