"""Named values: arrays in memory, and scalars that every member of a team holds privately."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from codegen.graph.node import DType, Shape


@dataclass(eq=False, repr=False)
class Buffer:
    """Row-major, with no axis of length one. A scalar variable has the shape ()."""

    number: int
    shape: Shape
    dtype: DType
    overwrites: Buffer | None = None  # the dead buffer whose memory this one takes

    @property
    def slot(self) -> Buffer:
        """The buffer that names the pointer through which this one is reached."""
        buffer = self
        while buffer.overwrites:
            buffer = buffer.overwrites
        return buffer

    @property
    def name(self) -> str:
        return f"{'a' if self.shape else 's'}{self.number}".replace("-", "_")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __lt__(self, other: Buffer) -> bool:
        return self.number < other.number

    def __repr__(self) -> str:
        return self.name


Arrays = Sequence[Buffer]  # of any shapes, a scalar's included


class Buffers:
    """Numbers a program's buffers."""

    def __init__(self) -> None:
        self.count = 0

    def new(self, shape: Shape, dtype: DType) -> Buffer:
        self.count += 1
        return Buffer(self.count - 1, shape, dtype)
