"""The review: whether x is near the solution, asked when a method's own residual says that it is.

A residual is swamped by a large column, an offset or a stiff row. Newton's correction is not: it
is the same whatever the units and the origin. So it is computed, in units that the review finds for
itself. Where it is large it is also taken, until it is small, which solves what the method cannot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, norm, quotient, ratio, real_like
from lazytensor.solvers import _newton, _problem, _scaling
from lazytensor.solvers._newton import Correction, Model
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._plateau import stranded
from lazytensor.solvers._scaling import SMALL
from lazytensor.solvers._survey import Survey, is_small_fit

_GLANCE = 30  # steps of conjugate gradients, where the correction may have no end
_GLIMPSED = 300  # times as large as a glance shows, the error of a definite system may be
_REMEMBERED = range(24, 1025)  # unknowns, for which it is worth keeping a square basis
_MOST_ROUNDS = 300
_SLACK = 1e-8  # of the splits' stiffness, in a second look
_CREEP = 6.0  # the iterations so far, over the steps' worth of error that is left
_PEDESTAL = 4.0  # times its spread, which x may be before the residual is held to less than tol
_RESTING = 4.0  # times the rounding of x, within which a splitting's steps are lost


class Insight(NamedTuple):
    """What one review leaves to the next."""

    least: Any  # of the curvatures that were met, if they hold everywhere
    is_ill_posed: Any  # so that the correction has no end, and the objective is what counts


class Finding(NamedTuple):
    x: Tensor
    cost: Any
    error: Any  # relative to x
    gate: Any  # the residual at which to ask again
    insight: Insight
    is_near: Any = False
    has_moved: Any = False
    is_corrected: Any = False  # or else only the residual was looked at
    is_unsolved: Any = False  # a thorough correction was not found
    is_hopeless: Any = False


class _Round(NamedTuple):
    finding: Finding
    goes_on: Any = True
    passes: Any = 0  # rounds in a row that found x near
    is_shaken: Any = False
    is_soft: Any = False  # some round met a direction with next to no curvature
    remembers: Any = False  # plain conjugate gradients have failed
    steps: Any = 0
    count: Any = 0


class _Sizes(NamedTuple):
    """Of x, in the units in which the curvature is 1."""

    whole: Tensor
    spread: Tensor  # which no pedestal changes
    detail: Tensor  # how far it is from a constant
    misfit: Tensor  # a move that would double the objective
    rounding: Tensor  # of the objective


class _Estimate(NamedTuple):
    found: Correction
    is_solved: Any
    is_thorough: Any
    length: Any  # of the error, in the units of the sizes
    error: Any
    least: Any
    is_blind: Any  # the correction rests on what little curvature a plateau has


@dataclass(frozen=True)
class Review:
    """x is near if its relative error is below √tol, which taking the correction then squares."""

    problem: Objective
    x: Tensor
    residual: Any  # the method's
    is_stagnant: Any  # that has stopped falling
    iterations: Any
    tol: Any
    insight: Insight

    def glance(self) -> tuple[Finding, Any]:
        """By the residual alone; and whether that is not enough, so that `finding` is needed."""
        survey = Survey.of(self.problem, self.x)
        return self._by_residual(self._blank(), survey), self._needs_correction(survey)

    def finding(self) -> Finding:
        last = lt.while_loop(lambda old: old.goes_on, self._round, _Round(self._blank()))
        found: Finding = last.finding
        return found

    def _blank(self) -> Finding:
        unknown, no = real_like(math.inf, self.x), lt.zeros((), bool)
        return Finding(self.x, unknown, unknown, self.tol, self.insight, no, no, no, no, no)

    @property
    def _is_small(self) -> bool:
        return self.x.size <= SMALL

    @property
    def _can_remember(self) -> bool:
        return self.x.size in _REMEMBERED and self.problem.is_tabular and self.problem.is_plain

    @property
    def _negligible(self) -> Any:
        """The share of the misfit below which x is as good as zero, which it may well tend to."""
        return epsilon(self.x) ** 0.5 if self.problem.is_plain else lt.sqrt(self.tol)

    def _needs_correction(self, survey: Survey) -> Any:
        """Unless the method seems to be done, a correction must be cheap or its only hope."""
        is_asked = (self.residual <= self.tol) & (
            self.problem.is_tabular
            or self.problem.is_definite
            or is_small_fit(self.problem, self.x)
        )
        return is_asked | survey.is_raw | self._is_small

    def _sizes(self, x: Tensor, d: Tensor, value: Tensor) -> _Sizes:
        eps = epsilon(x)
        misfit = real_like(0, x) if self.problem.is_system else lt.sqrt(2 * abs(value))
        whole = norm(x / d) + self._negligible * misfit + eps**0.5 * norm(self.x / d)
        weights = (lt.min(d) / d) ** 2
        spread, detail = misfit, norm((x - lt.sum(weights * x) / lt.sum(weights)) / d)
        if self.problem.is_plain or not self._is_small:  # or else any offset must be allowed for
            spread = spread + detail
        # No correction follows a splitting, so it must resolve any spread that is known.
        floor = lt.where(bool(self.problem.splits) & (spread > 0), eps / 8, eps**0.85)
        floor = real_like(floor, x)
        least = lt.minimum(floor / self.tol, 1) * whole  # x may be constant
        rounding = 8 * eps * (misfit**2 + whole * (misfit + 8 * eps * whole))
        return _Sizes(whole, lt.clip(_PEDESTAL * spread, least, whole), detail, misfit, rounding)

    def _gate(self, sizes: _Sizes) -> Any:
        """The residual to ask of the method, where it has the last word."""
        tol = self.tol
        if self.problem.splits:  # whose multipliers go on creeping for as long as they have so far
            tol = lt.minimum(tol, _CREEP * lt.sqrt(tol) / real_like(self.iterations, tol))
        return tol * lt.where(sizes.whole > 0, quotient(sizes.spread, sizes.whole), 1)

    def _is_settled(self, sizes: _Sizes) -> Any:
        return self.residual <= lt.where(self.is_stagnant, self.tol, self._gate(sizes))

    def _by_residual(self, finding: Finding, survey: Survey) -> Finding:
        sizes = self._sizes(self.x, survey.d, self.problem.cost(self.x))
        finding = finding._replace(is_near=self._is_settled(sizes), gate=self._gate(sizes))
        return self._unless_blurred(finding, sizes)

    def _unless_blurred(self, finding: Finding, sizes: _Sizes) -> Finding:
        """A splitting rests some ulps from the solution, which on a pedestal may be much of x."""
        if not self.problem.splits:
            return finding
        blur = _RESTING * epsilon(self.x) * sizes.whole
        is_blurred = finding.is_near & (sizes.detail > blur / 2)  # or else x is constant
        is_blurred &= blur > lt.sqrt(self.tol) * _PEDESTAL * (sizes.detail + sizes.misfit)
        return finding._replace(
            error=lt.where(is_blurred, quotient(blur, sizes.detail), finding.error),
            is_near=finding.is_near & ~is_blurred,
            is_hopeless=finding.is_hopeless | is_blurred,
        )

    def _round(self, old: _Round) -> _Round:
        survey = Survey.of(self.problem, old.finding.x)
        new: _Round = lt.cond(
            self._needs_correction(survey) | (old.count > 0),
            lambda: self._corrected(old, survey),
            lambda: old._replace(finding=self._by_residual(old.finding, survey), goes_on=False),
        )
        return new

    def _is_singular(self, least: Any) -> Any:
        """Nearly, so that there may be directions that no residual shows."""
        return least < epsilon(self.x) ** (0.75 if self.problem.is_system else 1.4)

    def _estimate(self, old: _Round, survey: Survey, model: Model, sizes: _Sizes) -> _Estimate:
        problem, d, n, eps = self.problem, survey.d, self.x.size, epsilon(self.x)
        is_thorough = survey.is_thorough | (problem.is_definite & (old.count > 0))
        is_thorough &= ~old.finding.insight.is_ill_posed
        # Rounding in the gradient, but for the part that stays within the curvature's range.
        noise = 4 * eps * (sizes.whole / n**0.5 if problem.is_system else sizes.misfit)
        cases = [survey.is_stiff | self._is_small, survey.is_thorough | (old.count > 1)]
        reduction = lt.maximum(lt.select(cases, [0, self.tol], lt.sqrt(self.tol)), 1e3 * eps)
        budget = lt.where(is_thorough, _newton.most_steps(n), _GLANCE)
        remembers = old.remembers if self._can_remember else None
        found, is_solved = model.correction(reduction, n**0.5 * noise, budget, remembers)

        least = lt.minimum(old.finding.insight.least, found.least)
        if problem.is_system and self._is_small:
            least = lt.cond(old.count == 0, lambda: model.least(least, survey), lambda: least)
        unseen = lt.where(found.left > n**0.5 * noise, found.left, noise) / least
        unseen += 4 * eps * sizes.whole / lt.sqrt(least)  # from rounding in the residuals
        move, held = model.free(found.w), model.force - model.free(model.force)
        length = norm(move / d) + norm(d * held) + lt.where(is_solved, unseen, 0)
        # A coefficient that barely matters may still be most of x, in the units that it came in.
        widest = lt.max(abs(model.free(d * _scaling.noise(self.x, 0))))
        extent = norm(model.x) + self._negligible * widest * sizes.misfit + eps**0.5 * norm(self.x)
        raw = quotient(norm(move) + widest * eps * sizes.whole, extent)
        error = lt.maximum(ratio(length, sizes.whole), raw)
        is_lost = survey.is_hidden | model.is_adrift(survey) | self._is_singular(least)
        is_stranded = stranded(model, sizes.rounding)
        error = lt.where(is_lost | is_stranded.any() | lt.isnan(error), math.inf, error)
        is_blind = lt.any(is_stranded & survey.is_curved)
        return _Estimate(found, is_solved, is_thorough, length, error, least, is_blind)

    def _corrected(self, old: _Round, survey: Survey) -> _Round:
        problem, tol, near = self.problem, self.tol, lt.sqrt(self.tol)
        stiffness = real_like(lt.where(old.count > 0, _SLACK, 1), self.x)
        model = Model.near(problem, old.finding.x, survey.d, stiffness)
        sizes = self._sizes(model.x, survey.d, model.value)
        estimate = self._estimate(old, survey, model, sizes)
        found, is_solved, is_thorough, length, error, *_ = estimate

        is_close = (error <= near) & (length <= near * sizes.spread)
        is_rounded = (found.gain <= sizes.rounding) | (length <= 16 * epsilon(self.x) * sizes.whole)
        is_rounded &= error <= near
        is_enough = is_close | (found.gain <= near * sizes.misfit**2 / 2)
        if problem.is_definite:
            is_faint = _GLIMPSED * length <= near * sizes.spread
            is_enough = lt.where(old.finding.insight.is_ill_posed, is_enough, is_faint)
        is_trusted = lt.where(is_solved, is_close | is_rounded, is_enough & ~is_thorough)
        finding = old.finding._replace(
            error=error,
            gate=lt.where(is_trusted, self._gate(sizes), lt.minimum(self.residual, tol) / 10),
            is_near=is_trusted & self._is_settled(sizes),
            is_corrected=lt.ones((), bool),
            is_unsolved=is_thorough & ~is_solved & ~found.is_bent,
        )
        new = old._replace(finding=finding, goes_on=False, count=old.count + 1)
        if problem.is_plain:
            new = self._taken(new, survey, model, sizes, estimate, (is_close, is_rounded))
        elif problem.splits and problem.is_overdetermined(self.x):  # f may be softer along a valley
            new = new._replace(goes_on=finding.is_near & is_thorough & (old.count == 0))
        new = self._diagnosed(old, new, survey, estimate)
        return new._replace(finding=self._unless_blurred(new.finding, sizes))

    def _taken(
        self,
        new: _Round,
        survey: Survey,
        model: Model,
        sizes: _Sizes,
        estimate: _Estimate,
        verdicts: tuple[Any, Any],
    ) -> _Round:
        """Moves x by its correction, and says whether another is needed."""
        problem, finding, (is_close, is_rounded) = self.problem, new.finding, verdicts
        found, is_solved, is_thorough = estimate[:3]
        x, cost = model.searched(found, sizes.rounding)
        gains = (found.gain > sizes.rounding) & (problem.is_system | (cost < model.value))
        # Along a curved valley corrections are short, so a small problem follows it to its end.
        is_modest = (found.gain <= self.tol * sizes.misfit**2) | (
            problem.is_system & ~survey.is_raw
        )
        is_flat = ~gains | (is_modest & (problem.f._has("quadratic") or not self._is_small))
        passes = lt.where(is_solved & (is_rounded | (is_close & is_flat)), new.passes + 1, 0)
        is_done = passes > (problem.g is not None)  # a move may free what the prox held
        if self._is_small and not problem.f._has("convex"):  # from a saddle, x then rolls away
            shakes, is_done = is_done & ~new.is_shaken, is_done & new.is_shaken
            size = epsilon(x) ** 0.375 * _problem.positive_or(sizes.misfit, 1)
            shake = model.free(size * survey.is_curved * survey.d * _scaling.noise(x, 0))
            x, new = x + lt.where(shakes, shake, 0), new._replace(is_shaken=new.is_shaken | shakes)

        takes = lt.isfinite(cost) & (is_solved | ~finding.is_near) & ~estimate.is_blind
        takes &= ~(found.is_bent & problem.is_system)
        finding = finding._replace(
            x=lt.where(takes, x, finding.x),
            cost=lt.where(takes, cost, finding.cost),
            is_near=lt.where(is_solved, is_done, finding.is_near),
            has_moved=finding.has_moved | takes,
        )
        retries = finding.is_unsolved & ~new.remembers & self._can_remember
        is_owed = problem.is_definite & ~finding.insight.is_ill_posed
        deepens = lt.where(is_thorough, found.is_bent | retries, is_owed)
        steps = new.steps + found.steps
        has_time = self._is_small | (steps < 4 * _newton.most_steps(x.size))
        is_confirming = (passes > 0) | (new.passes > 0)  # to undo a shake may gain only rounding
        goes_on = takes & ~finding.is_near & lt.where(is_solved, gains | is_confirming, deepens)
        return new._replace(
            finding=finding,
            goes_on=goes_on & has_time & (new.count < _MOST_ROUNDS),
            passes=passes,
            remembers=new.remembers | retries,
            steps=steps,
        )

    def _diagnosed(self, old: _Round, new: _Round, survey: Survey, estimate: _Estimate) -> _Round:
        """Ends the rounds if the problem has shown that it has no one solution to find."""
        finding, is_thorough = new.finding, estimate.is_thorough
        is_beyond = finding.is_unsolved & (old.remembers | (not self._can_remember))
        if self.problem.is_linear:  # the next x would meet the same curvatures
            is_beyond |= self._is_singular(estimate.least)
            is_hopeless = is_beyond & (self.x.size < _REMEMBERED.stop) & is_thorough
            insight = finding.insight._replace(least=estimate.least)
            finding = finding._replace(is_hopeless=is_hopeless, insight=insight)
            new = new._replace(
                finding=finding, goes_on=new.goes_on & (~is_hopeless | survey.is_raw)
            )
        else:  # a low curvature counts only once the corrections have come to nothing
            is_soft = old.is_soft | is_beyond | (estimate.least < epsilon(self.x) ** 0.75)
            is_beyond = is_soft & ~finding.is_near & ~lt.asarray(new.goes_on)
            is_beyond, new = is_beyond & (self.residual <= self.tol), new._replace(is_soft=is_soft)
        # The corrections have then only amplified noise, so they are undone.
        anew = _Round(
            self._blank()._replace(insight=Insight(self.insight.least, lt.ones((), bool)))
        )
        is_ill_posed = is_beyond & is_thorough & survey.may_be_ill_posed
        result: _Round = lt.cond(is_ill_posed, lambda: anew, lambda: new)
        return result
