"""Interpolation from a periodic grid with separable weights, and its transpose, as a library call.

The CPU has code for it. Elsewhere it becomes a gather or a scatter.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Node, Shape, Type
from codegen.graph.routine import Gridding
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched, total
from lazytensor.linop._arithmetic import from_parts


class Windows(NamedTuple):
    """The cells that each point touches, with the points sorted so that neighbours share cells."""

    order: Any  # each one's place among the samples
    starts: Any  # (count, ndim): its first cell
    weights: tuple[Any, ...]  # (count, width) for each axis

    def interpolated(self, grid: Tensor) -> Tensor:
        return self._applied(_Gridding(grid.shape[-len(self.weights) :], False), grid)

    def spread(self, samples: Tensor, lengths: Shape) -> Tensor:
        return self._applied(_Gridding(lengths, True), samples)

    def _applied(self, routine: "_Gridding", values: Tensor) -> Tensor:
        values = values.astype(np.result_type(values.dtype, 1j))
        weights = (matched(each, values) for each in self.weights)
        return routine(values, lt.asarray(self.order), lt.asarray(self.starts), *weights)


def _along_own_axis(xp: Any, each: Any, axis: int, rank: int) -> Any:
    """From (*stack, count, width) to (stack, count, *window, 1), for broadcasting."""
    *_, count, width = each.shape
    return xp.reshape(each, (-1, count, *(width if k == axis else 1 for k in range(rank)), 1))


@dataclass(frozen=True)
class _Gridding(Differentiable):
    """Its operands are those of `Gridding`. `xp` is NumPy, or else the language."""

    name = "gridding"
    is_harmless = True

    lengths: Shape
    is_spreading: bool

    def __call__(self, values: Tensor, *windows: Tensor) -> Tensor:
        return call(self, [values, *windows], [self._type(values, windows[0])])[0]

    def _type(self, values: Any, order: Any) -> Type:
        if self.is_spreading:
            return Type((*values.shape[:-1], *self.lengths), values.dtype)
        return Type((*values.shape[: -len(self.lengths)], order.shape[-1]), values.dtype)

    @property
    def _window_axes(self) -> tuple[int, ...]:
        return tuple(range(2, 2 + len(self.lengths)))

    def _cells(self, xp: Any, starts: Any, width: int) -> Any:
        """Indices into (stack, *lengths), each of shape (stack, count, *window)."""
        rank = len(self.lengths)
        indices = [xp.arange(math.prod(starts.shape[:-2])).reshape(-1, *[1] * (rank + 1))]
        for axis, length in enumerate(self.lengths):
            cells = starts[..., axis, None] + xp.arange(width)
            cells = xp.where(cells < length, cells, cells - length)
            indices.append(_along_own_axis(xp, cells, axis, rank)[..., 0])
        return xp.broadcast_arrays(*indices)

    def _product(self, xp: Any, weights: Sequence[Any]) -> Any:
        factors = (_along_own_axis(xp, each, k, len(weights)) for k, each in enumerate(weights))
        return functools.reduce(xp.multiply, factors)

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        values, order, starts, *weights = arrays
        shape, order = self._type(values, order).shape, order.reshape(-1, order.shape[-1])
        cells = tuple(self._cells(np, starts, weights[0].shape[-1]))
        places, factors = (np.arange(len(order))[:, None], order), self._product(np, weights)
        given, wanted = (order.shape[1:], self.lengths)[:: 1 if self.is_spreading else -1]
        values = np.moveaxis(values.reshape(len(order), -1, *given), 1, -1)
        result = np.zeros((len(order), *wanted, values.shape[-1]), values.dtype)
        if self.is_spreading:
            np.add.at(result, cells, factors * np.expand_dims(values[places], self._window_axes))
        else:
            result[places] = np.sum(factors * values[cells], self._window_axes)
        return [np.moveaxis(result, -1, 1).reshape(shape)]

    def _read(self, values: Tensor, indices: Sequence[Tensor], shape: Shape) -> Tensor:
        """Their parts at `indices` into (stack, *shape), with the batch and the parts last."""
        batches = values.reshape(indices[0].shape[0], -1, *shape)
        table = lt.moveaxis(lt.concat([batches.real, batches.imag], 1), 1, -1)
        return Tensor(prim.gather(table._node, range(len(indices)), [x._node for x in indices]))

    def _places(self, order: Tensor) -> Sequence[Tensor]:
        order = order.reshape(-1, order.shape[-1]).astype(int)
        return [lt.broadcast_to(lt.arange(len(order))[:, None], order.shape), order]

    def _samples(self, samples: Tensor, order: Tensor) -> Tensor:
        parts = self._read(samples, self._places(order), order.shape[-1:])
        return lt.expand_dims(parts, self._window_axes)

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not must and len(self.lengths) <= 3:
            return None
        values, order, starts, *weights = map(Tensor, operands)
        indices, factors = self._cells(lt, starts, weights[0].shape[-1]), self._product(lt, weights)
        if self.is_spreading:
            terms, shape = factors * self._samples(values, order), self.lengths
        else:
            terms = lt.sum(factors * self._read(values, indices, self.lengths), self._window_axes)
            indices, shape = self._places(order), order.shape[-1:]
        empty = lt.zeros((len(terms), *shape, terms.shape[-1]), terms.dtype)
        at, fold = [x._node for x in indices], "add" if self.is_spreading else None
        table = prim.scatter(empty._node, range(len(at)), at, terms._node, fold, not fold)
        parts = lt.split(lt.moveaxis(Tensor(table), -1, 1), 2, 1)
        return [from_parts(*parts).reshape(self._type(values, order).shape)._node]

    def batched(self, operands: Sequence[Node], mapped: Sequence[bool]) -> Sequence[Node] | None:
        if any(mapped[1:]) or len(operands[1].shape) > 1:
            return None
        return prim.call(self, operands, [self._type(*operands[:2])])

    def as_standard(self) -> Gridding:
        return Gridding(self.lengths, self.is_spreading)

    def work(self, operands: Sequence[Type]) -> float:
        values, weights = operands[0], operands[-1]
        count, width = weights.shape[-2:]
        grids = values.size // (count if self.is_spreading else math.prod(self.lengths))
        rows: int = width ** (len(self.lengths) - 1)
        return grids * count * (16 + 2 * rows * math.ceil(width * values.dtype.itemsize / 64))

    def is_linear(self, varying: Sequence[bool]) -> bool:
        return sum(varying) == 1

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        varied = ((k, tangent) for k, tangent in enumerate(tangents) if tangent is not None)
        return [total(self(*operands[:k], tangent, *operands[k + 1 :]) for k, tangent in varied)]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        (values, order, starts, *weights), (y,) = operands, cotangents
        found: list[Tensor | None] = [None] * len(operands)
        if y is None:
            return found
        if wanted[0]:
            found[0] = replace(self, is_spreading=not self.is_spreading)(y, *operands[1:])
        if any(wanted[3:]):
            grid, samples = (y, values) if self.is_spreading else (values, y)
            cells = self._read(grid, self._cells(lt, starts, weights[0].shape[-1]), self.lengths)
            pairs = lt.sum(cells * self._samples(samples.conj(), order), -1, keepdims=True)
            for k, own in enumerate(weights):
                others = self._product(lt, [*weights[:k], lt.ones_like(own), *weights[k + 1 :]])
                axes = tuple(axis for axis in self._window_axes if axis != 2 + k)
                found[3 + k] = lt.sum(pairs * others, axes).reshape(own.shape)
        return found
