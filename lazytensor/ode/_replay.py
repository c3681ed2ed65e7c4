"""The solve that derivatives pass through. A *pilot* chooses the steps, which are then replayed.

So no derivative meets the error control, the probes or a rejected step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Type
from lazytensor import Tensor
from lazytensor.ode._course import Course, Place, Results, Scheme
from lazytensor.ode._integration import Integration, State
from lazytensor.ode._problem import TIME, Limits, Member
from lazytensor.ode._sensitivity import Sensitivity
from lazytensor.ode._solution import EVENT
from lazytensor.ode._switches import has_rate

PAGE = 1024  # steps that are noted at a time, so that memory does not grow with their number
MOST_STEPS = np.iinfo(np.int32).max - PAGE
SPARE_STEPS = 8  # times max_steps, as derivatives may need more steps than the state


class Page(NamedTuple):
    length: Tensor
    sizes: Tensor  # of the steps, negated where they are stiff

    @staticmethod
    def blank() -> "Page":
        return Page(lt.zeros((), "int32"), Tensor(prim.empty(Type((PAGE,), TIME))))


class Pilot:
    """
    Args:
        is_active: Whether `y0`, and then each of the model's operands, is differentiated by.
    """

    def __init__(
        self, scheme: Scheme, member: Member, limits: Limits, is_active: Sequence[bool]
    ) -> None:
        self._member, limits = lt.stop_gradient((member, limits))
        self._max_events, bare = scheme.max_events, self._member._replace(t_eval=None)
        course = Course(scheme._replace(max_events=1), bare, serves_derivative=True)
        is_probed = any(is_active) and limits.dt is None
        is_probed = is_probed and has_rate(scheme.model.rhs, [False, True, False, *is_active[1:]])
        most = SPARE_STEPS * lt.minimum(limits.max_steps, MOST_STEPS // SPARE_STEPS)
        self._integration = Integration(
            course,
            limits._replace(max_steps=most),
            Sensitivity(course, is_active, limits.rtol) if is_probed else None,
        )

    def begin(self) -> State:
        return self._integration.begin()

    def flown(self, first: State) -> tuple[State, Page]:
        """For one page, or until it ends."""

        def advance(carry: tuple[State, Tensor]) -> tuple[State, Tensor]:
            state, sizes = carry
            size, k = abs(self._integration.reach(state)), (state.steps - first.steps) & (PAGE - 1)
            noted = sizes.at[k].set(lt.where(state.is_stiff, -size, size))
            return self._integration.advance(state), noted

        def goes_on(carry: tuple[State, Tensor]) -> Tensor:
            return carry[0].is_running & (carry[0].steps - first.steps < PAGE)

        last, sizes = lt.while_loop(goes_on, advance, (first, Page.blank().sizes))
        return last, Page(last.steps - first.steps, sizes)

    def lost(self, last: State) -> list[Tensor]:
        """For each result that there is, where a failure has left it without a derivative."""
        (t0, _), y0, _, t_eval, _ = self._member
        failed, t, by_state = (
            last.place.status > EVENT,
            last.place.point.t,
            (..., *[None] * y0.ndim),
        )
        ys = times = states = None
        if t_eval is not None:
            ys = (failed & ((t_eval < lt.minimum(t0, t)) | (t_eval > lt.maximum(t0, t))))[by_state]
        if logs := last.place.logs:
            times = failed & lt.stack([lt.arange(self._max_events) >= log.found for log in logs])
            states = times[by_state]
        return Results(failed, failed, lt.zeros((), bool), ys, times, states).present()


def replaying(scheme: Scheme, member: Member) -> Course:
    return Course(scheme, member, serves_derivative=True, is_differentiated=True)


def replayed(course: Course, page: Page, first: Place) -> Place:
    def replay(k: Tensor, place: Place) -> Place:
        size, accepted = page.sizes[k & (PAGE - 1)], lt.ones((), bool)
        step = course.step(place, course.direction * abs(size), size < 0)
        return course.taken(place, step, course.crossing(place, step.arc, accepted), accepted)

    last: Place = lt.fori_loop(0, page.length, replay, first)
    return last


def differentiable(pilot: Pilot, course: Course) -> list[Tensor]:
    """The results, and then where each is lost."""

    def turn(carry: tuple[State, Place]) -> tuple[State, Place]:
        state, page = pilot.flown(carry[0])
        return state, replayed(course, page, carry[1])

    first, bound = (pilot.begin(), course.begin()), MOST_STEPS // PAGE + 1
    state, place = lt.while_loop(lambda carry: carry[0].is_running, turn, first, bound)
    return [*course.results(place).present(), *pilot.lost(state)]
