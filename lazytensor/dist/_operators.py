"""Block operators of which each rank holds one block: an operator of its own."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph.node import DType, Shape
from codegen.graph.sharding.layout import Layout
from lazytensor._language import arrays, nests, scope
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor
from lazytensor._language.records import STATIC, nest
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor
from lazytensor.dist import _job
from lazytensor.dist._array import DistributedArray
from lazytensor.dist._blockwise import Blockwise, row_each
from lazytensor.dist._group import Group
from lazytensor.linop._base import Bound, LinearOperator

_Slot = tuple[str, int]  # a dtype, and which of an operator's arrays of that dtype


class _Leaf(NamedTuple):
    """One of the own operator's arrays or numbers, which is held flat."""

    slot: _Slot
    shape: Shape
    is_transposed: bool
    is_weak: bool

    def restored(self, flat: Tensor) -> Tensor:
        node = arrays.oriented(flat.reshape(self.shape)._node, self.is_transposed)
        return Tensor(node, weak=self.is_weak)


class _Facts(NamedTuple):
    """What the other ranks need to know of an operator."""

    input_shape: Shape
    output_shape: Shape
    sizes: dict[_Slot, int]
    dtype: str
    is_orthogonal: bool
    has_bound: bool
    bound_is_exact: bool

    @classmethod
    def of(cls, own: LinearOperator) -> _Facts:
        sizes = {leaf.slot: x.size for leaf, x in _flattened(own)[1].items()}
        with scope.tracing():  # nothing here is ever computed
            has_bound = nests.map_leaves(as_tensor, own)._bound() is not None
        traits = own.dtype.name, own.is_orthogonal, has_bound, own._bound_is_exact
        return cls(own.input_shape, own.output_shape, sizes, *traits)


def _layout(lengths: Iterable[int]) -> Layout:
    return Layout(0, tuple(itertools.accumulate(lengths, initial=0)))


def _joined(shapes: Sequence[Shape]) -> tuple[Shape, Layout]:
    if len({shape[1:] for shape in shapes}) > 1:
        shapes = [(math.prod(shape),) for shape in shapes]
    layout = _layout(shape[0] for shape in shapes)
    return (layout.length, *shapes[0][1:]), layout


def _flattened(own: LinearOperator) -> tuple[nests.Structure, dict[_Leaf, Any]]:
    values: list[Any] = []
    structure, flat, seen = nests.flatten(own, values), {}, Counter[str]()
    for value in values:
        if isinstance(value, Tensor | Split):
            raise TypeError(
                f"A rank's own operator must hold plain arrays, not a {type(value).__name__}.\n"
                "Make it outside compiled functions, and from a distributed array's `.local`."
            )
        array, is_transposed = arrays.dense(value)
        slot = array.dtype.name, seen[array.dtype.name]
        seen[array.dtype.name] += 1
        is_weak = type(value) in arrays.WEAK_DTYPES
        flat[_Leaf(slot, array.shape, is_transposed, is_weak)] = array.reshape(-1)
    return structure, flat


