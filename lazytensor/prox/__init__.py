"""Penalties and constraints. Each has a value `g(x)` and a proximal map `g.prox(x, tau)`."""

from lazytensor.prox import _algebra as _algebra  # the base class finds it on use
from lazytensor.prox import _shifted as _shifted
from lazytensor.prox._affine import Affine, HalfSpace
from lazytensor.prox._constraints import Box, L1Ball, L2Ball, NonNegative, Simplex
from lazytensor.prox._custom import Custom
from lazytensor.prox._denoiser import Denoiser
from lazytensor.prox._ordered import KSupport, OrderedL1
from lazytensor.prox._penalties import L0, L1, L21, ElasticNet, Nuclear, Rank, Ridge
from lazytensor.prox._term import Term
from lazytensor.prox._total_variation import TV

__all__ = [
    "L0",
    "L1",
    "L21",
    "TV",
    "Affine",
    "Box",
    "Custom",
    "Denoiser",
    "ElasticNet",
    "HalfSpace",
    "KSupport",
    "L1Ball",
    "L2Ball",
    "NonNegative",
    "Nuclear",
    "OrderedL1",
    "Rank",
    "Ridge",
    "Simplex",
    "Term",
]
