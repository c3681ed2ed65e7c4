"""Library calls as the language sees them: on tensors, and with their derivatives."""

import abc
from collections.abc import Sequence

from codegen.graph import primitives as prim
from codegen.graph.node import Type
from codegen.graph.routine import Routine
from lazytensor._language.tensor import Tensor

Tensors = Sequence[Tensor]
Partials = Sequence[Tensor | None]  # None is a zero


class Differentiable(Routine):
    """Its rules see all leading axes, also those that `vmap` has added."""

    @abc.abstractmethod
    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        """The results' tangents. At least one of the operands has one."""

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials | None:
        """The transpose of `jvp`, not conjugated, for the `wanted` operands.

        None has it derived, which will do unless `jvp` passes a tangent to this same routine.
        """
        return None

    def is_linear(self, varying: Sequence[bool]) -> bool:
        """Whether it is linear in these operands, with the others fixed."""
        return False


def call(routine: Routine, operands: Tensors, types: Sequence[Type]) -> list[Tensor]:
    return list(map(Tensor, prim.call(routine, [x._node for x in operands], types)))