@nest
class _Blocks(LinearOperator):
    # Empty arrays, split as the results are. Sharding follows the layouts of the first arguments.
    _guides: tuple[Any, ...]
    # The arrays of all ranks' operators end to end, so that a program sees them as split.
    _vectors: tuple[Any, ...]
    _functions: tuple[Any, ...]  # of the own operator, so that jit notices what they capture
    _structure: nests.Structure = field(metadata=STATIC)
    _leaves: tuple[tuple[int, _Leaf], ...] = field(metadata=STATIC)  # each with its vector
    _layouts: tuple[Layout, ...] = field(metadata=STATIC)  # of the guides, then of the vectors
    _rank: int = field(metadata=STATIC)
    _coefficients: DType = field(metadata=STATIC)
    _has_bound: bool = field(metadata=STATIC)

    def _share(self, own: Any, comm: Any, joins_inputs: bool) -> list[_Facts]:
        own, group = lt.linop.aslinearoperator(own), Group.of(comm)
        facts = group.each(f"makes a {type(self).__name__}", lambda: _Facts.of(own))
        structure, flat = _flattened(own)
        input_shape, columns = _joined([each.input_shape for each in facts])
        output_shape, rows = _joined([each.output_shape for each in facts])
        sides = [rows, columns] if joins_inputs else [rows]
        slots = sorted({slot for each in facts for slot in each.sizes})
        layouts = [_layout(each.sizes.get(slot, 0) for each in facts) for slot in slots]
        blocks = {slot: np.empty(0, slot[0]) for slot in slots}
        blocks |= {leaf.slot: x for leaf, x in flat.items()}
        self._define(
            input_shape if joins_inputs else own.input_shape,
            output_shape,
            _guides=tuple(
                DistributedArray(np.empty((len(at.spans[group.rank]), 0), "f"), group, at)
                for at in sides
            ),
            _vectors=tuple(map(DistributedArray, blocks.values(), [group] * len(slots), layouts)),
            _functions=tuple(x.value for _, x in nests.walk(structure) if x and callable(x.value)),
            _structure=structure,
            _leaves=tuple((slots.index(leaf.slot), leaf) for leaf in flat),
            _layouts=(*sides, *layouts),
            _rank=group.rank,
            _coefficients=np.result_type(*(each.dtype for each in facts)),
            _has_bound=all(each.has_bound for each in facts),
        )
        return facts

    def _on_blocks(
        self,
        purpose: str,
        function: Callable[..., Tensor],
        result: Layout,
        *given: tuple[Tensor, Layout | None],
    ) -> Tensor:
        """`function(own, *blocks)`, on every rank."""

        def local(*blocks: Tensor) -> list[Tensor]:
            vectors = blocks[len(self._guides) :]
            leaves = (leaf.restored(vectors[k]) for k, leaf in self._leaves)
            return [
                function(nests.unflatten(self._structure, leaves), *blocks[len(self._layouts) :])
            ]

        xs = [*map(as_tensor, self._guides + self._vectors), *(x for x, _ in given)]
        layouts = *self._layouts, *(at for _, at in given)
        return Blockwise(purpose, local, layouts, (result,), self._rank).apply(xs)[0]

    def _applied(self, x: Tensor, source: Layout | None, target: Layout, adjoint: bool) -> Tensor:
        """The own operator's result is flattened or stacked as `target` needs."""
        dtype = np.result_type(x.dtype, 1j if self._is_complex else 1.0)
        whole = self.input_shape if adjoint else self.output_shape
        is_stacked = adjoint and len(self._guides) == 1
        shape = len(target.spans[self._rank]), *whole[not is_stacked :]

        def apply(own: LinearOperator, block: Tensor) -> Tensor:
            own = own.H if adjoint else own
            return own._forward(block.reshape(own.input_shape)).astype(dtype).reshape(shape)

        return self._on_blocks("adjoint" if adjoint else "forward", apply, target, (x, source))

    @property
    def _row_each(self) -> Layout:
        return row_each(len(self._layouts[0].spans))

    def _own_bounds(self) -> Tensor:
        def bound(own: LinearOperator) -> Tensor:
            return as_tensor(own._bound()).astype("float64").reshape(1)

        return self._on_blocks("bound", bound, self._row_each)

    def _held_dtypes(self) -> list[DType]:
        return [self._coefficients]


@nest
class VStack(_Blocks):
    """Each rank applies its `own` operator to the same array, and keeps its part of the result.

    The parts are joined along their first axis, or flattened if their other axes differ. The
    adjoint takes one allreduce. All ranks of `comm` must make this together.
    """

    @public
    def __init__(self, own: Any, comm: Any = None) -> None:
        shapes = [each.input_shape for each in self._share(own, comm, joins_inputs=False)]
        for rank, shape in enumerate(shapes):
            if shape != shapes[0]:
                message = (
                    f"The operator of rank {rank} takes the shape {shape}, but that of rank 0 "
                    f"takes {shapes[0]}.\nFor inputs of each rank's own, use lt.dist.BlockDiagonal."
                )
                raise _job.shared(ValueError(message))

    def _forward(self, x: Tensor) -> Tensor:
        return self._applied(x, None, self._layouts[0], adjoint=False)

    def _adjoint(self, y: Tensor) -> Tensor:
        return lt.sum(self._applied(y, self._layouts[0], self._row_each, adjoint=True), axis=0)

    def _bound(self) -> Bound:
        return lt.sqrt(lt.sum(self._own_bounds() ** 2)) if self._has_bound else None


@nest
class BlockDiagonal(_Blocks):
    """Each rank applies its `own` operator to its part of an array, without a message.

    The parts are joined along their first axis, or flattened if their other axes differ. All ranks
    of `comm` must make this together.
    """

    _orthogonal: bool = field(metadata=STATIC)
    _exact: bool = field(metadata=STATIC)

    @public
    def __init__(self, own: Any, comm: Any = None) -> None:
        facts = self._share(own, comm, joins_inputs=True)
        vars(self).update(
            _orthogonal=all(each.is_orthogonal for each in facts),
            _exact=all(each.bound_is_exact for each in facts),
        )

    def _forward(self, x: Tensor) -> Tensor:
        return self._applied(x, self._layouts[1], self._layouts[0], adjoint=False)

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._applied(y, self._layouts[0], self._layouts[1], adjoint=True)

    def _bound(self) -> Bound:
        return lt.max(self._own_bounds()) if self._has_bound else None

    @property
    def _bound_is_exact(self) -> bool:
        return self._exact

    @property
    def is_orthogonal(self) -> bool:
        return self._orthogonal
