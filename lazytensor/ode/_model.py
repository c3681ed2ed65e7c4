"""The user's functions, traced once into closed graphs, which can then be examined and inlined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Graph, Node, Type
from lazytensor import Tensor
from lazytensor._capture import pure
from lazytensor._language import nests, scope
from lazytensor._transforms.replay import finished, replayable
from lazytensor.ode._events import Event
from lazytensor.ode._problem import TIME, Rhs


@dataclass(frozen=True)
class Model:
    """Each graph takes (t, y, token, *operands), and gives a value, then a token if it has effects.

    The operands are whatever the functions read of `p` or captured.
    """

    rhs: Graph
    events: tuple[Graph, ...]

    def widened(self, operands: Sequence[Tensor]) -> "Model":
        """With further operands, which it does not read."""
        added = prim.fresh([x._node for x in operands])
        rhs, *events = (
            Graph.closing([*graph.params, *added], graph.outputs)
            for graph in (self.rhs, *self.events)
        )
        return Model(rhs, tuple(events))

    def without_effects(self) -> "Model":
        def silent(graph: Graph) -> Graph:
            return finished(graph.params, replayable(graph).outputs[:1])

        return replace(self, rhs=silent(self.rhs), events=tuple(map(silent, self.events)))


def traced(rhs: Rhs, events: Sequence[Event], y0: Tensor, p: Any) -> tuple[Model, list[Tensor]]:
    """The model, and its operands."""
    return traced_together([(rhs, slope_of), *((event.fn, _level) for event in events)], y0, p)


def traced_together(
    functions: Sequence[tuple[Rhs, Callable[[Any, Tensor], Tensor]]], y0: Tensor, p: Any
) -> tuple[Model, list[Tensor]]:
    """Each function comes with what checks its value. Those after the first count as events."""

    def part(fn: Rhs, checked: Callable[[Any, Tensor], Tensor]) -> Any:
        with scope.tracing() as inner:
            types = Type((), TIME), Type(y0.shape, y0.dtype), Type((), BOOL)
            t, y, token = params = [inner.argument(each) for each in types]
            inner.begin_effects(token)
            value = checked(pure.call(fn, Tensor(t).copy(), Tensor(y).copy(), p), y0)._node
        return inner, params, [value, *inner.effects]

    (first, *others), operands = scope.close_together([part(*each) for each in functions])
    return Model(first, tuple(others)), list(map(Tensor, operands))


def closed(function: Callable[..., Any], *args: Any) -> Graph:
    """A function that captures nothing, from the leaves of `args` to those of its result."""
    with scope.tracing() as inner:
        inner.begin_effects(None)
        given = nests.map_leaves(lambda x: Tensor(inner.argument(x._value.type)), args)
        params, outputs = ([x._node for x in nests.leaves_of(y)] for y in (given, function(*given)))
    return Graph.closing(params, outputs)


def arguments(graph: Graph, t: Tensor, y: Tensor, operands: Sequence[Tensor]) -> list[Node]:
    token = scope.last_token() if len(graph.outputs) > 1 else prim.constant(True, BOOL)
    return [t._node, y._node, token, *(x._node for x in operands)]


def value_of(outputs: Sequence[Node]) -> Tensor:
    """Records that the call, whose outputs these are, has happened."""
    return Tensor(scope.after(outputs[1:], outputs[:1])[0])


def call(graph: Graph, operands: Sequence[Tensor], t: Tensor, y: Tensor) -> Tensor:
    return value_of(graph(arguments(graph, t, y, operands)))


def joined(nodes: Sequence[Node]) -> Tensor:
    return lt.concat([Tensor(node).astype(np.float64).ravel() for node in nodes])


def slope_of(value: Any, y: Tensor) -> Tensor:
    if value is None:
        raise TypeError("The right-hand side returned None.\nIt must return dy/dt.")
    slope = lt.asarray(value)
    if slope.shape != y.shape and not slope.size == y.size == 1:
        raise ValueError(
            f"The right-hand side gives the shape {slope.shape} for a state of shape "
            f"{y.shape}.\nThey must agree. In an ensemble, it sees one member at a time."
        )
    if slope.dtype.kind == "c" and y.dtype.kind != "c":
        raise TypeError("The right-hand side is complex, but y0 is real.\nMake y0 complex.")
    return slope.reshape(y.shape).astype(y.dtype)


def _level(value: Any, y: Tensor) -> Tensor:
    level = lt.asarray(value)
    if level.size != 1 or level.dtype.kind not in "fi":
        raise ValueError(
            f"An event's fn must give one real number, not {level.dtype}{list(level.shape)}.\n"
            "Give a value that changes sign at the event, and one Event for each condition."
        )
    return level.reshape(()).astype(np.float64)
