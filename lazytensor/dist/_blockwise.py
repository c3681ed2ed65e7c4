"""Applies a function of each rank's blocks, which may differ between ranks, to whole tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Graph, Node, rewrite
from codegen.graph.routine import Routine
from codegen.graph.sharding.blocks import OnBlocks
from codegen.graph.sharding.layout import Layout, resized
from lazytensor._language import scope
from lazytensor._language.promotion import checked
from lazytensor._language.sources import Data
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor

ORDERS = 3  # of derivative rules, each traced with the call; forward mode uses up two


@dataclass(frozen=True)
class _Named(OnBlocks):
    # Two functions that are equal on one rank only must not be merged there: that rank would then
    # send fewer messages than the others.
    purpose: str


@dataclass(frozen=True)
class _Captured(Routine):
    """An array that one rank's function reads. As an operand it would have to be on all ranks."""

    name = "captured array"
    stacks = False
    data: Data

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return [xp.asarray(self.data.at(None))]


def _with_own_data(outputs: Sequence[Node], free: Sequence[Node]) -> Sequence[Node]:
    own = {
        x: prim.call(_Captured(data), [], x.types)[0]
        for x in free
        if type(data := ops.source_of(x)) is Data and not isinstance(data.array, Split)
    }
    return rewrite(outputs, known={x: x for x in free} | own)


class Blockwise(NamedTuple):
    """Layouts are of the first axis, and None stands for an operand that every rank has whole."""

    purpose: str
    function: Callable[..., Sequence[Tensor]]
    operands: tuple[Layout | None, ...]
    results: tuple[Layout, ...]
    rank: int
    varied: Sequence[int] = ()  # of a derivative: the operands whose shares it gives

    def apply(self, xs: Sequence[Tensor], orders: int = ORDERS) -> list[Tensor]:
        if not orders:
            return self._called(xs)
        varied = [k for k, x in enumerate(xs) if x.dtype.kind in "fc"]

        def backward(xs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
            shares = self._pullback(varied).apply([*xs, *cotangents], orders - 1)
            found = {
                k: share if self.operands[k] else lt.sum(share, axis=0)
                for k, share in zip(varied, shares, strict=True)
            }
            return tuple(map(found.get, range(len(xs))))

        function = lt.custom_vjp(lambda *xs: self._called(xs))
        function.defvjp(lambda *xs: (self._called(xs), xs), backward)
        return list(function(*xs))

    def _called(self, xs: Sequence[Tensor]) -> list[Tensor]:
        with scope.tracing() as inner:
            blocks = [
                inner.argument(at.block(x._value.type, self.rank) if at else x._value.type)
                for x, at in zip(xs, self.operands, strict=True)
            ]
            outputs = self._outputs(blocks)
        outputs = list(_with_own_data(outputs, inner.free_values(outputs)))
        captured = inner.free_values(outputs)
        body = Graph.closing([*blocks, *captured], outputs)
        routine = _Named(body, self.operands + (None,) * len(captured), self.results, self.purpose)
        types = [resized(y.type, 0, at.length) for y, at in zip(outputs, self.results, strict=True)]
        return list(map(Tensor, prim.call(routine, [*(x._node for x in xs), *captured], types)))

    def _outputs(self, blocks: Sequence[Node]) -> list[Node]:
        try:
            return [y._node for y in self.function(*map(Tensor, blocks))]
        except NotImplementedError as error:
            if not self.varied:
                raise
            message = str(error)
        # A derivative is traced whether or not it is wanted, so it fails only if it is run.
        models = (blocks[k] if self.operands[k] else Tensor(blocks[k])[None] for k in self.varied)
        never = prim.constant(False, BOOL)
        return [
            checked(prim.full(x.shape, 0, x.dtype), never, NotImplementedError, message)
            for x in models
        ]

    def _pullback(self, varied: Sequence[int]) -> Blockwise:
        """From the operands and cotangents to each varied operand's share, a row if it is whole."""
        count, rows = len(self.operands), row_each(len(self.results[0].spans))

        def pullback(*blocks: Tensor) -> list[Tensor]:
            def of_varied(*values: Tensor) -> list[Tensor]:
                given = dict(enumerate(blocks[:count])) | dict(zip(varied, values, strict=True))
                return list(self.function(*given.values()))

            shares = lt.vjp(of_varied, *(blocks[k] for k in varied))[1](list(blocks[count:]))
            return [x if self.operands[k] else x[None] for k, x in zip(varied, shares, strict=True)]

        results = tuple(self.operands[k] or rows for k in varied)
        purpose, operands = f"derivative of {self.purpose}", self.operands + self.results
        return Blockwise(purpose, pullback, operands, results, self.rank, varied)


def row_each(ranks: int) -> Layout:
    return Layout(0, tuple(range(ranks + 1)))
