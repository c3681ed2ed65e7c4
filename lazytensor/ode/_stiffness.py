"""Decides, after each step, whether a member's next one is explicit or stiff.

A problem is stiff where its fastest mode, of rate |λ|, sets the explicit step although the
solution does not follow that mode. At loose tolerances this shows as h |λ| near the stability
limit. At tight ones the mode's error holds h far below it, so |λ| is also compared with the rate
at which the solution's own slope changes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._trials import Point, Trial, like_state, squared

NEAR_INSTABILITY = 0.7 * 3.5068  # the second is Tsit5's limit for h |λ| on the negative real axis
SEPARATION = 60  # of the two rates
NEGLIGIBLE = 0.05  # an h |λ| that limits no step, even at the tightest tolerance
STEPS_TO_STIFF, STEPS_TO_EXPLICIT = 8, 4

GROWTH = 1.02  # of the step, while which its gear may yet come to pay
STEPS_TO_SHIFT = 4
PATIENCE = 4  # times a gear's cost: the work that is done without it, before it is tried
PATIENCE_IF_STABILISED = 32

Cost = Callable[[Tensor], Tensor]  # of covering a step that has this h |λ|, in evaluations


class Rates(NamedTuple):
    """Each is multiplied by the step, and squared."""

    fastest: Tensor
    own: Tensor

    @staticmethod
    def of(start: Point, trial: Trial, h: Tensor, weights: Tensor) -> "Rates":
        def squared_gain(image: Tensor, vector: Tensor) -> Tensor:
            # Weighted like the error, so that the units of the states do not matter.
            scaled = like_state(h, image) * image, vector
            top, bottom = (lt.sum(squared(x * weights)) for x in scaled)
            return lt.where(bottom > 0, top / bottom, 0)

        own = squared_gain(trial.slope - start.slope, trial.y - start.y)
        return Rates(squared_gain(trial.image, trial.probe), own)

    def look_stiff(self) -> Tensor:
        is_apart = (self.fastest > NEGLIGIBLE**2) & (self.fastest > SEPARATION**2 * self.own)
        return is_apart | (self.fastest > NEAR_INSTABILITY**2)


class Regime(NamedTuple):
    """For a small system."""

    gear: Tensor  # whether it is stiff
    dissent: Tensor  # how many steps in a row have spoken for the other kind

    def after(self, rates: Rates) -> "Regime":
        dissent = lt.where(rates.look_stiff() == self.gear, 0, self.dissent + 1)
        switches = dissent >= lt.where(self.gear, STEPS_TO_EXPLICIT, STEPS_TO_STIFF)
        return Regime(self.gear ^ switches, lt.where(switches, 0, dissent))

    def urged(self, to_stiff: Tensor) -> "Regime":
        return Regime(self.gear | to_stiff, lt.where(to_stiff, 0, self.dissent))


def explicit_cost(stiffness: Tensor) -> Tensor:
    return 10 * lt.maximum(stiffness / 3.3, 1)


class Shifts(NamedTuple):
    """The vectors have an entry for each gear but the first."""

    gear: Tensor
    dissent: Tensor
    spent: Tensor  # in lower gears, since it was last used
    patience: Tensor
    size: Tensor  # of the last step
    rival: Tensor  # the work for a unit of time that was measured before trying the top gear

    def urged(self, to_stiff: Tensor) -> "Shifts":
        is_top = lt.arange(len(self.spent)) == len(self.spent) - 1
        return self._replace(spent=self.spent + lt.where(to_stiff & is_top, self.patience / 2, 0))


class Gearbox:
    """For a large system, whose stiff steps cost far more than explicit ones, and may not pay.

    A gear is kept while no other would cover its steps more cheaply. That cannot show how long the
    steps of a higher gear would be, so each is also tried, once the work in lower ones is some
    multiple of its cost. The multiple doubles each time, so a wave, say, loses little by it.
    """

    def __init__(self, costs: Sequence[Cost]) -> None:
        self._costs, self._gears = costs, lt.arange(1, len(costs), dtype="int32")
        multiples = [PATIENCE, PATIENCE_IF_STABILISED]
        pairs = zip(multiples, costs[1:], strict=False)
        self._least_patience = lt.stack([x * cost(lt.ones(())) for x, cost in pairs])

    def begin(self) -> Shifts:
        zero, patience = lt.zeros((), "int32"), self._least_patience
        return Shifts(zero, zero, lt.zeros_like(patience), patience, lt.zeros(()), lt.zeros(()))

    def after(self, last: Shifts, rates: Rates, h: Tensor) -> Shifts:
        gear, gears, top = last.gear, self._gears, len(self._gears)
        stiffness = lt.sqrt(lt.fmax(rates.fastest.astype("float64"), 0))
        stiffness = lt.where(gear > 0, stiffness, 0)  # an explicit step costs what it costs
        costs = [cost(stiffness) for cost in self._costs]
        work = lt.stack(costs)[lt.clip(gear, 0, top)]
        # A stabilised step may fall far short of its promise, as where modes oscillate.
        costs[1:-1] = [lt.maximum(cost, last.rival * abs(h)) for cost in costs[1:-1]]
        best = lt.argmin(lt.stack(costs)).astype("int32")
        may_yet_pay = (best < gear) & (abs(h) > GROWTH * last.size)
        dissent = lt.where(best == gear, 0, last.dissent + ~may_yet_pay)
        shifted = lt.where(dissent >= STEPS_TO_SHIFT, best, gear)

        is_held_back = (gear > 0) | rates.look_stiff()
        spent = lt.where(gears > gear, last.spent + lt.where(is_held_back, work, 0), 0)
        tried = lt.max(lt.where(spent >= last.patience, gears, 0))
        new = lt.where(tried > 0, tried, shifted).astype("int32")
        change = lt.where(new < gear, 2, lt.where(best == gear, 0.9, 1))
        patience = lt.maximum(
            lt.where(gears == gear, change, 1) * last.patience, self._least_patience
        )
        rival = lt.where(tried == top, work / abs(h), lt.where(new == top, 0.98 * last.rival, 0))
        return Shifts(
            new, lt.where(new == gear, dissent, 0).astype("int32"), spent, patience, abs(h), rival
        )
