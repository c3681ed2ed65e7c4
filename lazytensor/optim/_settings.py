"""Checks the numbers that optimisers and schedules are given."""

import math
import numbers
from typing import Any

from lazytensor._language.tensor import Tensor


def settle(owner: Any, *names: str, below: float = math.inf, positive: bool = False) -> None:
    """Makes these fields Python floats, which neither promote float32 nor cause another trace."""
    for name in names:
        value, what = getattr(owner, name), f"{type(owner).__name__}'s {name}"
        if isinstance(value, Tensor) and not value.shape:
            continue
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{what} must be a number, not {value!r}.")
        number = float(value)
        if not 0 <= number < below or (positive and not number):
            least = "above zero" if positive else "zero or more"
            most = "finite" if below == math.inf else f"below {below:g}"
            raise ValueError(f"{what} must be {least}, and {most}, not {value}.")
        vars(owner)[name] = number
