"""What the language needs to know of an array that is split among processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from codegen.backends.device import Device
from codegen.backends.executable import Executable
from codegen.graph.node import DType, Graph, Shape
from codegen.graph.sharding.layout import Layout
from codegen.options import Options


class Ranks(Protocol):
    def prepare(
        self,
        graph: Graph,
        distributions: Sequence[Distribution | None],
        backend: str,
        options: Options,
        device: Device | None,
    ) -> Executable:
        """Plans this rank's part. It takes and gives split arrays where they are split."""


class Distribution(NamedTuple):
    ranks: Ranks
    layout: Layout


class Split:
    shape: Shape
    dtype: DType
    _local: Any
    _distribution: Distribution

    @property
    def local(self) -> Any:
        """This rank's block, for the user."""
        raise NotImplementedError

    @property
    def _block(self) -> Any:
        """`_local`, brought up to date if this is a view, for a call that all ranks make."""
        raise NotImplementedError

    def _with(self, local: Any) -> Self:
        """The same split, of other blocks."""
        raise NotImplementedError

    def _mapped(self, function: Callable[[Any], Any]) -> Self:
        local = function(block := self._block)
        return self if local is block else self._with(local)

    def copy(self) -> Self:
        return self._with(self._block.copy())


def distribution_of(value: Any) -> Distribution | None:
    return value._distribution if isinstance(value, Split) else None
