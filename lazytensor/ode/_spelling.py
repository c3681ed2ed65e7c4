"""Writes the operations that hide a switch in terms of comparisons and roundings."""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np

import lazytensor as lt
from codegen.graph import ops
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, nested_nodes, rewrite
from lazytensor import Tensor
from lazytensor.ode._continuity import is_field, is_switch, motion

MOST_RIVALS = 8  # elements of an argmax, each pair of which is compared


def _half_turn(a: Tensor) -> Tensor:
    return lt.where(lt.signbit(a), -np.pi, lt.full_like(a, np.pi))


def _less(a: Tensor, periods: Tensor, period: Tensor) -> Tensor:
    rest: Tensor = a - periods * lt.where(periods == 0, 0, period)  # which may be infinite
    return rest


Spelling = Callable[[Tensor, Tensor], Tensor]
JUMPS: dict[str, Spelling] = {
    "sign": lambda a, _: lt.where(lt.isnan(a), a, (a > 0).astype(a.dtype) - (a < 0)),
    "copysign": lambda a, b: lt.where(lt.signbit(b), -abs(a), abs(a)),
    "remainder": lambda a, b: _less(a, a // b, b),
    "fmod": lambda a, b: _less(a, lt.trunc(a / b), b),
    "arctan2": lambda a, b: lt.where(b < 0, lt.arctan2(-a, -b) + _half_turn(a), lt.arctan2(a, b)),
}
KINKS: dict[str, Spelling] = {
    "absolute": lambda a, _: lt.where(a < 0, -a, a),
    "maximum": lambda a, b: lt.where(lt.isnan(b), b, lt.where(a < b, b, a)),
    "minimum": lambda a, b: lt.where(lt.isnan(b), b, lt.where(a > b, b, a)),
}


def has_switches(graph: Graph) -> bool:
    nodes = nested_nodes(graph.outputs)
    return any(is_switch(x) or x.op in JUMPS or x.op in KINKS or _is_extreme(x) for x in nodes)


def spelled_out(graph: Graph, most_kinks: int) -> Graph:
    """An array of more than `most_kinks` on the state or a field is left as it is."""
    moving, by_state = motion(graph)

    def rule(node: Node, inputs: list[Node]) -> Node:
        if moving.isdisjoint(node.inputs) or node.has_results or inputs[0].dtype.kind != "f":
            return node.with_inputs(inputs)
        a, b = Tensor(inputs[0]), Tensor(inputs[-1])
        if node.op in JUMPS:
            return JUMPS[node.op](a, b)._node
        is_many = node in by_state or is_field(graph, node.inputs[0])
        if node.op in KINKS and (node.size <= most_kinks or not is_many):
            return KINKS[node.op](a, b)._node
        if _is_extreme(node) and (a.size <= most_kinks or not is_many):
            return _tournament(KINKS[node.fold], a, node.axes).reshape(node.shape)._node
        if node.op == "equal" and (fold := _extreme(*node.inputs)):
            return _wins(a if fold == "maximum" else -a)._node
        return node.with_inputs(inputs)

    return Graph(graph.params, rewrite(graph.outputs, rule))


def _is_extreme(node: Node) -> TypeGuard[ops.Reduce]:
    return isinstance(node, ops.Reduce) and node.fold in KINKS and node.source.size > 0


def _tournament(better: Spelling, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A reduction, in pairs."""
    x = lt.moveaxis(x, axes, tuple(range(len(axes))))
    x = x.reshape(-1, *x.shape[len(axes) :])
    while half := len(x) // 2:
        winners = better(x[:half], x[half : 2 * half])
        x = lt.concat([winners, x[-1:]]) if len(x) % 2 else winners
    return x


def _extreme(x: Node, other: Node) -> str | None:
    """Which of the extremes of `x` the other is, if it is one."""
    source = prim.viewed(other)
    if _is_extreme(source) and source.size == 1 and source.source is x and x.size <= MOST_RIVALS:
        return source.fold
    return None


def _wins(x: Tensor) -> Tensor:
    """`x == x.max()`. A pair's two comparisons are in separate arrays, and so switch together."""
    order, flat = lt.arange(x.size), x.ravel()
    lead = lt.where(order[:, None] < order, flat[:, None] - flat, lt.nan)
    return (~lt.any(lead < 0, 1) & ~lt.any(lead > 0, 0)).reshape(x.shape)
