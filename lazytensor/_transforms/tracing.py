"""Traces a function for a transformation, and hands back the transformed results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.graph import ops
from codegen.graph.node import Graph, Node, toposort
from lazytensor._compile.evaluate import evaluate
from lazytensor._language import nests, scope
from lazytensor._language.control import like, tensors_of
from lazytensor._language.promotion import as_tensor
from lazytensor._language.sources import Named
from lazytensor._language.tensor import Tensor


@dataclass(frozen=True)
class Traced:
    """A call of `graph`, whose last output is a token if it has effects."""

    graph: Graph
    inputs: list[Tensor]
    input_structure: nests.Structure
    captured: list[Tensor]
    outputs: list[Tensor]  # for their types
    structure: nests.Structure
    is_eager: bool

    @property
    def operands(self) -> list[Node]:
        return [x._node for x in (*self.inputs, *self.captured)]

    def padded(self, of_inputs: Sequence[Any], filler: Any = None) -> list[Any]:
        """One entry for each operand."""
        return [*of_inputs, *[filler] * len(self.captured)]

    def results(self, nodes: Sequence[Node]) -> list[Tensor]:
        """Records that the call, whose outputs these are, has happened."""
        count = len(self.outputs)
        return list(map(like, scope.after(nodes[count:], nodes[:count]), self.outputs))


def trace(function: Callable[[Any], Any], nest: Any, *others: Any) -> Traced:
    """`others` are the call's further arguments. Any tensor among them keeps the results lazy."""
    inputs, input_structure = tensors_of(nest)
    with scope.tracing() as inner:
        params = [inner.argument(x._value.type) for x in inputs]
        result = function(nests.unflatten(input_structure, map(like, params, inputs)))
        outputs, structure = tensors_of(result)
    nodes = [*(x._value for x in outputs), *inner.effects]
    (graph,), free = scope.close_together([(inner, params, nodes)])
    captured = list(map(Tensor, free))
    return Traced(
        graph, inputs, input_structure, captured, outputs, structure, is_eager(nest, others)
    )


def is_eager(*nest: Any) -> bool:
    leaves = nests.leaves_of(nest)
    return scope.current() is None and not any(isinstance(leaf, Tensor) for leaf in leaves)


def delivered(nest: Any, eager: bool) -> Any:
    """Arrays in give arrays out, unless a captured placeholder has no value yet."""
    leaves = nests.leaves_of(nest)
    nodes = toposort(as_tensor(leaf)._node for leaf in leaves) if eager else ()
    is_known = not any(isinstance(x, ops.Input) and isinstance(x.source, Named) for x in nodes)
    return evaluate(nest) if eager and is_known else nest


def own(nest: Any) -> Any:
    """Arguments that a function may write to without the caller seeing it."""
    return nests.map_leaves(lambda x: x._detached() if isinstance(x, Tensor) else x, nest)
