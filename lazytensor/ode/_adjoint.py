"""Reverse mode through a solve, a page of steps at a time from the last.

The general rule for loops would compile the pilot three times and run it twice. Here a solve of one
page runs it once, and one of n pages about 1 + log2(n) / 2 times.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import lazytensor as lt
from codegen.graph.node import Graph, Node
from lazytensor import Tensor
from lazytensor._language import nests
from lazytensor._language.library import Partials
from lazytensor._transforms.activity import (
    activity,
    chosen,
    filled,
    from_partials,
    spread,
)
from lazytensor._transforms.reverse import pull_back_graph
from lazytensor.ode._course import Place, Scheme
from lazytensor.ode._integration import State
from lazytensor.ode._model import closed
from lazytensor.ode._problem import TIME, Member
from lazytensor.ode._relay import Relay
from lazytensor.ode._replay import MOST_STEPS, SHORTEST_PAGE, Page, Pilot, replayed, replaying
from lazytensor.ode._rows import blank_rows, row, with_row, zipped
from lazytensor.ode._timetable import Leg
from lazytensor.ode._trials import Point

ALL = 2**31 - 1  # samples
BITS = (MOST_STEPS // SHORTEST_PAGE).bit_length()  # of a page's number
SLOTS = 42  # more than BITS; a shorter table would be held in registers


class _Sweep(NamedTuple):
    number: Tensor  # of the page to fly next
    due: Tensor  # the last page that is not yet undone, once that is known
    state: State
    # Page n's first state is in the slot that counts n's ones, and so stays while a later page's
    # number begins with n's digits.
    checkpoints: Any
    cotangents: list[Tensor]  # of the place after the due page
    totals: list[Tensor]
    is_spoilt: Tensor


def cotangents_of(
    scheme: Scheme, member: Member, pilot: Pilot, given: Partials, wanted: Sequence[bool]
) -> list[Tensor]:
    """Those of the `wanted` leaves of `member`, and then whether a lost result was used."""
    course, first = replaying(scheme, member), pilot.begin()
    leaves, place = _nodes(member), course.resumed(first.place, ALL)
    wanted = wanted[: len(leaves)]
    begin = closed(lambda member: replaying(scheme, member).begin(), member)
    end = closed(lambda member, place: replaying(scheme, member).results(place), member, place)
    step = closed(
        lambda member, place, size: replayed(replaying(scheme, member), place, size),
        *(member, place, lt.zeros(2, TIME)),
    )

    is_active = _active(begin, step, wanted)
    flags = [*[False] * len(leaves), *is_active]
    last = pull_back_graph(end, [*leaves, *_nodes(place)], from_partials(given), flags)[
        len(leaves) :
    ]
    # Nothing reads the samples and the logs, so a cotangent of theirs that starts at zero stays so.
    is_read = nests.leaves_of(_where_read(place))
    moves = [a and (b or bool(x)) for a, b, x in zip(is_active, is_read, last, strict=True)]

    def retraced(page: Page, start: Place) -> tuple[Page, Place]:
        """The page and the place after it. Only second derivatives need this loop to run."""

        def replay(k: Tensor, carry: tuple[Any, Place]) -> tuple[Any, Place]:
            (table, at), k = carry, k & (len(page.sizes) - 1)
            following = _like(place, step(_nodes((member, at, page.sizes[k]))))
            return with_row(table, k, (at.point, at.leg)), following

        blank = zipped(lt.zeros_like, (page.starts.point, page.starts.leg))
        table, last = lt.fori_loop(0, page.length, replay, (blank, course.resumed(start, ALL)))
        return page._replace(starts=_following(table[0], table[1], page.starts)), last

    def undone(page: Page, count: Tensor, sweep: _Sweep) -> list[list[Tensor]]:
        def undo(j: Tensor, carry: list[Any]) -> list[Any]:
            (taken, cotangents, totals), k = carry, (count - 1 - j) & (len(page.sizes) - 1)
            at = course.resumed(row(page.starts, k), taken)
            found = pull_back_graph(
                step,
                _nodes((member, at, page.sizes[k])),
                spread(_nodes(cotangents), moves),
                [*wanted, *moves, False],
                [*_nodes(totals), *[None] * sum(moves)],
            )
            return [
                at.samples.taken if at.samples else taken,
                list(map(Tensor, filled(found[len(leaves) : -1], _nodes(place), moves))),
                list(map(Tensor, filled(found[: len(leaves)], leaves, wanted))),
            ]

        first = [lt.full((), ALL, "int32"), sweep.cotangents, sweep.totals]
        return list(lt.fori_loop(0, count, undo, first)[1:])

    def advance(sweep: _Sweep) -> _Sweep:
        number, state = sweep.number, sweep.state
        stored = with_row(sweep.checkpoints, _ones(number), state)
        flown, page = pilot.flown(lt.stop_gradient(state))
        page, last = retraced(page, state.place)
        flown = flown._replace(place=_following(last.point, last.leg, flown.place))
        is_due, earlier = (number == sweep.due) | ~flown.is_running, number & (number - 1)
        cotangents, totals = undone(page, lt.where(is_due, page.length, 0), sweep)
        uses = zip(given, pilot.lost(flown), strict=True)
        spoils = (lt.any((x != 0) & is_lost) for x, is_lost in uses if x is not None)
        return _Sweep(
            lt.where(is_due, earlier, number + 1),
            lt.where(is_due, number - 1, sweep.due),
            zipped(functools.partial(lt.where, is_due), row(stored, _ones(earlier)), flown),
            stored,
            cotangents,
            totals,
            functools.reduce(operator.or_, spoils, sweep.is_spoilt),
        )

    start = _like(place, begin(leaves))
    sweep = _Sweep(
        lt.zeros((), int),
        lt.full((), 2**BITS),
        first._replace(place=_following(start.point, start.leg, first.place)),
        blank_rows(SLOTS, first),
        list(map(Tensor, filled(last, _nodes(place), moves))),
        [lt.zeros(x.shape, x.dtype) for x in chosen(leaves, wanted)],
        lt.zeros((), bool),
    )
    sweep = lt.while_loop(lambda sweep: sweep.due >= 0, advance, sweep, BITS << BITS)
    at_start = spread(_nodes(sweep.cotangents), moves)
    found = pull_back_graph(begin, leaves, at_start, wanted, _nodes(sweep.totals))
    return [*map(Tensor, filled(found, leaves, wanted)), sweep.is_spoilt]


def _following(point: Point, leg: Leg | None, place: Place) -> Place:
    """A pilot's place with the derivatives of a replay's, for the sake of second ones."""
    point, leg = zipped(
        lambda source, value: Relay(1)([source], [value])[0], (point, leg), (place.point, place.leg)
    )
    return place._replace(point=point, leg=leg)


def _active(begin: Graph, step: Graph, wanted: Sequence[bool]) -> Sequence[bool]:
    """Which leaves of a place have a derivative, sooner or later."""
    dependence = activity()
    flags = dependence.outputs(begin, wanted)
    while True:
        later = dependence.outputs(step, [*wanted, *flags, False])
        if (grown := tuple(map(operator.or_, flags, later))) == flags:
            return flags
        flags = grown


def _where_read(place: Place) -> Place:
    samples, logs = zipped(lambda _: 0, (place.samples, place.logs))
    marked: Place = zipped(lambda _: 1, place)._replace(samples=samples, logs=logs)
    return marked


def _ones(number: Tensor) -> Tensor:
    return lt.clip(lt.sum((number >> lt.arange(BITS)) & 1), 0, SLOTS - 1)


def _nodes(nest: Any) -> list[Any]:
    return [x._node for x in nests.leaves_of(nest)]


def _like(model: Place, nodes: Sequence[Node]) -> Place:
    place: Place = nests.unflatten(nests.flatten(model, []), map(Tensor, nodes))
    return place
