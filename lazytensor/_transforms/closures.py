"""Functions as nests of what they captured, and derivative rules that are traced when needed.

Together they let a library give a result the derivative of an equation that it satisfies, whatever
that equation's functions have captured, and at no cost to a program that takes no derivative.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, Type
from lazytensor._language import nests, scope
from lazytensor._language.control import like, tensors_of
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import chosen, or_zeros, spread
from lazytensor._transforms.derivatives import conjugated
from lazytensor._transforms.replay import finished, replayable
from lazytensor._transforms.tracing import trace


@dataclass(frozen=True)
class Closure:
    """A function of one nest, whose leaves are the values that it captured. It has no effects."""

    graph: Graph = dataclasses.field(metadata=STATIC)
    structure: nests.Structure = dataclasses.field(metadata=STATIC)
    captured: tuple[Tensor, ...]

    @classmethod
    def of(cls, function: Callable[[Any], Any], model: Any) -> Closure:
        traced = trace(function, model)
        return cls(traced.graph, traced.structure, tuple(traced.captured))

    def __call__(self, nest: Any) -> Any:
        count = len(nests.leaf_paths(self.structure))
        graph = finished(self.graph.params, replayable(self.graph).outputs[:count])
        outputs = graph([x._node for x in (*tensors_of(nest)[0], *self.captured)])
        return nests.unflatten(self.structure, map(Tensor, outputs))


def as_constant(function: Callable[[], Any]) -> Any:
    """`stop_gradient(function())`, through which forward mode does not even pass."""
    traced = trace(lambda _: function(), ())
    operands = [x._node for x in lt.stop_gradient(traced.captured)]
    return nests.unflatten(traced.structure, iter(traced.results(traced.graph(operands))))


# From the operands and the value: a function of the operands, and a cotangent for its result.
Rule = Callable[[Any, Any, Any], tuple[Callable[[Any], Any], Any]]


@dataclass(frozen=True)
class _Deferred:
    rule: Rule
    structures: tuple[nests.Structure, nests.Structure]  # of the operands, and of the value
    types: tuple[tuple[Type, ...], tuple[Type, ...]]

    @property
    def shares(self) -> int:
        return len(self.types[0])

    def graph(self, wanted: tuple[bool, ...]) -> Graph:
        (outer, inner), (given, made) = self.structures, self.types
        with scope.tracing() as trace:
            trace.begin_effects(None)
            operands, unread, values, cts = (
                [trace.argument(type) for type in types] for types in (given, made, made, made)
            )
            function, cotangent = self.rule(
                _nest(outer, operands),
                _nest(inner, values),
                _nest(inner, [*map(conjugated, cts)]),
            )

            def of_wanted(varied: Sequence[Tensor]) -> Any:
                pairs = zip(spread(varied, wanted), operands, strict=True)
                return function(_nest(outer, [x if y is None else y._node for y, x in pairs]))

            (found,) = lt.vjp(of_wanted, [*map(Tensor, chosen(operands, wanted))])[1](cotangent)
            shares = spread((conjugated(x._node) for x in found), wanted)
        return Graph.closing(
            [*operands, *unread, *values, *cts], [*map(or_zeros, shares, operands)]
        )


def _nest(structure: nests.Structure, nodes: Sequence[Node]) -> Any:
    return nests.unflatten(structure, map(Tensor, nodes))


def with_rule(value: Any, operands: Any, rule: Rule) -> Any:
    """The nest `value`, as a function of the nest `operands`, which is all that `rule` may read.

    `rule(operands, value, cotangent)` gives a function of the operands and a cotangent of its
    result. The operands' cotangents are what `lt.vjp` makes of those two.
    """
    (given, outer), (values, inner) = tensors_of(operands), tensors_of(lt.stop_gradient(value))
    nodes = [x._node for x in (*given, *values)]
    params = prim.fresh(nodes)
    types = tuple(x._value.type for x in given), tuple(x._value.type for x in values)
    primal = Graph.closing(params, params[len(given) :])
    results = prim.custom(nodes, primal, _Deferred(rule, (outer, inner), types))
    return nests.unflatten(inner, map(like, results, values))
