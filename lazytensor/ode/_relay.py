"""Calls that compile to nothing, and are there to give values other derivatives than their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from codegen.graph import batching
from codegen.graph.node import Node, Type
from lazytensor import Tensor
from lazytensor._language import library
from lazytensor._language.library import Differentiable, Partials, Tensors


@dataclass(frozen=True)
class Relay(Differentiable):
    """Its last `count` operands are its results. Their derivatives come from the others."""

    name = "relay"
    shaping_fields = ("count",)

    count: int

    def __call__(self, sources: Tensors, values: Tensors) -> list[Tensor]:
        return library.call(self, [*sources, *values], [Type(x.shape, x.dtype) for x in values])

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return [x.copy() for x in arrays[-self.count :]]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node]:
        return operands[-self.count :]

    def batched(self, operands: Sequence[Node], mapped: Sequence[bool]) -> Sequence[Node]:
        """The values come from loops, which are made array code only after every derivative."""
        members = operands[mapped.index(True)].shape[0]
        return batching.all_stacked(operands[-self.count :], mapped[-self.count :], members)

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        """Those of the first operands, one for one."""
        return tangents[: self.count]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        return cotangents
