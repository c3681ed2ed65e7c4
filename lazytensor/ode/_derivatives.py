"""Gives a solve's results the derivatives of a second solve, whose steps suit those too.

The second is built only when a derivative is taken, and so knows by what. Until then it is a call
that nothing reads.
"""

import dataclasses
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Type
from lazytensor import Tensor
from lazytensor._language import library, nests
from lazytensor._language.library import Differentiable, Partials, Tensors
from lazytensor._transforms.activity import as_partials, filled, from_partials, spread
from lazytensor._transforms.forward import push_forward
from lazytensor._transforms.reverse import pull_back_graph
from lazytensor.ode import _model
from lazytensor.ode._adjoint import cotangents_of
from lazytensor.ode._course import Course, Results, Scheme
from lazytensor.ode._events import Trigger
from lazytensor.ode._integration import Integration
from lazytensor.ode._problem import Member, Settings
from lazytensor.ode._replay import Pilot, differentiable, replaying
from lazytensor.ode._solution import Solution


def solved(settings: Settings, given: Member) -> Solution:
    member = given.typed()
    model, operands = _model.traced(settings.rhs, settings.events, member.y0, member.p)
    triggers = tuple(Trigger(each.direction, each.terminal) for each in settings.events)
    scheme = Scheme(model, settings.method, triggers, settings.max_events)
    member, limits = member._replace(p=operands), lt.stop_gradient(settings.limits.typed(member.y0))
    solution = Integration(Course(scheme, lt.stop_gradient(member)), limits, None).run()

    leaves: list[Tensor] = []
    structure = nests.flatten((member, limits), leaves)
    values = {name: x for name in Results._fields if (x := getattr(solution, name)) is not None}
    joined: list[Any] = _Solve(scheme, structure).carrying(leaves, list(values.values()))
    return dataclasses.replace(solution, **dict(zip(values, joined, strict=True)))


def _with_derivative_of(carrier: Tensor, value: Tensor) -> Tensor:
    operands = [carrier._node, value._node]
    params, every = prim.fresh(operands), prim.fresh([*operands, *operands])
    rules = Graph.closing(params, params[1:]), Graph.closing(every, every[-1:])
    return Tensor(prim.custom(operands, *rules)[0])


class _Carrier(Differentiable):
    """A call of which only the derivatives are ever read."""

    name = "ode"
    stacks = False

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        raise AssertionError("a value was read that stands only for its derivatives")

    def carrying(self, operands: Tensors, values: Tensors) -> list[Tensor]:
        """`values`, with the derivatives of this call."""
        carriers = library.call(self, operands, [Type(x.shape, x.dtype) for x in values])
        return list(map(_with_derivative_of, carriers, values))


@dataclass(frozen=True)
class _Solve(_Carrier):
    scheme: Scheme
    structure: nests.Structure  # of the operands: a member and its limits

    def _parts(self, operands: Tensors, is_active: Sequence[bool]) -> tuple[Scheme, Member, Pilot]:
        scheme = self.scheme._replace(model=self.scheme.model.without_effects())
        member, limits = nests.unflatten(self.structure, iter(operands))
        active, _ = nests.unflatten(self.structure, iter(is_active))
        return scheme, member, Pilot(scheme, member, limits, [active.y0, *active.p])

    def graph(self, operands: Tensors, is_active: Sequence[bool]) -> Graph:
        """Gives the results, and then where each is lost."""

        def results(*operands: Tensor) -> list[Tensor]:
            scheme, member, pilot = self._parts(operands, is_active)
            return differentiable(pilot, replaying(scheme, member))

        return _model.closed(results, *operands)

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        graph = self.graph(operands, _given(tangents))
        outputs, found = push_forward(graph, [x._node for x in operands], from_partials(tangents))
        pairs = zip(as_partials(found), outputs[len(results) :], strict=False)
        return [None if x is None else _nan_if(Tensor(is_lost), x) for x, is_lost in pairs]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        def swept(operands: Tensors, cotangents: Partials) -> list[Tensor]:
            return cotangents_of(*self._parts(operands, wanted), cotangents, wanted)

        given = [*operands, *(x for x in cotangents if x is not None)]
        graph = _model.closed(swept, list(operands), list(cotangents))
        *found, is_spoilt = map(Tensor, graph([x._node for x in lt.stop_gradient(given)]))
        gradient = _Gradient(self, tuple(wanted), _given(cotangents))
        shares = (_nan_if(is_spoilt, x)._node for x in gradient.carrying(given, found))
        return as_partials(spread(shares, wanted))


@dataclass(frozen=True)
class _Gradient(_Carrier):
    """Takes a solve's operands, and those cotangents of its results that are not zero."""

    solve: _Solve
    wanted: tuple[bool, ...]
    has_cotangent: tuple[bool, ...]

    def _graph(self, operands: Tensors, is_active: Sequence[bool]) -> Graph:
        count, params = len(self.wanted), prim.fresh([x._node for x in operands])
        graph = self.solve.graph(operands[:count], [*map(operator.or_, self.wanted, is_active)])
        given = [*spread(params[count:], self.has_cotangent), *[None] * len(self.has_cotangent)]
        found = pull_back_graph(graph, params[:count], given, self.wanted)
        return Graph.closing(params, filled(found, params[:count], self.wanted))

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        graph, nodes = self._graph(operands, _given(tangents)), [x._node for x in operands]
        return as_partials(push_forward(graph, nodes, from_partials(tangents))[1])

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        graph, nodes = self._graph(operands, wanted), [x._node for x in operands]
        return as_partials(pull_back_graph(graph, nodes, from_partials(cotangents), wanted))


def _given(partials: Partials) -> tuple[bool, ...]:
    return tuple(x is not None for x in partials)


def _nan_if(condition: Tensor, x: Tensor) -> Tensor:
    return x * lt.where(condition, lt.nan, lt.ones((), x.dtype))
