"""Decides, after each step, whether a member's next one is explicit or stiff."""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._methods import Point, Trial

STABILITY_LIMIT = 3.5068  # of Tsit5's h |λ| on the negative real axis
STEPS_TO_STIFF, STEPS_TO_EXPLICIT = 11, 4


class Regime(NamedTuple):
    is_stiff: Tensor
    dissent: Tensor  # how many steps in a row have spoken for the other kind


def switched(regime: Regime, start: Point, trial: Trial, h: Tensor) -> Regime:
    looks_stiff = trial.rate_squared * h * h > (0.5 * STABILITY_LIMIT) ** 2
    dissent = lt.where(looks_stiff == regime.is_stiff, 0, regime.dissent + 1)
    switches = dissent >= lt.where(regime.is_stiff, STEPS_TO_EXPLICIT, STEPS_TO_STIFF)
    return Regime(regime.is_stiff ^ switches, lt.where(switches, 0, dissent))
