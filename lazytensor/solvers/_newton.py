"""Newton's correction to a near solution: an estimate of its error, and a way to remove it.

With a prox it is a semismooth Newton step, which moves only where that prox does not hold x. All
lengths are in the units `d`, in which the curvature is about 1.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import epsilon, inner, norm, quotient, real_like, squared_norm
from lazytensor.linop._base import applied
from lazytensor.solvers import _problem
from lazytensor.solvers._objective import Map, Objective, linearised
from lazytensor.solvers._scaling import SMALL, noise
from lazytensor.solvers._survey import Survey

_MOST_CUTS = 80
_MOST_STEPS = 10_000


def most_steps(unknowns: int) -> int:
    """Rounding delays conjugate gradients well beyond one step for each unknown."""
    return min(40 * min(unknowns, SMALL) + 4 * unknowns + 200, _MOST_STEPS)


def _stiffened(problem: Objective, x: Tensor, d: Tensor, share: Any) -> Objective:
    """With each split a `share` as stiff as the softest variable of f, so that it hides none."""
    if not problem.has_curvature:
        return problem
    probe = noise(x, 0)
    gains = (squared_norm(applied(each.L, probe, "L")) for each in problem.splits)
    sigmas = (share * quotient(squared_norm(probe), gain) / lt.max(d) ** 2 for gain in gains)
    splits = (each._replace(sigma=s) for each, s in zip(problem.splits, sigmas, strict=True))
    return dataclasses.replace(problem, splits=tuple(splits))


def _prox_step(problem: Objective, x: Tensor, d: Tensor) -> Any:
    """One for each element if g allows it. If g is not known to be convex, only its own will do."""
    assert problem.g is not None
    if not problem.g._has("convex") or problem.holds(lt.prox.Custom):
        return problem.tau
    hessian = problem.hessian(x)
    d = d if problem.g._has("elementwise") else lt.min(d)

    def power(_: Tensor, v: Tensor) -> Any:
        return d * hessian(d * v * quotient(1, norm(v)))

    return d * d / _problem.positive_or(1.5 * norm(lt.fori_loop(0, 5, power, noise(x, 0))), 1)


class Correction(NamedTuple):
    w: Tensor  # of what the prox takes
    r: Tensor
    p: Tensor
    rz: Any
    left: Any  # of the force
    gain: Any  # the fall of the objective that is expected
    least: Any  # of the curvatures that were met
    is_bent: Any  # the model has no minimum along the last direction
    steps: Any
    basis: Any  # of the residuals so far, if they are kept


@dataclass(frozen=True)
class Model:
    """The objective to second order, around an x that has come out of the prox."""

    problem: Objective
    d: Tensor
    x: Tensor
    value: Tensor
    force: Tensor  # the gradient, with that of g
    tau: Any
    subgradient: Any
    free: Map  # the prox's derivative, which takes out what g holds fixed

    @classmethod
    def near(cls, problem: Objective, x: Tensor, d: Tensor, stiffness: Any) -> Model:
        problem = _stiffened(problem, x, d, stiffness)
        value, gradient = problem.value_and_grad(x)
        if (g := problem.g) is None:
            return cls(problem, d, x, value, gradient, None, None, lambda v: v)
        tau = _prox_step(problem, x, d)
        z = x - tau * gradient
        x, penalty = g._prox_and_cost(z, tau)
        # Not (z - x) / tau, which is lost in the rounding of x if the step is very short.
        subgradient = g._conjugate_prox(z / tau, 1 / tau)
        value, gradient = problem.value_and_grad(x)
        free = linearised(lambda z: g._prox(z, tau), z)
        return cls(problem, d, x, value + penalty, gradient + subgradient, tau, subgradient, free)

    def _curved(self, hessian: Map, w: Tensor) -> Any:
        if self.problem.g is None:
            return hessian(w)
        move = self.free(w)
        return self.free(hessian(move) + (w - move) / self.tau)

    def _preconditioned(self, r: Tensor) -> Any:
        problem = self.problem
        if problem.preconditioner is not None and r.size > SMALL:
            return applied(problem.preconditioner, r, "The preconditioner").reshape(r.shape)
        if problem.is_least_norm:  # scaling would lead out of the row space
            return lt.min(self.d) ** 2 * r
        z = self.d * self.d * r
        return z if problem.g is None or problem.g._has("elementwise") else self.free(z)

    def _orthogonalised(self, r: Tensor, old: Correction, rz: Any) -> tuple[Tensor, Tensor]:
        """`r` without the earlier residuals, which rounding brings back; and all of those."""
        basis = old.basis.at[old.steps % len(old.basis)].set(old.r.reshape(-1) / lt.sqrt(rz))
        shares = (basis.conj() @ self._preconditioned(r).reshape(-1)).real
        return r - (shares @ basis).reshape(r.shape), basis

    def correction(
        self, reduction: Any, floor: Any, budget: Any, remembers: Any = None
    ) -> tuple[Correction, Tensor]:
        """By conjugate gradients; and whether the force fell by `reduction`, or to `floor`.

        If it `remembers` its residuals it ends in as many steps as x has elements, each dearer.
        """
        hessian, d, eps = self.problem.hessian(self.x), self.d, epsilon(self.x)
        r = -self.free(self.force)
        unit = _problem.positive_or(lt.max(d * abs(r)), 1)  # or squares could underflow
        r = r / unit
        goal = lt.maximum(reduction * norm(d * r), floor / unit)

        def step(old: Correction) -> Correction:
            z = self._preconditioned(old.r)
            rz = inner(old.r, z)
            p = z + quotient(rz, old.rz) * old.p
            q, length = self._curved(hessian, p), norm(p / d)
            curvature = inner(p / length, q / length)
            # Along a direction that is flat or bends down, it is left to the line search.
            alpha = rz / length / length / lt.maximum(abs(curvature), eps * eps)
            r, basis = old.r - alpha * q, old.basis
            if remembers is not None:
                r, basis = lt.cond(
                    remembers, lambda: self._orthogonalised(r, old, rz), lambda: (r, basis)
                )
            return Correction(
                *(old.w + alpha * p, r, p, rz, norm(d * r), old.gain + alpha * rz / 2),
                *(lt.minimum(old.least, abs(curvature)), ~(curvature > eps * eps), old.steps + 1),
                basis,
            )

        def goes_on(state: Correction) -> Any:
            return (state.left > goal) & ~state.is_bent & (state.steps < budget)

        zero, none = real_like(0, r), lt.zeros_like(r)
        basis = None if remembers is None else lt.zeros((r.size, r.size), r.dtype)
        first = Correction(none, r, none, zero, norm(d * r), zero, zero + math.inf, False, 0, basis)
        last: Correction = lt.while_loop(goes_on, step, first)
        is_solved = (last.left <= goal) & ~last.is_bent
        scaled = {"w": unit * last.w, "left": unit * last.left, "gain": last.gain * unit * unit}
        return last._replace(**scaled), is_solved

    def least(self, known: Tensor, survey: Survey) -> Tensor:
        """The least curvature of a linear system, which the data need not have excited.

        A load within the matrix's range passes over directions that are plainly null. If even that
        meets a very low curvature, the two kinds cannot be told apart, and any load is tried. If
        much of the space is null, that is the rounding of a penalty, and the answer is 0.
        """
        eps, probe = epsilon(self.x), noise(self.x, 0)
        within = self.problem.hessian(self.x)(self.d * probe)

        def lowered(_: Tensor, least: Tensor) -> Any:
            is_any = least < eps**0.5
            load = within + lt.where(is_any & survey.is_curved, probe / self.d, 0)
            model = dataclasses.replace(self, force=load)
            found = model.correction(100 * eps, 0, most_steps(load.size))[0]
            missed = squared_norm(survey.is_curved * probe + found.w / self.d)
            is_hollow = ~is_any & (missed > squared_norm(probe) / 4)
            return lt.where(is_hollow, 0, lt.minimum(least, found.least))

        least: Tensor = lt.fori_loop(0, 2, lowered, known)
        return least

    def is_adrift(self, survey: Survey) -> Any:
        """Whether some variable is on a slope, with no curvature to hold it."""
        if not self.problem.is_separable:
            return False
        is_pushed = self.free(self.force) != 0
        return lt.any(~survey.is_curved & is_pushed) & self.problem.has_curvature

    def _moved(self, w: Tensor, move: Tensor, t: Any) -> tuple[Tensor, Tensor]:
        """The point that a share `t` of the correction leads to, and the objective there."""
        x, penalty = self.x + t * move, 0
        if (g := self.problem.g) is not None:
            slope, tau = self.subgradient + t * (w - move) / self.tau, self.tau
            if g._has("elementwise"):  # long enough to stop what would cross a kink
                tau = lt.maximum(tau, quotient(t * abs(move), abs(slope)))
            x, penalty = g._prox_and_cost(x + tau * slope, tau)
        return x, self.problem.f._value(x) + penalty

    def searched(self, found: Correction, rounding: Any) -> tuple[Tensor, Tensor]:
        """The point at the longest share of the correction that is no worse, and its value."""
        if self.problem.g is None and self.problem.f._has("quadratic"):
            x = self.x + found.w
            return x, self.problem.f._value(x)
        move = self.free(found.w)

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            *_, t, k = state
            x, value = self._moved(found.w, move, t)
            fits = value <= self.value + lt.where(k == 0, rounding, -1e-4 * t * found.gain)
            return x, value, fits, t * lt.where(k < 10, 0.5, 0.25).astype(t.dtype), k + 1

        start = self.x, self.value, False, real_like(1, self.x), 0
        x, value, fits, *_ = lt.while_loop(
            lambda state: ~state[2] & (state[-1] < _MOST_CUTS), attempt, start
        )
        return lt.where(fits, x, self.x), lt.where(fits, value, self.value)
