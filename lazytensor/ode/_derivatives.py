"""Gives a solve's results the derivatives of a second solve, whose steps suit those too.

The second is built only when a derivative is taken, and so knows by what.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor._language.library import Partials, Tensors
from lazytensor._transforms.activity import as_partials, from_partials, spread
from lazytensor._transforms.forward import push_forward
from lazytensor.ode import _mass, _model, _selection
from lazytensor.ode._adjoint import cotangents_of
from lazytensor.ode._course import Course, Results, Scheme
from lazytensor.ode._events import Trigger
from lazytensor.ode._integration import Integration
from lazytensor.ode._problem import Member, Settings
from lazytensor.ode._relay import Relay
from lazytensor.ode._replay import Pilot, differentiable, replaying
from lazytensor.ode._solution import Solution


def solved(settings: Settings, given: Member) -> Solution:
    member = given.typed()
    form = _mass.normal_form(settings.mass) if settings.mass else None
    rhs = form.applied(settings.rhs) if form else settings.rhs
    model, operands = _model.traced(
        rhs, settings.events, member.y0, settings.with_patterns(member.p)
    )
    is_fixed = settings.limits.dt is not None
    plan, tables = _selection.planned(settings.method, model, operands, form, is_fixed)
    model, operands = model.widened(tables), [*operands, *tables]
    triggers = tuple(Trigger(each.direction, each.terminal) for each in settings.events)
    scheme = Scheme(model, plan, triggers, settings.max_events)
    member, limits = member._replace(p=operands), lt.stop_gradient(settings.limits.typed(member.y0))
    solution = Integration(Course(scheme, lt.stop_gradient(member)), limits, None).run()

    leaves: list[Tensor] = []
    structure = nests.flatten((member, limits), leaves)
    values = {name: x for name in Results._fields if (x := getattr(solution, name)) is not None}
    joined: list[Any] = _Solve(len(values), scheme, structure)(leaves, list(values.values()))
    return dataclasses.replace(solution, **dict(zip(values, joined, strict=True)))


@dataclass(frozen=True)
class _Solve(Relay):
    scheme: Scheme
    structure: nests.Structure  # of the first operands: a member and its limits

    def _parts(self, operands: Tensors, is_active: Sequence[bool]) -> tuple[Scheme, Member, Pilot]:
        scheme = self.scheme._replace(model=self.scheme.model.without_effects())
        member, limits = nests.unflatten(self.structure, iter(operands))
        active, _ = nests.unflatten(self.structure, iter(is_active))
        return scheme, member, Pilot(scheme, member, limits, [active.y0, *active.p])

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        operands, tangents = operands[: -self.count], tangents[: -self.count]

        def replay(*operands: Tensor) -> list[Tensor]:
            scheme, member, pilot = self._parts(operands, [x is not None for x in tangents])
            return differentiable(pilot, replaying(scheme, member))

        graph = _model.closed(replay, *operands)
        outputs, found = push_forward(graph, [x._node for x in operands], from_partials(tangents))
        pairs = zip(as_partials(found), outputs[len(results) :], strict=False)
        return [None if x is None else _nan_if(Tensor(is_lost), x) for x, is_lost in pairs]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        operands, wanted = operands[: -self.count], wanted[: -self.count]

        def sweep(operands: Tensors, cotangents: Partials) -> list[Tensor]:
            *found, is_spoilt = cotangents_of(*self._parts(operands, wanted), cotangents, wanted)
            return [_nan_if(is_spoilt, x) for x in found]

        given = list(operands), list(cotangents)
        found = _model.closed(sweep, *given)([x._node for x in nests.leaves_of(given)])
        return as_partials(spread(found, wanted))


def _nan_if(condition: Tensor, x: Tensor) -> Tensor:
    return x * lt.where(condition, lt.nan, lt.ones((), x.dtype))
