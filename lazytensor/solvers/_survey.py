"""What a review must know of a problem before it corrects x: its units, and how hard to look."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm
from lazytensor.solvers import _scaling
from lazytensor.solvers._objective import Objective, summed
from lazytensor.solvers._scaling import SMALL

_RAW = 30.0  # units further apart than this are beyond the methods
_STIFF = 1e-3  # and so are rows that are this light beside the heaviest
_FEW = 32  # unknowns, which are too few to be the samples of a signal
_SMOOTHING = 1.5
# Unknowns, up to which a correction is solved for in full even if nothing looks amiss.
_FOR_MATRICES, _FOR_FUNCTIONS = 2048, 512


@dataclass(frozen=True)
class Survey:
    d: Tensor  # the unit of each variable, in which its curvature is about 1
    is_curved: Tensor  # for each variable
    is_stiff: Any
    is_raw: Any  # stiff, or in mixed units
    is_hidden: Any  # part of x rests on rows that are lost in the rounding of others
    is_thorough: Any
    may_be_ill_posed: Any

    @classmethod
    def of(cls, problem: Objective, x: Tensor) -> Survey:
        smooth = problem.without_splits() if problem.has_curvature else problem
        d, is_curved = _scaling.units(smooth.hessian(x), x)
        evenness, faint = lt.min(d) / lt.max(d), epsilon(x) ** 0.75
        is_stiff = is_hidden = lt.zeros((), bool)
        if problem.has_rows:
            terms = summed([smooth.f, *(each.term for each in smooth.splits)])
            is_stiff, is_hidden = _scaling.swamped(terms, d, x, (_STIFF, faint))
            is_hidden |= problem.is_least_norm & (evenness < faint)
        is_raw = is_stiff | (evenness < 1 / _RAW)
        most = _FOR_MATRICES if problem.holds(lt.linop.Matrix) else _FOR_FUNCTIONS
        is_affordable = x.size <= (SMALL if problem.is_system else most)
        may_be_ill_posed = ~is_raw & _may_be_ill_posed(smooth, problem, x)
        is_thorough = (x.size <= SMALL) | (problem.is_tabular & (is_raw | is_affordable))
        if problem.holds(lt.linop.Matrix) and problem.is_linear and not problem.is_system:
            is_thorough |= ~may_be_ill_posed
        is_thorough |= is_small_fit(problem, x)
        if problem.is_plain and not problem.is_imaging:
            is_thorough |= is_raw
        return cls(d, is_curved, is_stiff, is_raw, is_hidden, is_thorough, may_be_ill_posed)


def is_small_fit(problem: Objective, x: Tensor) -> bool:
    """Linear least squares that is cheap to correct in full, whatever its operators are."""
    return problem.is_linear and not problem.is_system and x.size <= _FOR_MATRICES


def _may_be_ill_posed(smooth: Objective, problem: Objective, x: Tensor) -> Any:
    """Whether it may be an imaging problem, of which only the objective is well determined."""
    if not problem.is_tabular:
        return True
    if x.size <= _FEW or problem.is_pinned_by_penalty(x):
        return False
    if not (problem.holds(lt.linop.Matrix) and problem.is_linear):
        return True
    # A matrix that blurs or projects passes a flat image far better than it does noise.
    hessian, noise = smooth.hessian(x), _scaling.noise(x, 0)
    flat = lt.ones_like(x) * (norm(noise) / x.size**0.5)
    return (norm(hessian(flat)) > _SMOOTHING * norm(hessian(noise))) & (not problem.is_system)
