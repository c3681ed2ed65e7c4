"""Steers one member along its course: a loop whose iteration is one attempted step."""

from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._control import STRETCH, Adaptive, Fixed
from lazytensor.ode._course import Course, Place, Step
from lazytensor.ode._inspection import (
    ASIDE,
    GROSS,
    WELL_ASIDE,
    Zero,
    defects,
    misses_a_feature,
    pole_weights,
)
from lazytensor.ode._problem import Limits
from lazytensor.ode._sensitivity import Probed, Probes, Sensitivity
from lazytensor.ode._solution import EVENT, MAX_STEPS, RUNNING, Solution, Status
from lazytensor.ode._stiffness import Gearbox, Rates, Regime, Shifts
from lazytensor.ode._trials import Field, generic

MISSED = 1e4  # the error of a step that has passed over a feature


class State(NamedTuple):
    place: Place
    pace: Any
    steps: Tensor
    attempts: Tensor
    stiff_steps: Tensor
    regime: Regime | Shifts | None
    probes: Probes | None

    @property
    def is_running(self) -> Tensor:
        return self.place.status == RUNNING

    @property
    def gear(self) -> Tensor:
        return self.regime.gear if self.regime else lt.zeros((), bool)


class Integration:
    """No derivative may pass through this."""

    def __init__(self, course: Course, limits: Limits, sensitivity: Sensitivity | None) -> None:
        self._course, self._limits, self._sensitivity = course, limits, sensitivity
        (t0, t1), y0 = course.member.t_span, course.member.y0
        method, constraints = course.method, course.method.system.constraints
        is_constrained = constraints.times(generic(y0)) != 0 if constraints else None
        self._gearbox = Gearbox(method.costs) if method.costs and len(method.names) > 1 else None
        self._control: Any = (
            Adaptive(limits, y0, t1 - t0, method.error_power, is_constrained)
            if limits.dt is None
            else Fixed(course.direction * limits.dt, t0)
        )

    def run(self) -> Solution:
        last: State = lt.while_loop(lambda state: state.is_running, self.advance, self.begin())
        status, logs = last.place.status, last.place.logs
        results = self._course.results(last.place)
        return Solution(
            **results._replace(y_end=lt.where(status <= EVENT, results.y_end, lt.nan))._asdict(),
            success=status <= EVENT,
            status=Status(status),
            steps=last.steps,
            rejected=last.attempts - last.steps,
            stiff_steps=last.steps if self._course.method.starts_stiff else last.stiff_steps,
            event_counts=lt.stack([log.found for log in logs]) if logs else None,
        )

    def begin(self) -> State:
        course, zero = self._course, lt.zeros((), "int32")
        place = course.begin()
        span = course.target(place) - place.point.t
        regime = Regime(lt.zeros((), bool), zero) if len(course.method.names) > 1 else None
        return State(
            place,
            pace=self._control.begin(course.field(place), place.point, span),
            steps=zero,
            attempts=zero,
            stiff_steps=zero,
            regime=self._gearbox.begin() if self._gearbox else regime,
            probes=self._sensitivity.begin() if self._sensitivity else None,
        )

    def reach(self, state: State) -> Tensor:
        """The next attempt's step, unless a stop or the end comes first."""
        reach: Tensor = self._control.reach(state.pace, state.place.point.t, self._course.direction)
        return reach

    def advance(self, state: State) -> State:
        course, control = self._course, self._control
        reach = self.reach(state)
        step = course.step(state.place, reach, state.gear)
        error, probed = control.error(state.pace, step.attempt), None
        if self._sensitivity and state.probes:
            probed = self._sensitivity.stepped(state.probes, state.place, step, state.gear)
            error = lt.maximum(error, probed.error)
        crossing = course.crossing(state.place, step.arc, error <= 1)
        regime = state.regime
        if isinstance(regime, Regime):
            regime = regime.after(self._rates(state, step, probed))
        elif regime and self._gearbox:
            rates = self._rates(state, step, probed)
            regime = self._gearbox.after(regime, rates, step.attempt.h)
        if self._limits.dt is None and course.switches.landmarks:
            until = lt.where(error <= 1, crossing.theta if crossing else 1.0, 0)
            misses = self._misses(state, step, probed, until)
            error = lt.where(misses, MISSED, error)
            if regime and course.switches.has_landmarks_on_the_state:
                # Explicit steps would chatter about a barrier that is thinner than the tolerance.
                regime = regime.urged(misses)

        accepted = error <= 1
        place = course.taken(state.place, step, crossing, accepted)
        is_short = accepted & (step.lands | (crossing.happens if crossing else False))
        gain = place.point.t - state.place.point.t if crossing else step.attempt.h
        was_cut = is_short & (STRETCH * abs(gain) < abs(reach))
        pace = control.adapted(state.pace, step.attempt, error, place.point, was_cut)

        attempts, failure = state.attempts + 1, control.status(pace, place.point.t, error)
        if self._limits.dt is None:  # here, where fewer values are live than before the step
            ahead = lt.where(place.status == RUNNING, course.direction, 0)
            pace = control.floored(pace, course.field(place), place.point, ahead, attempts)
        is_spent = attempts >= self._limits.max_steps
        if course.serves_derivative:  # switches that have been let go would lack their terms in it
            is_spent = is_spent | course.follower().chatters(place.modes)
        failure = lt.where((failure == RUNNING) & is_spent, MAX_STEPS, failure).astype(np.int32)
        return State(
            place._replace(status=lt.where(place.status == RUNNING, failure, place.status)),
            pace,
            steps=state.steps + accepted,
            attempts=attempts,
            stiff_steps=state.stiff_steps + (accepted & (state.gear > 0)),
            regime=regime,
            probes=probed.taken(crossing, accepted, place) if probed else None,
        )

    def _rates(self, state: State, step: Step, probed: Probed | None) -> Rates:
        start, h, trial = step.attempt
        own = Rates.of(start, trial, h, self._control.weights(state.pace, step.attempt))
        if not probed:
            return own
        fastest, rate = probed.rates()
        fastest = lt.where(state.gear > 0, 0, fastest)  # a stiff method has seen the whole Jacobian
        return Rates(lt.fmax(own.fastest, fastest), lt.fmax(own.own, rate))

    def _misses(self, state: State, step: Step, probed: Probed | None, until: Tensor) -> Tensor:
        course, weights = self._course, self._control.weights(state.pace, step.attempt)
        weights = lt.maximum(weights, pole_weights(step.arc))

        f, modes = course.field(state.place), state.place.modes

        def is_gross(theta: Tensor) -> Tensor:
            own = lt.max(abs(defects(f, course.method.system.mass, step.arc, theta)) * weights)
            return (lt.fmax(own, probed.defect(theta)) if probed else own) > GROSS

        def is_missed(level: Field, zero: Tensor) -> Tensor:
            if not course.switches.has_landmarks_on_the_state:
                return is_gross(zero + ASIDE)
            there = Zero(level, step.arc, zero)
            is_removable = there.is_removable(f)
            is_barred = there.is_barred(f) & ~is_removable
            if not course.method.system.mass:  # with one, not every state has a slope
                is_barred = is_barred | there.is_leapt()
            return is_barred | is_gross(zero + lt.where(is_removable, WELL_ASIDE, ASIDE))

        landmarks = course.follower().values(course.switches.landmarks, modes)
        misses = misses_a_feature(landmarks, step.arc, until, is_missed)
        if not modes:
            return misses
        # A switch may end the step on the flank of a peak, where it has no stage.
        is_cut = (until > 0) & (until < 1) & ~misses
        missed: Tensor = lt.cond(is_cut, lambda: is_gross(until), lambda: misses)
        return missed
