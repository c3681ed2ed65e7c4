"""The solve that derivatives pass through. A *pilot* chooses the steps, which are then replayed.

So no derivative meets the error control, the probes or a rejected step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor.ode._course import Course, Place, Results, Scheme
from lazytensor.ode._integration import Integration, State
from lazytensor.ode._problem import TIME, Limits, Member
from lazytensor.ode._rows import blank_rows, with_row
from lazytensor.ode._sensitivity import Sensitivity
from lazytensor.ode._solution import EVENT
from lazytensor.ode._switches import has_rate

# Steps are noted a page at a time, so that memory does not grow with their number.
SHORTEST_PAGE, LONGEST_PAGE, MOST_PAGE_BYTES = 8, 256, 1 << 30
MOST_STEPS = np.iinfo(np.int32).max - LONGEST_PAGE
SPARE_STEPS = 8  # times max_steps, as derivatives may need more steps than the state


class Page(NamedTuple):
    length: Tensor
    sizes: Tensor  # of the steps, each with its gear
    starts: Place  # a row for each, which spares reverse mode a pass forwards


def page_size(place: Place) -> int:
    """A power of two."""
    fitting = MOST_PAGE_BYTES // sum(x.size * x.dtype.itemsize for x in nests.leaves_of(place))
    return 1 << min(max(fitting, SHORTEST_PAGE), LONGEST_PAGE).bit_length() - 1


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
        count = page_size(first.place)

        def advance(carry: tuple[State, Page]) -> tuple[State, Page]:
            state, page = carry
            size, k = abs(self._integration.reach(state)), page.length & (count - 1)
            noted = with_row(page[1:], k, (lt.stack([size, state.gear]), state.place))
            state = self._integration.advance(state)
            return state, Page(state.steps - first.steps, *noted)

        def goes_on(carry: tuple[State, Page]) -> Tensor:
            return carry[0].is_running & (carry[1].length < count)

        blank = Page(lt.zeros((), "int32"), *blank_rows(count, (lt.zeros(2, TIME), first.place)))
        flown: tuple[State, Page] = lt.while_loop(goes_on, advance, (first, blank))
        return flown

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


def replayed(course: Course, place: Place, size: Tensor) -> Place:
    """After one step of a page."""
    step = course.step(place, course.direction * size[0], size[1])
    accepted = lt.ones((), bool)
    return course.taken(place, step, course.crossing(place, step.arc, accepted), accepted)


def differentiable(pilot: Pilot, course: Course) -> list[Tensor]:
    """The results, and then where each is lost."""

    def turn(carry: tuple[State, Place]) -> tuple[State, Place]:
        state, page = pilot.flown(carry[0])

        def replay(k: Tensor, place: Place) -> Place:
            return replayed(course, place, page.sizes[k & (len(page.sizes) - 1)])

        return state, lt.fori_loop(0, page.length, replay, carry[1])

    first, bound = (pilot.begin(), course.begin()), MOST_STEPS // SHORTEST_PAGE + 1
    state, place = lt.while_loop(lambda carry: carry[0].is_running, turn, first, bound)
    return [*course.results(place).present(), *pilot.lost(state)]
