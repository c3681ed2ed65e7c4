"""Decides, after each step, whether a member's next one is explicit or stiff.

A problem is stiff where its fastest mode, of rate |λ|, sets the explicit step although the
solution does not follow that mode. At loose tolerances this shows as h |λ| near the stability
limit. At tight ones the mode's error holds h far below it, so |λ| is also compared with the rate
at which the solution's own slope changes.
"""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._methods import Point, Trial, like_state, squared

NEAR_INSTABILITY = 0.7 * 3.5068  # the second is Tsit5's limit for h |λ| on the negative real axis
SEPARATION = 60  # of the two rates
NEGLIGIBLE = 0.05  # an h |λ| that limits no step, even at the tightest tolerance
STEPS_TO_STIFF, STEPS_TO_EXPLICIT = 8, 4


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


class Regime(NamedTuple):
    is_stiff: Tensor
    dissent: Tensor  # how many steps in a row have spoken for the other kind

    def after(self, rates: Rates) -> "Regime":
        fastest, own = rates
        is_apart = (fastest > NEGLIGIBLE**2) & (fastest > SEPARATION**2 * own)
        looks_stiff = is_apart | (fastest > NEAR_INSTABILITY**2)
        dissent = lt.where(looks_stiff == self.is_stiff, 0, self.dissent + 1)
        switches = dissent >= lt.where(self.is_stiff, STEPS_TO_EXPLICIT, STEPS_TO_STIFF)
        return Regime(self.is_stiff ^ switches, lt.where(switches, 0, dissent))
