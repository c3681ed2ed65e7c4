"""Limited-memory BFGS, for smooth objectives, within bounds if there are any."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import check_count, held
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, quotient, ratio, real_like, squared_norm
from lazytensor.prox._term import Term, as_term
from lazytensor.solvers import _problem
from lazytensor.solvers._bounds import Bounds, from_pairs
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result

_MOST_TRIALS = 60
_DECREASE, _FLATTENING = 1e-4, 0.9  # Wolfe's constants


class Point(NamedTuple):
    x: Tensor
    value: Any
    gradient: Tensor


class Iterate(NamedTuple):
    x: Tensor
    value: Any
    gradient: Tensor
    s: Tensor  # a ring of the last steps
    y: Tensor  # and of the changes of gradient over them
    rho: Tensor  # 1 / <s, y>, or 0 for an empty place
    count: Any
    gamma: Any  # the inverse curvature where nothing is known
    scale: Any
    residual: Any
    is_stuck: Any


@dataclass(frozen=True)
class Lbfgs(Minimiser):
    name: ClassVar[str] = "lbfgs"
    growth: ClassVar[float] = lt.inf  # the line search lets the gradient grow, but not the cost
    is_fragile: ClassVar[bool] = True
    advice: ClassVar[str] = (
        "Check the data for NaN, and that x0 is within any bounds and f finite there."
    )
    fault_text: ClassVar[str] = (
        "no step along the gradient is acceptable.\n"
        "Start nearer to the solution, and check that f is smooth and bounded below. For a term "
        "with a kink, use minimize."
    )

    f: Term
    real: bool
    memory: int = field(metadata=STATIC)
    bounds: Bounds | None = None

    def _at(self, x: Tensor) -> Point:
        return Point(x, *_problem.value_and_grad(self.f, x, self.real))

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0)
        x = self.bounds.like(x).admitted(x) if self.bounds else x
        x, value, gradient = point = self._at(x)
        ring, rho = lt.zeros((self.memory, *x.shape), x.dtype), lt.zeros(self.memory, value.dtype)
        gamma, scale = _problem.first_step(value, gradient, x), _problem.gradient_scale(self.f, x)
        count, no = lt.zeros((), int), lt.zeros((), bool)
        return Iterate(*point, ring, ring, rho, count, gamma, scale, real_like(lt.inf, x), no)

    def _blocked(self, x: Tensor, move: Tensor, v: Tensor) -> Tensor:
        """`v`, but zero where a bound keeps x from making the `move`."""
        return lt.where(self.bounds.like(x).blocks(x, move), 0, v) if self.bounds else v

    def _direction(self, old: Iterate) -> Any:
        """Nocedal and Wright (2006), algorithm 7.4. With bounds it moves only the unknowns that
        are free, as in Bertsekas (1982), by what the memory says of those.
        """

        def free(v: Tensor) -> Tensor:
            return self._blocked(old.x, -old.gradient, v)

        rho = old.rho
        if self.bounds:
            products = lt.sum((free(old.s) * old.y).reshape(self.memory, -1), axis=1)
            rho = lt.where(products * rho > 1e-3, quotient(1, products), 0)

        def newest_first(k: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            (q, alpha), i = state, (old.count - 1 - k) % self.memory
            share = rho[i] * inner(old.s[i], q)
            return q - share * free(old.y[i]), alpha.at[i].set(share)

        def oldest_first(k: Tensor, r: Tensor) -> Any:
            i = (old.count + k) % self.memory
            return r + (alpha[i] - rho[i] * inner(old.y[i], r)) * free(old.s[i])

        q, alpha = lt.fori_loop(0, self.memory, newest_first, (-free(old.gradient), rho))
        d = lt.fori_loop(0, self.memory, oldest_first, old.gamma * q)
        return self._blocked(old.x, d, d)

    def _search(self, here: Point, d: Tensor, scale: Any) -> tuple[Point, Any]:
        """A point that meets the strong Wolfe conditions, with the decrease only up to rounding.

        A path that bounds have bent may be lowest at a corner, so there it need not flatten.
        """
        slope = inner(here.gradient, d)
        ceiling = here.value + _problem.rounding_of(here.value, scale, norm(here.x))

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            _, _, t, low, high, k = state
            aim = here.x + t * d
            there = self._at(lt.clip(aim, *self.bounds.like(aim)) if self.bounds else aim)
            now = inner(there.gradient, self._blocked(there.x, d, d))
            fall, is_flat = t * slope, now <= -_FLATTENING * slope
            if self.bounds:
                move = there.x - here.x
                fall = inner(here.gradient, move)
                is_bent = lt.any(there.x != aim) & (inner(there.gradient, move) < -fall)
                is_flat = (is_flat | is_bent) & (fall <= 0)
            is_near = (there.value <= ceiling + _DECREASE * fall) & is_flat
            is_short = is_near & (now < _FLATTENING * slope)
            low, high = lt.where(is_short, t, low), lt.where(is_near, high, t)
            following = lt.select([high == lt.inf, low == 0], [4 * t, t / 4], (low + high) / 2)
            return there, is_near & ~is_short, following, low, high, k + 1

        start = here, False, *(real_like(t, d) for t in (1, 0, lt.inf)), 0
        there, found, *_ = lt.while_loop(
            lambda state: ~state[1] & (state[-1] < _MOST_TRIALS), attempt, start, _MOST_TRIALS
        )
        return lt.cond(found, lambda: there, lambda: here), found

    def step(self, old: Iterate) -> Iterate:
        point, found = self._search(Point(*old[:3]), self._direction(old), old.scale)
        s, y = point.x - old.x, point.gradient - old.gradient
        i = old.count % self.memory
        learns = inner(s, y) > lt.finfo(s.dtype).smallest_normal
        # After a failure the memory is cleared, and the gradient itself gets a try.
        rho = lt.where(learns, old.rho.at[i].set(quotient(1, inner(s, y))), 0)
        gamma = _problem.positive_or(quotient(inner(s, y), squared_norm(y)), old.gamma)

        scale = _problem.residual_scale(self.f, old.scale, norm(point.x), gamma)
        residual = ratio(norm(self._blocked(point.x, -point.gradient, point.gradient)), scale)
        is_stuck = ~found & lt.all(old.rho == 0) & (residual > lt.finfo(s.dtype).eps ** 0.5)
        rings = old.s.at[i].set(s), old.y.at[i].set(y), rho
        return Iterate(*point, *rings, old.count + 1, gamma, old.scale, residual, is_stuck)

    def observe(self, old: Iterate, new: Iterate) -> dict[str, Any]:
        return {"residual": new.residual, "cost": new.value}

    def fault(self, new: Iterate) -> Any:
        return new.is_stuck

    def objective(self, carry: Iterate) -> Objective:
        if self.bounds:
            return Objective(self.f, lt.prox.Box(*self.bounds), tau=carry.gamma, real=self.real)
        return Objective(self.f, real=self.real)

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(**self._at(x)._asdict(), is_stuck=lt.zeros((), bool))

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        return carry.value, carry.scale


@public
def lbfgs(
    f: Any,
    x0: Any,
    *,
    bounds: Any = None,
    memory: int = 10,
    real: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Minimises a smooth term or function, by limited-memory BFGS.

    `bounds` is `(lower, upper)`, a list with a `(min, max)` for each unknown, SciPy's `Bounds` or a
    `Box`. It remembers `memory` steps. `real` is as in `fista`, and `options` are those of
    `iterate`.
    """
    check_count("memory", memory, least=1)
    x0 = held(x0, "x0")
    if box := Bounds.of(from_pairs(bounds, tuple(x0.shape)), tuple(x0.shape)):
        if x0.dtype.kind == "c":
            raise TypeError("Bounds need a real x0, not a complex one.")
        box.check(x0, "x0")
    return run(Lbfgs(as_term(f, "f"), real, int(memory), box), x0, options)
