"""Finds the switches in the graph of a right-hand side, and evaluates it with them held.

A switch is a comparison or a rounding of something that moves with `t` or the state. Its value is
its *mode*. With every mode held the right-hand side is smooth, also beyond where it would jump.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, rewrite, toposort
from lazytensor import Tensor
from lazytensor._transforms.activity import chosen
from lazytensor._transforms.forward import push_forward
from lazytensor.ode import _model
from lazytensor.ode._continuity import (
    COMPARISONS,
    MOST_CELLS,
    ROUNDINGS,
    is_continuous,
    is_field,
    is_smooth,
    is_switch,
    motion,
)
from lazytensor.ode._flattening import flattened
from lazytensor.ode._landmarks import RAMPS, landmarks
from lazytensor.ode._spelling import has_switches, spelled_out

# On the state. Where there are more, as in a network or a flux limiter, the error control has them.
MOST_KINKS = 8
UNDEFINED_BEYOND_A_POINT = {"sqrt", "power", "log", "log2", "log10", "log1p"}
UNDEFINED_BEYOND_A_POINT |= {"arcsin", "arccos", "arccosh", "arctanh"}


def _may_be_undefined(node: Node) -> bool:
    if node.op == "power" and (exponent := prim.viewed(node.inputs[1])).op == "const":
        return bool(prim.constant_value(exponent).real % 1)
    return node.op in UNDEFINED_BEYOND_A_POINT


def _may_hide_something(body: Graph) -> bool:
    return has_switches(body) or body.contains("divide", "power", *RAMPS)


def has_rate(graph: Graph, by: Sequence[bool]) -> bool:
    """Whether forward mode can differentiate it by these first parameters."""
    if graph.contains("call", "custom", "effect"):
        flags = itertools.chain(by, itertools.repeat(False))
        tangents = [
            x if flag else None for x, flag in zip(prim.fresh(graph.params), flags, strict=False)
        ]
        try:
            push_forward(graph, graph.params, tangents)
        except NotImplementedError:
            return False
    return True


def _margin(node: Node, inputs: Sequence[Node], mode: Tensor) -> Tensor:
    """A smooth function that is positive where the switch has this mode."""
    a, b = (Tensor(x).astype(np.float64) for x in (inputs[0], inputs[-1]))
    if node.op in COMPARISONS:
        gap = COMPARISONS[node.op] * (a if node.op == "signbit" else a - b)
        return lt.where(mode != 0, gap, -gap)
    low, high = ROUNDINGS.get(node.op) or (lt.where(mode <= 0, -1, 0), lt.where(mode >= 0, 1, 0))
    offset = (a / b if node.op == "floor_divide" else a) - mode
    margin: Tensor = (offset - low) * (high - offset)
    return margin


class At(NamedTuple):
    t: Tensor
    y: Tensor
    operands: Sequence[Tensor]


class Reading(NamedTuple):
    """Each has an entry for every element of every switch."""

    modes: Tensor  # that they would take by themselves
    margins: Tensor


class Switches:
    """A right-hand side's switches and landmarks. There may be none of either.

    Args:
        follows_all: Whether jumps are followed even in a large array of the state or on a grid.
    """

    def __init__(self, rhs: Graph, follows_all: bool) -> None:
        opened = flattened(rhs, rhs.params[:2], _may_hide_something)
        graph = spelled_out(opened, MOST_KINKS)
        moving, by_state = motion(graph)

        def can_be_followed(node: Node) -> bool:
            if not is_switch(node) or moving.isdisjoint(node.inputs):
                return False
            sides = Graph(graph.params, node.inputs)
            return not sides.contains("effect") and has_rate(sides, [True, True])

        found = list(filter(can_be_followed, graph.nodes()))
        on_state = [node for node in found if not by_state.isdisjoint(node.inputs)]
        found = [node for node in found if follows_all or not is_field(graph, node)]
        jumps = [node for node in on_state if not is_continuous(graph, node, by_state)]
        kinks = [node for node in on_state if node not in jumps]
        few = [node for node in kinks if node.size <= MOST_KINKS]
        few = [node for node in few if not is_smooth(graph, node, by_state)]
        followed = [node for node in jumps if follows_all or node.size <= MOST_CELLS]
        followed += few if sum(node.size for node in few) <= MOST_KINKS else []
        self._nodes = [node for node in found if node in followed or node not in on_state]
        self._graph = graph if self._nodes else opened if landmarks(opened) else rhs
        self.landmarks = landmarks(self._graph)
        self.has_landmarks_on_the_state = graph.params[1] in toposort(self.landmarks)
        self.landmarks_of_margins = landmarks(
            Graph(graph.params, tuple(x for node in self._nodes for x in node.inputs))
        )
        self.sizes = [node.size for node in self._nodes]
        self.may_slide = [node in jumps for node in self._nodes]
        self._may_be_undefined = any(map(_may_be_undefined, moving))

    def by_element(self, values: Sequence[int]) -> Tensor:
        """A vector with each switch's value for all its elements."""
        return lt.concat([lt.full(n, x) for n, x in zip(self.sizes, values, strict=True)])

    def parts(self, vector: Tensor) -> list[Tensor]:
        ends = np.cumsum(self.sizes).tolist()
        return [vector[end - n : end] for n, end in zip(self.sizes, ends, strict=True)]

    def _run(
        self,
        outputs: Sequence[Node],
        given: Sequence[Node],
        modes: Tensor | None,
        is_held: Tensor | None,
    ) -> tuple[Sequence[Node], dict[Node, Reading]]:
        """Holds no switch without `modes`, and every one without `is_held`."""
        own, flags = (
            {} if x is None else dict(zip(self._nodes, self.parts(x), strict=True))
            for x in (modes, is_held)
        )
        switches, readings = set(self._nodes), {}

        def rule(node: Node, inputs: list[Node]) -> Node:
            new = node.with_inputs(inputs)
            if node not in switches:
                return new
            live = Tensor(new).astype(np.float64)
            mode = own[node].reshape(node.shape) if own else live
            readings[node] = Reading(live, _margin(node, inputs, mode))
            if not own:
                return new
            held = mode.astype(node.dtype)
            if flags:
                held = lt.where(flags[node].reshape(node.shape), held, Tensor(new))
            return held._node

        return rewrite(outputs, rule, dict(zip(self._graph.params, given, strict=True))), readings

    def slope(self, at: At, modes: Tensor | None, is_held: Tensor | None) -> Tensor:
        def evaluated(modes: Tensor | None) -> Tensor:
            given = _model.arguments(self._graph, *at)
            return _model.value_of(self._run(self._graph.outputs, given, modes, is_held)[0])

        slope = evaluated(modes)
        if modes is None or not self._may_be_undefined:
            return slope
        # A branch such as sqrt(1 - t) cannot be continued past its switch.
        return lt.where(lt.isfinite(slope), slope, evaluated(None))

    def read(self, at: At, modes: Tensor | None, is_held: Tensor | None) -> Reading:
        readings = self._run(self._nodes, _model.arguments(self._graph, *at), modes, is_held)[1]
        columns = zip(*(readings[node] for node in self._nodes), strict=True)
        return Reading(*(lt.concat([x.ravel() for x in column]) for column in columns))

    def margin(self, at: At, modes: Tensor, is_chosen: Tensor) -> Tensor:
        """That of one switch that may slide. Every stage needs this, so it is kept small."""
        nodes = chosen(self._nodes, self.may_slide)
        readings = self._run(nodes, _model.arguments(self._graph, *at), modes, None)[1]
        parts = zip(nodes, chosen(self.parts(is_chosen), self.may_slide), strict=True)
        terms = (
            lt.where(flags.reshape(x.shape), readings[x].margins, 0).sum() for x, flags in parts
        )
        return functools.reduce(operator.add, terms)

    def values(
        self, nodes: Sequence[Node], at: At, modes: Tensor | None, is_held: Tensor | None
    ) -> Tensor:
        """Those of some landmarks."""
        return _model.joined(
            self._run(nodes, _model.arguments(self._graph, *at), modes, is_held)[0]
        )
