"""Interpolation from a periodic grid with separable weights, and its transpose, which spreads.

The grid's last axis is cut into blocks, and a window takes whole ones, with no weight on the cells
to spare. So the innermost loop is over one block's real and imaginary parts, which fill a vector.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Node, Shape
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, total
from lazytensor.linop._arithmetic import from_parts, one_by_one

BLOCK = 4  # cells, of which the last axis has a multiple
_MANY_POINTS = 1 << 12  # from which images are spread one by one, to spare a row for each point


def blocks_in(width: int) -> int:
    """The most that a window touches."""
    return math.ceil((width + BLOCK - 1) / BLOCK)


class Windows(NamedTuple):
    """The cells that each point touches, with the points sorted so that neighbours share cells."""

    order: Any  # each one's place among the samples
    places: Any  # each sample's place among them
    cells: tuple[Any, ...]  # (count, width) positions, or for the last axis (count, blocks)
    weights: tuple[Any, ...]  # (count, width), or for the last axis (count, blocks, 2 * BLOCK)

    def _along(self, axis: int, x: Tensor) -> Tensor:
        """From (count, width, ...) to (count, *window, ...), for broadcasting."""
        return lt.expand_dims(x, tuple(1 + k for k in range(len(self.cells)) if k != axis))

    def _product(self, weights: list[Tensor]) -> Tensor:
        return functools.reduce(lt.multiply, (self._along(k, x) for k, x in enumerate(weights)))

    @property
    def _indices(self) -> list[Tensor]:
        return [self._along(axis, lt.asarray(each)) for axis, each in enumerate(self.cells)]

    def interpolated(self, grid: Tensor) -> Tensor:
        rank, count = len(self.cells), len(self.order)
        batch, lengths = grid.shape[:-rank], grid.shape[-rank:]
        table = lt.stack([grid.real, grid.imag], -1).reshape(
            math.prod(batch), *lengths[:-1], -1, 2 * BLOCK
        )
        *across, along = (matched(each, table) for each in self.weights)
        rows = _taken(table, 1, self._indices)
        if rank == 2:  # a window is then so small that a second sum costs more than it saves
            along = across[0][..., None, None] * along[:, None]
        elif across:
            rows = lt.sum(self._product(across)[..., None, None] * rows, tuple(range(1, rank)))
        cells = lt.sum(along[..., None, :] * rows, tuple(range(1, along.ndim - 1)))
        parts = total(cells[..., 2 * k : 2 * k + 2] for k in range(BLOCK))
        return from_parts(*_taken(parts, 0, [lt.asarray(self.places)]).T).reshape(*batch, count)

    def spread(self, samples: Tensor, lengths: Shape) -> Tensor:
        """The adjoint of `interpolated`."""
        rank, batch = len(lengths), samples.shape[:-1]
        values = samples.reshape(-1, len(self.order))
        if len(values) > 1 and len(self.order) >= _MANY_POINTS:
            dtype = np.result_type(values.dtype, 1j)
            return one_by_one(lambda k: self.spread(values[k], lengths), batch, lengths, dtype)
        real, imaginary = (
            _taken(part, 1, [lt.asarray(self.order)]).T[..., None]
            for part in (values.real, values.imag)
        )
        *across, along = (matched(each, real) for each in self.weights)
        parts = lt.where(lt.arange(2 * BLOCK) % 2 == 0, real, imaginary)
        terms = lt.expand_dims(parts, tuple(range(2, 2 + rank))) * self._along(rank - 1, along)
        if across:
            terms = self._product(across)[..., None] * terms
        images = lt.arange(len(values)).reshape(-1, *[1] * (rank + 1))
        empty = lt.zeros((len(values), *lengths[:-1], lengths[-1] // BLOCK, 2 * BLOCK), terms.dtype)
        at = _nodes([images, *self._indices])
        table = Tensor(prim.scatter(empty._node, range(rank + 1), at, terms._node, "add"))
        table = table.reshape(*batch, *lengths, 2)
        return from_parts(table[..., 0], table[..., 1])


def _nodes(indices: list[Tensor]) -> list[Node]:
    return [each._node for each in lt.broadcast_arrays(*indices)]


def _taken(x: Tensor, first: int, indices: list[Tensor]) -> Tensor:
    """They are in range by construction, so the primitive spares a check of each."""
    return Tensor(prim.gather(x._node, range(first, first + len(indices)), _nodes(indices)))
