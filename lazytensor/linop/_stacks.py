"""Block operators: operators one above another, side by side, or down the diagonal.

Blocks of one shape are stacked on a new first axis. Any others are flattened and joined.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._language.errors import public
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import total
from lazytensor.linop._algebra import Combination
from lazytensor.linop._base import Bound, LinearOperator
from lazytensor.linop._foreign import aslinearoperator


def _operators(blocks: Iterable[Any]) -> tuple[LinearOperator, ...]:
    if not (parts := tuple(map(aslinearoperator, blocks))):
        raise ValueError("A block operator needs one or more operators.")
    return parts


def _joined_shape(shapes: Sequence[Shape]) -> Shape:
    return (len(shapes), *shapes[0]) if len(set(shapes)) == 1 else (sum(map(math.prod, shapes)),)


def _shared_shape(shapes: Sequence[Shape], side: str) -> Shape:
    if len(set(shapes)) > 1:
        raise ValueError(f"The operators must have one {side} shape, not {list(shapes)}.")
    return shapes[0]


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    if len({piece.shape for piece in pieces}) == 1:
        return lt.stack(pieces)
    return lt.concat([piece.reshape(-1) for piece in pieces])


def _applied(parts: Sequence[LinearOperator], joined: Tensor) -> list[Tensor]:
    """Each operator, applied to its own piece."""
    if len({part.input_shape for part in parts}) == 1:
        return [part._forward(piece) for part, piece in zip(parts, joined, strict=True)]
    ends = itertools.accumulate(part.shape[1] for part in parts)
    return [
        part._forward(joined[end - part.shape[1] : end].reshape(part.input_shape))
        for part, end in zip(parts, ends, strict=True)
    ]


@nest
class _Line(Combination):
    def _bound(self) -> Bound:
        bounds = self._bounds()
        return total(bound**2 for bound in bounds) ** 0.5 if bounds else None


@nest
class VStack(_Line):
    """Applies each of `operators` to the same array, and stacks or joins the results."""

    @public
    def __init__(self, operators: Iterable[Any]) -> None:
        parts = _operators(operators)
        shape = _shared_shape([part.input_shape for part in parts], "input")
        self._define(shape, _joined_shape([part.output_shape for part in parts]), _parts=parts)

    def _forward(self, x: Tensor) -> Tensor:
        return _joined([part._forward(x) for part in self._parts])

    def _adjoint(self, y: Tensor) -> Tensor:
        return total(_applied([part.H for part in self._parts], y))


@nest
class HStack(_Line):
    """Applies each of `operators` to its own piece of an array, and sums the results."""

    @public
    def __init__(self, operators: Iterable[Any]) -> None:
        parts = _operators(operators)
        shape = _shared_shape([part.output_shape for part in parts], "output")
        self._define(_joined_shape([part.input_shape for part in parts]), shape, _parts=parts)

    def _forward(self, x: Tensor) -> Tensor:
        return total(_applied(self._parts, x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return _joined([part._adjoint(y) for part in self._parts])


@nest
class BlockDiagonal(Combination):
    """Applies each of `operators` to its own piece of an array, and stacks or joins the results."""

    @public
    def __init__(self, operators: Iterable[Any]) -> None:
        parts = _operators(operators)
        inputs, outputs = [p.input_shape for p in parts], [p.output_shape for p in parts]
        self._define(_joined_shape(inputs), _joined_shape(outputs), _parts=parts)

    def _forward(self, x: Tensor) -> Tensor:
        return _joined(_applied(self._parts, x))

    def _adjoint(self, y: Tensor) -> Tensor:
        return _joined(_applied([part.H for part in self._parts], y))

    def _bound(self) -> Bound:
        return functools.reduce(lt.maximum, bounds) if (bounds := self._bounds()) else None

    @property
    def _bound_is_exact(self) -> bool:
        return all(part._bound_is_exact for part in self._parts)

    @property
    def is_orthogonal(self) -> bool:
        return all(part.is_orthogonal for part in self._parts)
