"""When a run has converged: when it is reviewed, and what follows from what a review finds."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor._language.control import tensors_of
from lazytensor._vectors import epsilon, real_like
from lazytensor.solvers._method import Method, Minimiser
from lazytensor.solvers._result import GREW, NO_PROGRESS, OWN_FAULT, State
from lazytensor.solvers._review import Finding, Insight, Review

_FIRST_REVIEW = 200  # iterations, after which one comes unasked, and again each time they double
_MOST_STRIKES = 3


class Watch(NamedTuple):
    """What the last review found, and when the next one comes."""

    is_near: Any
    error: Any
    gate: Any  # the share of `tol` that the residual must reach
    at: Any
    due: Any
    residual: Any  # the method's then; for one that extrapolates, the residual before the last
    strikes: Any  # reviews in a row that have not halved the error
    insight: Insight

    @classmethod
    def first(cls) -> Watch:
        values = False, math.inf, 1.0, 0, _FIRST_REVIEW, 0.0, 0
        return cls._make([*map(np.array, values), Insight(np.array(math.inf), np.array(False))])


def is_small(state: State, tol: Any) -> Any:
    return (state.residual <= tol * state.watch.gate) & (tol > 0)


def has_converged(method: Method, state: State, tol: Any) -> Any:
    if isinstance(method, Minimiser):
        return state.watch.is_near & (tol > 0)
    if not method.extrapolates():
        return is_small(state, tol)
    # Steps that each shrink by a share q add up to the last one over q.
    shrinkage = 1 - state.residual / state.watch.residual
    leaves = tensors_of(method.solution(state.carry))[0]
    eps = max((epsilon(x) for x in leaves if x.dtype.kind in "fc"), default=0)
    is_near = (state.residual <= lt.sqrt(tol) * shrinkage) | (state.residual <= 4 * eps)
    return is_small(state, tol) & is_near


def needs_review(method: Method, state: State, tol: Any) -> Any:
    if not isinstance(method, Minimiser):
        return False
    is_ready = (state.fault == 0) & (is_small(state, tol) | (state.iterations >= state.watch.due))
    if method.is_fragile:
        is_ready |= (state.fault == GREW) | (state.fault == OWN_FAULT)
    return is_ready & (state.iterations > state.watch.at) & (tol > 0)


def _is_early(method: Minimiser, state: State) -> Any:
    """Too soon to give up on a splitting, whose residual may pause while its steps are tuned."""
    return (state.iterations < _FIRST_REVIEW) & bool(method.objective(state.carry).splits)


def _review(method: Minimiser, state: State, tol: Any) -> Review:
    x, watch = state.carry.x, state.watch
    is_stagnant = (state.residual <= epsilon(x) ** 0.6) & (state.residual > watch.residual / 2)
    insight = watch.insight._replace(least=real_like(watch.insight.least, x))
    residual, is_stagnant = real_like(state.residual, x), is_stagnant & ~is_small(state, tol)
    problem, count = method.objective(state.carry).outlined(x), state.iterations
    is_stagnant &= ~_is_early(method, state)
    return Review(problem, x, residual, is_stagnant, count, real_like(tol, x), insight)


def glanced(method: Minimiser, state: State, tol: Any) -> State:
    """`reviewed`, if that needs no correction; or else the same state. It compiles far sooner."""
    found, is_open = _review(method, state, tol).glance()
    after = _noted(method, state, found, tol)
    watch, fault = lt.cond(
        is_open, lambda: (state.watch, state.fault), lambda: (after.watch, after.fault)
    )
    return dataclasses.replace(state, watch=watch, fault=fault)


def reviewed(method: Minimiser, state: State, tol: Any) -> State:
    found, carry = _review(method, state, tol).finding(), state.carry
    moves = found.has_moved & (found.is_near | (state.fault == 0))
    carry = lt.cond(moves, lambda: method.moved(carry, found.x, found.cost), lambda: carry)
    return dataclasses.replace(_noted(method, state, found, tol), carry=carry)


def _noted(method: Minimiser, state: State, found: Finding, tol: Any) -> State:
    watch, count, residual, eps = state.watch, state.iterations, state.residual, epsilon(found.x)
    error, gate, least = (x.astype(float) for x in (found.error, found.gate, found.insight.least))
    # No review can vouch for a tolerance that is finer than the precision.
    is_near = found.is_near & ((tol >= eps) | (residual <= tol))
    # A review counts against the run only if the method has had its chance since the last.
    is_routine = ~is_small(state, tol)
    is_spent = (residual <= eps) | (is_routine & (residual <= tol)) | found.is_unsolved
    is_spent &= ~_is_early(method, state)
    strikes = lt.where(error < watch.error / 2, 0, watch.strikes + (is_spent & found.is_corrected))
    gives_up = (state.fault == 0) & (found.is_hopeless | (strikes >= _MOST_STRIKES))
    fault = lt.select([is_near, gives_up], [0, NO_PROGRESS], state.fault)

    gate = lt.where(residual <= tol, gate / tol, watch.gate)
    due = lt.where(is_routine, 2 * count, count + count // 4 + _FIRST_REVIEW // 10)
    insight = found.insight._replace(least=least)
    watch = Watch(is_near, error, gate, count, due, residual, strikes, insight)
    return dataclasses.replace(state, watch=watch, fault=fault)
