"""The solve of one member: a loop whose iteration is one attempted step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor._language.control import like
from lazytensor._transforms.tracing import trace
from lazytensor.ode import _events
from lazytensor.ode._control import STRETCH, Adaptive, Fixed
from lazytensor.ode._events import Log
from lazytensor.ode._methods import METHODS, Arc, Field, Point, Trial
from lazytensor.ode._problem import Member, Settings
from lazytensor.ode._solution import (
    EVENT,
    MAX_STEPS,
    NON_FINITE,
    RUNNING,
    STEP_UNDERFLOW,
    SUCCESS,
    Solution,
    Status,
)
from lazytensor.ode._switching import Regime
from lazytensor.ode._timetable import Leg, Samples, Timetable


class _State(NamedTuple):
    """The loop's carry. The parts for options that are not used are None or empty."""

    point: Point
    pace: Any
    status: Tensor
    steps: Tensor
    attempts: Tensor
    stiff_steps: Tensor
    regime: Regime | None
    leg: Leg | None
    samples: Samples | None
    logs: tuple[Log, ...]


class Integration:
    def __init__(self, settings: Settings, given: Member) -> None:
        member = given.typed()
        settings = settings.typed(member.y0)
        self._is_empty = lt.equal(*given.t_span)  # rounding may make other spans look so
        self._settings, self._member, self._method = settings, member, METHODS[settings.method]
        t0, t1 = member.t_span
        self._direction = lt.where(t1 < t0, -1, lt.ones_like(t0))
        self._t_eval, self._stops = (
            None if times is None or not times.size else Timetable(times, self._direction)
            for times in (member.t_eval, member.stops)
        )
        self._control: Any = (
            Adaptive(*settings.tolerances, self._method.error_power)
            if settings.dt is None
            else Fixed(*lt.stop_gradient((self._direction * settings.dt, t0)))
        )

    def run(self) -> Solution:
        # The status ends the loop at max_steps, so the bound never raises; reverse mode needs it.
        bound = self._settings.max_steps
        last = lt.while_loop(lambda s: s.status == RUNNING, self._advance, self._begin(), bound)
        logs = [lt.stack(column) for column in zip(*last.logs, strict=True)]
        counts, times, states = logs or (None, None, None)
        no_samples = None if self._member.t_eval is None else last.point.y[None][:0]
        return Solution(
            y_end=last.point.y,
            t_end=last.point.t,
            success=last.status <= EVENT,
            status=Status(last.status),
            steps=last.steps,
            rejected=last.attempts - last.steps,
            stiff_steps=last.stiff_steps if self._method.explicit else last.steps,
            ys=last.samples.ys if last.samples else no_samples,
            t_events=times,
            y_events=states,
            event_counts=counts,
        )

    def _field(self, leg: Leg | None) -> Field:
        def f(t: Tensor, y: Tensor) -> Tensor:
            return self._settings.slope(t, y, self._member.p)

        return leg.confined(f) if leg else f

    def _begin(self) -> _State:
        (t0, t1), y0, zero = self._member.t_span, self._member.y0, lt.zeros((), "int32")
        leg = Leg.after(self._stops, zero, t0, t1) if self._stops else None
        f = self._field(leg)
        has_slope, slope = _first_slope(f, t0, y0)

        def tangent(t: Tensor) -> Any:
            """`y0`, with the derivative by a time that is at the start."""
            is_start = has_slope & (t == t0)
            return y0 + lt.where(is_start, t - t0, 0) * lt.where(is_start, slope, 0)

        point = Point(lt.where(t0 == t1, t1, t0), tangent(t1), slope)
        is_sound = lt.all(lt.isfinite(y0)) & lt.isfinite(t0) & ~lt.isnan(t1)
        status = lt.where(has_slope, zero + RUNNING, NON_FINITE)
        status = lt.where(self._is_empty, SUCCESS, lt.where(t0 == t1, STEP_UNDERFLOW, status))
        return _State(
            point,
            pace=self._control.begin(f, point, (leg.target if leg else t1) - t0),
            status=lt.where(is_sound, status, NON_FINITE),
            steps=zero,
            attempts=zero,
            stiff_steps=zero,
            regime=Regime(lt.zeros((), bool), zero) if self._method.switches else None,
            leg=leg,
            samples=Samples.begin(self._t_eval, t0, tangent) if self._t_eval else None,
            logs=tuple(Log.empty(self._settings.max_events, t0, y0) for _ in self._settings.events),
        )

    def _advance(self, state: _State) -> _State:
        start, control, t_final = state.point, self._control, self._member.t_span[1]
        target = state.leg.target if state.leg else t_final
        reach = lt.stop_gradient(control.reach(state.pace, start.t, self._direction))
        lands = abs(target - start.t) <= STRETCH * abs(reach)
        h = lt.where(lands, target - start.t, reach)
        is_stiff = state.regime.is_stiff if state.regime else lt.zeros((), bool)

        def attempt() -> tuple[Tensor, tuple[Trial, Tensor]]:
            trial = self._method.attempt(self._field(state.leg), start, h, is_stiff)
            error = lt.stop_gradient(control.error(start, trial))
            return error <= 1, (trial, error)

        accepted, (trial, error) = _differentiable_if_true(attempt)
        landed = accepted & lands
        end = Point(lt.where(lands, target, start.t + h), trial.y, trial.slope)
        point = Point(*(lt.where(accepted, new, old) for new, old in zip(end, start, strict=True)))
        was_cut = landed & (STRETCH * abs(h) < abs(reach))
        pace = control.adapted(state.pace, lt.stop_gradient(h), error, was_cut)
        attempts = state.attempts + 1

        status = lt.where(attempts < self._settings.max_steps, state.status, MAX_STEPS)
        failure = lt.where(lt.isnan(error), NON_FINITE, lt.full_like(status, STEP_UNDERFLOW))
        status = lt.where(control.is_stuck(pace, point.t, error), failure, status)
        status = lt.where(landed & (target == t_final), SUCCESS, status)
        state = state._replace(
            point=point,
            pace=pace,
            status=status,
            steps=state.steps + accepted,
            attempts=attempts,
            stiff_steps=state.stiff_steps + (accepted & is_stiff),
            regime=state.regime
            and state.regime.after(start, trial, h, control.weights(start.y, trial.y)),
        )
        arc = Arc(start, point, tuple(lt.where(accepted, q, 0) for q in trial.bulge))
        return self._restarted(self._sampled(self._watched(state, arc, accepted), arc), landed)

    def _watched(self, state: _State, arc: Arc, accepted: Tensor) -> _State:
        if not (events := self._settings.events):
            return state
        logs, ended, theta = _events.search(events, self._member.p, arc, accepted, state.logs)
        if not any(event.terminal for event in events):
            return state._replace(logs=logs)
        point = Point(arc.time(theta), arc.state(theta), state.point.slope)
        return state._replace(point=point, status=lt.where(ended, EVENT, state.status), logs=logs)

    def _sampled(self, state: _State, arc: Arc) -> _State:
        if not (state.samples and self._t_eval):
            return state

        def at(t: Tensor) -> Tensor:
            return arc.state((t - arc.start.t) / (arc.end.t - arc.start.t))

        samples = state.samples.extended(self._t_eval, arc.start.t, state.point.t, at)
        return state._replace(samples=samples)

    def _restarted(self, state: _State, landed: Tensor) -> _State:
        """At a stop, the slope that the last step ended with is not the one to go on with."""
        if not ((stops := self._stops) and (leg := state.leg)):
            return state
        t, y, slope = state.point

        def restart() -> tuple[Leg, Tensor]:
            following = Leg.after(stops, leg.passed, t, self._member.t_span[1])
            return following, _first_slope(self._field(following), t, y)[1]

        new = lt.cond(landed & (state.status == RUNNING), restart, lambda: (leg, slope))
        return state._replace(leg=new[0], point=Point(t, y, new[1]))


def _first_slope(f: Field, t: Tensor, y: Tensor) -> Any:
    """Whether the slope is finite, and the slope."""

    def evaluate() -> tuple[Tensor, Tensor]:
        slope = f(t, y)
        return lt.all(lt.isfinite(slope)), slope

    return _differentiable_if_true(evaluate)


def _differentiable_if_true(compute: Callable[[], tuple[Tensor, Any]]) -> Any:
    """`compute()`, through which no derivative passes where its first result is false.

    Discarding a rejected step is not enough, as reverse mode would multiply its NaN by zero. So
    everything that it reads is gated as well. The two calls have equal values, and are merged
    when they are compiled.
    """
    traced = trace(lambda _: compute(), ())
    live = traced.captured
    held = lt.stop_gradient(live)
    verdict = like(traced.graph([x._node for x in held])[0], traced.outputs[0])
    gated = (
        lt.where(verdict, x, same) if x.dtype.kind in "fc" else x
        for x, same in zip(live, held, strict=True)
    )
    results = traced.results(traced.graph([x._node for x in gated]))
    return nests.unflatten(traced.structure, iter(results))
