"""The means by which a value, computed one way, gets a derivative that is computed another."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node
from lazytensor._language.library import Differentiable, Tensors, call
from lazytensor._language.tensor import Tensor


class Given(Differentiable):
    """One of its operands, to which the subclass gives a derivative by the others."""

    is_harmless = True
    shaping_fields = ()
    value_at: ClassVar[int] = 1

    def __call__(self, *operands: Tensor) -> Tensor:
        value = operands[self.value_at]
        return call(self, operands, [value._node.type])[0] if operands[0].size else value

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return [arrays[self.value_at].copy()]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node]:
        return [operands[self.value_at]]


def only_if(is_needed: Tensor, function: Callable[..., Tensors], *operands: Tensor) -> list[Tensor]:
    """`function(*operands)`, which reads no other tensor, or else zeros at no cost."""
    nodes = [x._node for x in operands]
    params = prim.fresh(nodes)
    outputs = [x._node for x in function(*map(Tensor, params))]
    zeros = [prim.full(x.shape, 0, x.dtype) for x in outputs]
    branches = Graph.closing(params, outputs), Graph.closing(params, zeros)
    return [*map(Tensor, prim.cond(is_needed._node, nodes, *branches))]
