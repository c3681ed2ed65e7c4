"""One member's way along given steps: past stops and switches, with its samples and events.

This is the part of a solve that derivatives pass through. It chooses no step.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import lazytensor as lt
from codegen.graph.node import Graph
from lazytensor import Tensor
from lazytensor.ode import _events, _model
from lazytensor.ode._constraints import Constraints
from lazytensor.ode._control import STRETCH, Attempt
from lazytensor.ode._events import Log, Trigger
from lazytensor.ode._landmarks import landmarks
from lazytensor.ode._model import Model
from lazytensor.ode._modes import Crossing, Follower, Modes
from lazytensor.ode._problem import Member
from lazytensor.ode._selection import Method, Plan
from lazytensor.ode._solution import EVENT, NON_FINITE, RUNNING, SUCCESS
from lazytensor.ode._switches import Switches
from lazytensor.ode._timetable import Leg, Samples, Timetable
from lazytensor.ode._trials import Arc, Field, Point, like_state


class Scheme(NamedTuple):
    """What is part of the program."""

    model: Model
    plan: Plan
    triggers: tuple[Trigger, ...]
    max_events: int


class Place(NamedTuple):
    """The parts for what is not used are None or empty."""

    point: Point
    status: Tensor
    leg: Leg | None
    modes: Modes | None
    samples: Samples | None
    logs: tuple[Log, ...]


class Step(NamedTuple):
    attempt: Attempt
    arc: Arc
    lands: Tensor  # on a stop, or at the end


class Results(NamedTuple):
    """The fields of a solution that have derivatives, as if it had succeeded."""

    y_end: Tensor
    t_end: Tensor
    y_last: Tensor
    ys: Tensor | None
    t_events: Tensor | None
    y_events: Tensor | None

    def present(self) -> list[Tensor]:
        return [x for x in self if x is not None]


class Course:
    """
    Args:
        member: Its `p` is the model's operands.
        serves_derivative: Whether every switch must be stepped to, each by itself.
        is_differentiated: Whether the times of switches and events need their derivatives.
    """

    def __init__(
        self,
        scheme: Scheme,
        member: Member,
        serves_derivative: bool = False,
        is_differentiated: bool = False,
    ) -> None:
        self.scheme, self.member = scheme, member
        self.serves_derivative, self._is_differentiated = serves_derivative, is_differentiated
        self.switches = Switches(scheme.model.rhs, serves_derivative)
        self.method = Method.of(scheme.plan, member.p, any(self.switches.may_slide))
        t0, t1 = member.t_span
        self.direction = lt.where(t1 < t0, -1, lt.ones_like(t0))
        self._t_eval, self._stops = (
            None if times is None or not times.size else Timetable(times, self.direction)
            for times in (member.t_eval, member.stops)
        )

    def follower(self, operands: Sequence[Tensor] | None = None) -> Follower:
        operands = self.member.p if operands is None else operands
        return Follower(self.switches, self.direction, operands, self.serves_derivative)

    def field(self, place: Place, operands: Sequence[Tensor] | None = None) -> Field:
        return self._field(place.leg, place.modes, operands)

    def _field(
        self, leg: Leg | None, modes: Modes | None, operands: Sequence[Tensor] | None = None
    ) -> Field:
        f = self.follower(operands).field(modes)
        return leg.confined(f) if leg else f

    def _first_slope(self, leg: Leg | None, modes: Modes | None, t: Tensor, y: Tensor) -> Tensor:
        """No derivative passes through one that is not finite, where zero times it would be NaN."""
        slope = self._field(leg, modes)(t, y)
        if not self._is_differentiated:
            return slope
        # The two calls have equal values, and are merged when they are compiled.
        is_finite = lt.all(lt.isfinite(slope))
        t, y, *operands = (
            lt.where(is_finite, x, lt.stop_gradient(x)) for x in (t, y, *self.member.p)
        )
        return self._field(leg, modes, operands)(t, y)

    def _consistent(
        self, leg: Leg | None, modes: Modes | None, t: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The state on the constraints, which may have jumped, and a status for starting at `y`."""
        if not (system := self.method.system).constraints:
            return y, None
        held = None
        if self._is_differentiated:
            *field, when = lt.stop_gradient((leg, modes, self.member.p, t))
            held = Constraints(system, self._field(*field), when)
        return Constraints(system, self._field(leg, modes), t).met(y, held)

    def target(self, place: Place) -> Tensor:
        target: Tensor = place.leg.target if place.leg else self.member.t_span[1]
        return target

    def begin(self) -> Place:
        (t0, t1), y0, zero = self.member.t_span, self.member.y0, lt.zeros((), "int32")
        leg = Leg.after(self._stops, zero, t0, t1) if self._stops else None
        modes = self.follower().begin(lt.nextafter(t0, t1), y0)
        found, verdict = self._consistent(leg, modes, t0, y0)
        if verdict is not None:
            y0 = lt.where(lt.isnan(found), y0, found)
        slope = self._first_slope(leg, modes, t0, y0)
        has_slope = lt.all(lt.isfinite(slope))

        def tangent(t: Tensor) -> Tensor:
            """`y0`, with the derivative by a time that is at the start."""
            return _caught_up(Point(t0, y0, slope), t, has_slope).y

        table = self._t_eval
        is_sound = lt.all(lt.isfinite(y0)) & lt.isfinite(t0) & ~lt.isnan(t1)
        status = lt.where(t0 == t1, SUCCESS, lt.where(has_slope, zero + RUNNING, NON_FINITE))
        if verdict is not None:
            status = lt.where(has_slope & (verdict != RUNNING), verdict, status)
        return Place(
            _caught_up(Point(t0, y0, slope), t1, has_slope),
            lt.where(is_sound, status, NON_FINITE),
            leg,
            modes,
            Samples.blank(table, y0).extended(table, t0, t0, tangent) if table else None,
            tuple(Log.empty(self.scheme.max_events, t0, y0) for _ in self.scheme.triggers),
        )

    def resumed(self, place: Place, most_taken: Tensor | int) -> Place:
        """A pilot's place, with room for the samples and the events from there on."""
        t, y, _ = place.point
        samples = None
        if table := self._t_eval:
            most = lt.minimum(most_taken, len(table.times)).astype("int32")
            samples = Samples.blank(table, y)._replace(taken=table.passed_earlier(most, t))
        blank = Log.empty(self.scheme.max_events, t, y)
        logs = tuple(blank._replace(found=log.found) for log in place.logs)
        return place._replace(samples=samples, logs=logs)

    def step(self, place: Place, reach: Tensor, gear: Tensor) -> Step:
        start, target = place.point, self.target(place)
        lands = abs(target - start.t) <= STRETCH * abs(reach)
        h = lt.where(lands, target - start.t, reach)
        trial = self.method.attempt(self.field(place), start, h, gear)
        end = Point(lt.where(lands, target, start.t + h), trial.y, trial.slope)
        return Step(Attempt(start, h, trial), Arc(start, end, trial.bulge), lands)

    def crossing(self, place: Place, arc: Arc, is_real: Tensor) -> Crossing | None:
        if not place.modes:
            return None
        arc, operands = lt.stop_gradient((arc, self.member.p))
        happens, theta = self.follower(operands).crossing(place.modes, arc, is_real)
        happens = happens & (arc.time(theta) != self.member.t_span[1])
        return Crossing(happens, lt.where(happens, theta, 1))

    def taken(self, place: Place, step: Step, crossing: Crossing | None, accepted: Tensor) -> Place:
        """Where the step leads, which is nowhere unless it is accepted."""
        start, target = place.point, self.target(place)
        end = _chosen(accepted, step.arc.end, start)
        arc = Arc(start, end, tuple(lt.where(accepted, q, 0) for q in step.arc.bulge))
        place, landed = place._replace(point=end), accepted & step.lands
        if crossing:
            place = self._switched(place, arc, crossing, accepted)
            landed = accepted & (place.point.t == target)
        has_ended = landed & (target == self.member.t_span[1])
        place = place._replace(status=lt.where(has_ended, SUCCESS, place.status))
        until = lt.where(accepted, crossing.theta if crossing else 1.0, 0)
        return self._restarted(self._sampled(self._watched(place, arc, until), arc), landed)

    def _switched(self, place: Place, arc: Arc, crossing: Crossing, accepted: Tensor) -> Place:
        """Cuts the step short at its crossing, if it has one, and starts again from there."""
        modes, follower, theta = place.modes, self.follower(), crossing.theta
        assert modes

        def restart() -> tuple[Point, Modes]:
            at = follower.moving(modes, arc, theta) if self._is_differentiated else theta
            t, y = arc.time(at), arc.state(at)
            new = lt.stop_gradient(follower.crossed(modes, t, y))
            y, _ = self._consistent(place.leg, new, t, y)
            point = Point(t, y, self._first_slope(place.leg, new, t, y))
            return _caught_up(point, self.target(place), lt.all(lt.isfinite(point.slope))), new

        point, new = lt.cond(accepted & crossing.happens, restart, lambda: (place.point, modes))
        return place._replace(point=point, modes=follower.counted(new, crossing, accepted))

    def _watched(self, place: Place, arc: Arc, until: Tensor) -> Place:
        if not (triggers := self.scheme.triggers):
            return place
        graphs = self.scheme.model.events
        functions = [functools.partial(_model.call, graph, self.member.p) for graph in graphs]
        marks = [Graph(graph.params, tuple(landmarks(graph))) for graph in graphs]

        def marked(t: Tensor, y: Tensor) -> Tensor:
            return _model.joined(
                [x for g in marks for x in g(_model.arguments(graphs[0], t, y, self.member.p))]
            )

        has_marks = any(graph.outputs for graph in marks)
        logs, ended, theta, _ = _events.search(
            triggers,
            functions,
            marked if has_marks else None,
            arc,
            until,
            place.logs,
            self._is_differentiated,
        )
        if not any(trigger.terminal for trigger in triggers):
            return place._replace(logs=logs)
        end = Point(arc.time(theta), arc.state(theta), place.point.slope)
        status = lt.where(ended, EVENT, place.status)
        return place._replace(point=_chosen(ended, end, place.point), status=status, logs=logs)

    def _sampled(self, place: Place, arc: Arc) -> Place:
        if not (place.samples and self._t_eval):
            return place

        def at(t: Tensor) -> Tensor:
            return arc.state(like_state((t - arc.start.t) / (arc.end.t - arc.start.t), arc.start.y))

        samples = place.samples.extended(self._t_eval, arc.start.t, place.point.t, at)
        return place._replace(samples=samples)

    def _restarted(self, place: Place, landed: Tensor) -> Place:
        """At a stop, the slope that the last step ended with is not the one to go on with."""
        if not ((stops := self._stops) and (leg := place.leg)):
            return place
        t, y, slope = place.point
        may_jump = self.method.system.constraints is not None

        def restart() -> tuple[Leg, Tensor | None, Tensor]:
            following = Leg.after(stops, leg.passed, t, self.member.t_span[1])
            x, _ = self._consistent(following, place.modes, t, y)
            return (
                following,
                x if may_jump else None,
                self._first_slope(following, place.modes, t, x),
            )

        kept = leg, y if may_jump else None, slope
        new = lt.cond(landed & (place.status == RUNNING), restart, lambda: kept)
        return place._replace(leg=new[0], point=Point(t, new[1] if may_jump else y, new[2]))

    def results(self, place: Place) -> Results:
        logs = [lt.stack(column) for column in zip(*place.logs, strict=True)]
        _, times, states = logs or (None, None, None)
        t, y, _ = place.point
        no_samples = None if self.member.t_eval is None else y[None][:0]
        return Results(y, t, y, place.samples.ys if place.samples else no_samples, times, states)


def _caught_up(point: Point, t: Tensor, has_slope: Tensor) -> Point:
    """A point that is at `t` takes that time's derivative, which need not be its own."""
    is_there = has_slope & (t == point.t)
    lag = like_state(lt.where(is_there, t - point.t, 0), point.y)
    y = point.y + lag * lt.where(is_there, point.slope, 0)
    return Point(lt.where(t == point.t, t, point.t), y, point.slope)


def _chosen(condition: Tensor, yes: Point, no: Point) -> Point:
    return Point(*(lt.where(condition, a, b) for a, b in zip(yes, no, strict=True)))
