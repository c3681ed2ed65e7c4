"""Follows the switches of a right-hand side: where a step meets one, and how it goes on from there.

Where both sides of a switch push the state towards it, the state slides along it, with the mixture
of their slopes that keeps it there (Filippov's solution).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from codegen.graph.node import Node
from lazytensor import Tensor
from lazytensor.ode._roots import Piece, next_crossing, root, with_derivative
from lazytensor.ode._switches import At, Switches
from lazytensor.ode._trials import Arc, Field, like_state

TINY = 1e-290  # a margin that is zero, but has a sign
INSTANT = 1e-9  # of a step
MOST_INSTANTS = 32  # crossings in a row that gain no time, beyond two for each switch


class Slide(NamedTuple):
    """Only jumps that depend on the state need this."""

    beyond: Tensor  # the modes on the other side, which differ only while it slides
    surface: Tensor  # the position of the switch that it slides along, or -1
    instants: Tensor


class Modes(NamedTuple):
    held: Tensor
    slide: Slide | None


class Crossing(NamedTuple):
    happens: Tensor
    theta: Tensor  # or 1


class Follower:
    """
    Args:
        serves_derivative: Switches that coincide are then crossed one at a time, as each moves in
            its own way.
    """

    def __init__(
        self,
        switches: Switches,
        direction: Tensor,
        operands: Sequence[Tensor],
        serves_derivative: bool,
    ) -> None:
        self._switches, self._direction, self._operands = switches, direction, operands
        self._serves_derivative = serves_derivative
        self._count = sum(switches.sizes)

    def _at(self, t: Tensor, y: Tensor) -> At:
        return At(t, y, self._operands)

    def begin(self, t: Tensor, y: Tensor) -> Modes | None:
        if not self._count:
            return None
        held, zero = self._switches.read(self._at(t, y), None, None).modes, lt.zeros((), "int32")
        return Modes(held, Slide(held, zero - 1, zero) if any(self._switches.may_slide) else None)

    def chatters(self, modes: Modes | None) -> Tensor:
        """Then the jumps on the state are let go, and left to the error control."""
        if not (modes and modes.slide):
            return lt.zeros((), bool)
        return modes.slide.instants > MOST_INSTANTS + 2 * self._count

    def _is_held(self, modes: Modes | None) -> Tensor | None:
        if not (modes and modes.slide) or self._serves_derivative:
            return None
        return ~(self._switches.by_element(self._switches.may_slide) & self.chatters(modes))

    def _is_surface(self, slide: Slide) -> Tensor:
        return lt.arange(self._count) == slide.surface

    def _sides(self, modes: Modes, t: Tensor, y: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each side: its slope, and how fast that takes the state into the held side."""
        assert modes.slide
        is_held, is_surface = self._is_held(modes), self._is_surface(modes.slide)

        def margin(t: Tensor, y: Tensor) -> Tensor:
            return self._switches.margin(self._at(t, y), modes.held, is_surface)

        sides = modes.held, modes.slide.beyond
        slopes = [self._switches.slope(self._at(t, y), side, is_held) for side in sides]
        rates = (lt.jvp(margin, (t, y), (lt.ones_like(t), slope))[1] for slope in slopes)
        return [(x, self._direction * rate) for x, rate in zip(slopes, rates, strict=True)]

    def field(self, modes: Modes | None) -> Field:
        def f(t: Tensor, y: Tensor) -> Tensor:
            if not (modes and modes.slide):
                return self._switches.slope(self._at(t, y), modes and modes.held, None)
            (here, out), (beyond, back) = self._sides(modes, t, y)
            slides = (modes.slide.surface >= 0) & (out != back)
            share = like_state(out / lt.where(slides, out - back, 1), y)
            return lt.where(slides, here + share * (beyond - here), here)

        return f

    def values(self, nodes: Sequence[Node], modes: Modes | None) -> Field:
        """Those of some landmarks."""
        held, is_held = modes and modes.held, self._is_held(modes)
        return lambda t, y: self._switches.values(nodes, self._at(t, y), held, is_held)

    def _margins(self, modes: Modes, t: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Which conditions for keeping the modes have failed, and their margins.

        The last two of a slide are that each side still pushes towards the other.
        """
        is_held = self._is_held(modes)
        live, margins = self._switches.read(self._at(t, y), modes.held, is_held)
        has_left = (live != modes.held) & ~lt.isnan(margins)
        if not (slide := modes.slide):
            return has_left, margins
        is_watched = (slide.beyond == modes.held) & (True if is_held is None else is_held)
        (_, out), (_, back) = self._sides(modes, t, y)
        pushes = lt.where(slide.surface >= 0, lt.stack([-out, back]), 1)
        return (
            lt.concat([has_left & is_watched, pushes < 0]),
            lt.concat([lt.where(is_watched, margins, 1), pushes]),
        )

    def crossing(self, modes: Modes, arc: Arc, is_real: Tensor) -> Crossing:
        """The first point of `arc` at which the modes no longer hold."""

        def levels(theta: Tensor) -> Tensor:
            has_left, margins = self._margins(modes, arc.time(theta), arc.state(theta))
            return lt.where(has_left, -1, 1) * lt.maximum(abs(margins), TINY)

        def crosses(before: Tensor, after: Tensor) -> Tensor:
            return (before < 0) | (after < 0)

        def marks(theta: Tensor) -> Tensor:
            values = self.values(self._switches.landmarks_of_margins, modes)
            return values(arc.time(theta), arc.state(theta))

        landmarks = marks if self._switches.landmarks_of_margins else None
        piece = next_crossing(
            levels, landmarks, crosses, Piece.before_the_step(), lt.where(is_real, 1.0, 0)
        )

        def located() -> Tensor:
            before, after = lt.vmap(levels)(lt.stack([piece.low, piece.high]))

            def least(theta: Tensor) -> Tensor:
                values = levels(theta)
                scaled = lt.fmax(lt.fmin(abs(values / (before - after)), 1), TINY)
                return lt.min(lt.where(after < 0, lt.copysign(scaled, values), 1))

            return root(least, piece.low, lt.where(lt.any(before < 0), piece.low, piece.high))

        return Crossing(piece.crosses, lt.cond(piece.crosses, located, lambda: lt.ones(())))

    def moving(self, modes: Modes, arc: Arc, theta: Tensor) -> Tensor:
        """A crossing's `theta`, with its derivative."""
        has_left = self._margins(modes, arc.time(theta), arc.state(theta))[0]
        is_first = lt.arange(len(has_left)) == lt.argmax(has_left)

        def level(theta: Tensor) -> Tensor:
            at = self._at(arc.time(theta), arc.state(theta))
            margins = self._switches.read(at, modes.held, self._is_held(modes)).margins
            # A slide ends without a jump, so when it does so makes no difference.
            return lt.sum(lt.where(is_first[: self._count], margins, 0))

        return with_derivative(level, theta)

    def crossed(self, modes: Modes, t: Tensor, y: Tensor) -> Modes:
        """The modes with which to go on from a crossing."""
        at, failed = self._at(t, y), self._margins(modes, t, y)[0]
        has_left = failed[: self._count]
        waits = self._waiting(has_left)
        live = self._switches.read(at, modes.held, waits).modes
        live = lt.where(waits, modes.held, live)
        if not (slide := modes.slide):
            return Modes(live, None)

        # A slide goes on through the crossing of another switch, unless that moves its surface.
        is_own = slide.beyond != modes.held
        held, beyond = (lt.where(is_own, side, live) for side in (modes.held, slide.beyond))
        before, after = (self._switches.read(at, x, None).margins for x in (modes.held, held))
        goes_on = lt.any(self._is_surface(slide) & (before == after)) & lt.any(has_left)
        # Otherwise one may begin, between the old modes and the new.
        is_new = has_left & ~waits & self._switches.by_element(self._switches.may_slide)
        surface = lt.where(lt.any(is_new) & (slide.surface < 0), lt.argmax(is_new), -1)
        surface = lt.where(goes_on, slide.surface, surface).astype(np.int32)
        hoped = Modes(
            lt.where(goes_on, held, modes.held),
            slide._replace(beyond=lt.where(goes_on, beyond, live), surface=surface),
        )
        (_, out), (_, back) = self._sides(hoped, t, y)
        plain = Modes(live, slide._replace(beyond=live, surface=lt.full_like(surface, -1)))
        slides = (surface >= 0) & (out < 0) & (back > 0) & ~self.chatters(modes)
        chosen: Modes = lt.cond(slides, lambda: hoped, lambda: plain)
        return chosen

    def _waiting(self, has_left: Tensor) -> Tensor:
        if not self._serves_derivative:
            return lt.zeros_like(has_left)
        # Jumps on the state that coincide are mostly one surface, as in sign(x), and go together.
        may_slide = self._switches.by_element(self._switches.may_slide)
        firsts = [lt.arange(len(x)) == lt.argmax(x) for x in self._switches.parts(has_left)]
        first = lt.argmax(has_left)
        goes = lt.where(
            lt.any(has_left & may_slide & (lt.arange(self._count) == first)),
            lt.concat(firsts) & may_slide,
            lt.arange(self._count) == first,
        )
        return has_left & ~goes

    def counted(self, modes: Modes, crossing: Crossing, accepted: Tensor) -> Modes:
        if not (slide := modes.slide):
            return modes
        is_instant = crossing.theta < INSTANT
        instants = lt.where(is_instant, slide.instants + 1, 0)
        instants = lt.where(accepted & ~self.chatters(modes), instants, slide.instants)
        return modes._replace(slide=slide._replace(instants=instants))
