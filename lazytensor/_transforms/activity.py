"""What forward and reverse mode share: which values have derivatives, and symbolic zeros."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.dependence import Dependence
from codegen.graph.node import Node
from lazytensor._language.library import Partials
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.partials import NOT_HOLOMORPHIC, PARTIALS

Nodes = Sequence[Node]
Maybe = Sequence[Node | None]  # None is a zero
T = TypeVar("T")


def is_holomorphic(node: Node) -> bool:
    return node.op not in NOT_HOLOMORPHIC or node.inputs[0].dtype.kind != "c"


def is_differentiable(node: Node) -> bool:
    if node.has_results:
        return any(type.dtype.kind in "fc" for type in node.types)
    is_flat = node.op in PARTIALS and not any(PARTIALS[node.op]) and is_holomorphic(node)
    return node.dtype.kind in "fc" and node.op != "stop_gradient" and not is_flat


def fold_of(node: Node) -> str | None:
    return node.fold if isinstance(node, ops.Folding) else None


def activity() -> Dependence:
    return Dependence(is_differentiable)


def or_zeros(value: Node | None, model: Node) -> Node:
    return value or prim.full(model.shape, 0, model.dtype)


def plus(a: Node | None, b: Node | None) -> Node | None:
    return prim.elementwise("add", a, b) if a and b else a or b


def chosen(items: Iterable[T], flags: Iterable[object]) -> list[T]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(values: Iterable[T], flags: Iterable[object]) -> list[T | None]:
    """Undoes `chosen`."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def filled(values: Maybe, models: Nodes, flags: Iterable[object]) -> list[Node]:
    """The chosen values, with zeros written out."""
    return [or_zeros(*pair) for pair in chosen(zip(values, models, strict=True), flags)]


def as_partials(values: Maybe) -> Partials:
    return [None if value is None else Tensor(value) for value in values]


def from_partials(values: Partials) -> list[Node | None]:
    return [None if value is None else value._node for value in values]


def no_rule(node: Node) -> NotImplementedError:
    if not isinstance(node, ops.Invoking):
        what, cure = "`.at[].multiply` at indices that may repeat", "Add logarithms instead."
    else:
        what = f"`{node.routine.name}`"
        cure = "Give it one with lt.custom_vjp, or apply lt.stop_gradient to its arguments."
    return NotImplementedError(f"{what}, at {node.origin.short}, has no derivative.\n{cure}")
