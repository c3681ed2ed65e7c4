"""Reverse mode through a solve, a page of steps at a time from the last.

The general rule for loops would compile the pilot three times and run it twice. Here a solve of one
page runs it once, and one of n pages about 1 + log2(n) / 2 times.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import Graph, Node, Type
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
from lazytensor.ode._problem import Member
from lazytensor.ode._relay import Relay
from lazytensor.ode._replay import MOST_STEPS, PAGE, Page, Pilot, replayed, replaying

BITS = (MOST_STEPS // PAGE).bit_length()  # of a page's number
SLOTS = 2 * BITS  # half are needed; a shorter table would be held in registers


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
    leaves, place = _nodes(member), course.resumed(first.place)
    wanted = wanted[: len(leaves)]
    begin = closed(lambda member: replaying(scheme, member).begin(), member)
    end = closed(lambda member, place: replaying(scheme, member).results(place), member, place)
    turn = closed(
        lambda member, place, page: replayed(replaying(scheme, member), page, place),
        *(member, place, Page.blank()),
    )

    is_active = _active(begin, turn, wanted)
    flags = [*[False] * len(leaves), *is_active]
    last = pull_back_graph(end, [*leaves, *_nodes(place)], from_partials(given), flags)[
        len(leaves) :
    ]
    # Nothing reads the samples and the logs, so a cotangent of theirs that starts at zero stays so.
    is_read = nests.leaves_of(_where_read(place))
    moves = [a and (b or bool(x)) for a, b, x in zip(is_active, is_read, last, strict=True)]

    def advance(sweep: _Sweep) -> _Sweep:
        number, state = sweep.number, sweep.state
        stored = _zipped(lambda rows, x: rows.at[_ones(number)].set(x), sweep.checkpoints, state)
        flown, page = pilot.flown(lt.stop_gradient(state))
        start = course.resumed(state.place)
        flown = _following(turn(_nodes((member, start, page))), place, flown)
        is_due, earlier = (number == sweep.due) | ~flown.is_running, number & (number - 1)
        page = page._replace(length=lt.where(is_due, page.length, 0))
        found = pull_back_graph(
            turn,
            _nodes((member, start, page)),
            spread(_nodes(sweep.cotangents), moves),
            [*wanted, *moves, False, False],
            [*_nodes(sweep.totals), *[None] * sum(moves)],
        )
        uses = zip(given, pilot.lost(flown), strict=True)
        spoils = (lt.any((x != 0) & is_lost) for x, is_lost in uses if x is not None)
        return _Sweep(
            lt.where(is_due, earlier, number + 1),
            lt.where(is_due, number - 1, sweep.due),
            _zipped(lambda rows, x: lt.where(is_due, rows[_ones(earlier)], x), stored, flown),
            stored,
            list(map(Tensor, filled(found[len(leaves) : -2], _nodes(place), moves))),
            list(map(Tensor, filled(found[: len(leaves)], leaves, wanted))),
            functools.reduce(operator.or_, spoils, sweep.is_spoilt),
        )

    sweep = _Sweep(
        lt.zeros((), int),
        lt.full((), 2**BITS),
        _following(begin(leaves), place, first),
        _zipped(lambda x: Tensor(prim.empty(Type((SLOTS, *x.shape), x.dtype))), first),
        list(map(Tensor, filled(last, _nodes(place), moves))),
        [lt.zeros(x.shape, x.dtype) for x in chosen(leaves, wanted)],
        lt.zeros((), bool),
    )
    sweep = lt.while_loop(lambda sweep: sweep.due >= 0, advance, sweep, BITS << BITS)
    at_start = spread(_nodes(sweep.cotangents), moves)
    found = pull_back_graph(begin, leaves, at_start, wanted, _nodes(sweep.totals))
    return [*map(Tensor, filled(found, leaves, wanted)), sweep.is_spoilt]


def _following(nodes: Sequence[Node], model: Place, state: State) -> State:
    """A pilot's state with the derivatives of a replay's place, for the sake of second ones."""
    place = nests.unflatten(nests.flatten(model, []), map(Tensor, nodes))

    relayed = functools.partial(_zipped, lambda source, value: Relay(1)([source], [value])[0])
    point, leg = relayed((place.point, place.leg), (state.place.point, state.place.leg))
    return state._replace(place=state.place._replace(point=point, leg=leg))


def _active(begin: Graph, turn: Graph, wanted: Sequence[bool]) -> Sequence[bool]:
    """Which leaves of a place have a derivative, sooner or later."""
    dependence = activity()
    flags = dependence.outputs(begin, wanted)
    while True:
        later = dependence.outputs(turn, [*wanted, *flags, False, False])
        if (grown := tuple(map(operator.or_, flags, later))) == flags:
            return flags
        flags = grown


def _where_read(place: Place) -> Place:
    samples, logs = _zipped(lambda _: 0, (place.samples, place.logs))
    marked: Place = _zipped(lambda _: 1, place)._replace(samples=samples, logs=logs)
    return marked


def _ones(number: Tensor) -> Tensor:
    return lt.clip(lt.sum((number >> lt.arange(BITS)) & 1), 0, SLOTS - 1)


def _nodes(nest: Any) -> list[Any]:
    return [x._node for x in nests.leaves_of(nest)]


def _zipped(function: Callable[..., Any], *alike: Any) -> Any:
    structure = nests.flatten(alike[0], [])
    return nests.unflatten(structure, map(function, *map(nests.leaves_of, alike)))
