"""Declares dataclasses for use as nests: which fields are data, and which part of the program."""

import dataclasses
from typing import TypeVar, dataclass_transform

T = TypeVar("T")
STATIC = {"static": True}  # as a field's metadata


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def nest(cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass that keeps its own constructor."""
    return dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)(cls)
