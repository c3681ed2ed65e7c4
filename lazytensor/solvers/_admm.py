"""The alternating direction method of multipliers, and its accelerated form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, norm, quotient, ratio, real_like, root, squared_norm
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.linop._norms import with_norms
from lazytensor.linop._power import ROUGH
from lazytensor.prox._term import Term, as_term
from lazytensor.solvers import _implicit, _problem
from lazytensor.solvers._balance import Balance
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import reciprocal
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective, Split, has_denoiser
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._stiffness import first_unit, is_flat

_INNER_STEPS = 50
_INNER_REDUCTION = 0.1  # the start is warm, so the error falls with the outer iteration's


class Scales(NamedTuple):
    norm: Any  # of L
    rho: Any  # before balancing
    force: Any  # a typical gradient
    extent: Any  # a typical Lx


class Iterate(NamedTuple):
    x: Tensor
    z: Tensor
    y: Tensor  # the multiplier
    memory: Any  # whatever a variant of the method keeps
    balance: Balance
    scales: Scales
    residual: Any
    cost: Any


@dataclass(frozen=True)
class Admm(Minimiser):
    name: ClassVar[str] = "admm"

    f: Term
    h: Term
    L: LinearOperator | None
    rho: Any
    real: bool

    def measured(self, backend: str | None) -> Admm:
        f, h = (_problem.measured(term, backend) for term in (self.f, self.h))
        return replace(self, f=f, h=h, L=with_norms(self.L, ROUGH, True, backend))

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0)
        z = applied(self.L, x, "L")
        size = _problem.positive_or(real_like(1 if self.L is None else self.L.norm_bound(), x), 1)
        curvature = _problem.lipschitz(self.f, x) + _problem.lipschitz(self.h, x) * size**2
        force = _problem.gradient_scale(self.f, x) + size * _problem.gradient_scale(self.h, z)
        if self._is_probed():
            curvature = first_unit([self.f, self.h if self.L is None else self.h @ self.L], x)
        rho = _problem.positive_or(curvature, 1) / size**2 if self.rho is None else self.rho
        scales = Scales(size, real_like(rho, x), force, size * quotient(force, curvature))
        unknown, y = real_like(lt.inf, x), lt.zeros_like(z)
        return Iterate(x, z, y, None, Balance.first(x), lt.stop_gradient(scales), unknown, unknown)

    def _is_probed(self) -> bool:
        """Whether the first rho comes from x0, as no term has a curvature to give it."""
        return self.rho is None and is_flat([self.f, self.h]) and not has_denoiser(self)

    def step(self, old: Iterate) -> Iterate:
        """Boyd and others (2011), equations 3.2 to 3.4, and the residuals of section 3.3."""
        scales, rho = old.scales, old.scales.rho * old.balance.factor
        x, cost, error = self._nearest(old, old.z - old.y / rho, rho)
        image = applied(self.L, x, "L")
        z, penalty = _problem.prox_and_cost(self.h, image + old.y / rho, 1 / rho)
        y = old.y + rho * (image - z)

        force = scales.force + scales.norm * norm(y)
        primal = ratio(norm(image - z), self._extent(scales, image, z))
        dual = ratio(rho * scales.norm * norm(z - old.z), force)
        primal, dual, error = lt.stop_gradient((primal, dual, ratio(error, force)))
        adapts = self.rho is None and not has_denoiser(self)
        balance = old.balance.updated(primal, dual) if adapts else old.balance
        residual = lt.maximum(primal, dual + error)
        return Iterate(x, z, y, old.memory, balance, scales, residual, cost + penalty)

    def objective(self, carry: Iterate) -> Objective:
        rho = carry.scales.rho * carry.balance.factor
        rho = rho if self.rho is None else real_like(self.rho, rho)  # with its derivative
        split, tau = Split(self.h, self.L, carry.y, rho), 1 / (rho * carry.scales.norm**2)
        return Objective.of([self.f], [split], tau, self.real)

    def suits_denoiser(self) -> bool:
        return True

    def differentiable(self, carry: Iterate, outcome: _implicit.Outcome) -> Any:
        """A denoiser's fixed point minimises nothing, so it has the iteration's derivatives."""
        if not has_denoiser(self):
            return super().differentiable(carry, outcome)
        scales = carry.scales
        if self.rho is not None:
            scales = scales._replace(rho=real_like(self.rho, carry.x))

        def step(point: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
            new = Admm.step(self, carry._replace(x=point[0], z=point[1], y=point[2], scales=scales))
            return new.x, new.z, new.y

        return _implicit.of_iteration(step, carry[:3], carry[:3], outcome)[0]

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(x=x, z=applied(self.L, x, "L"), cost=cost)

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        size, _, force, extent = carry.scales
        return (size, force, extent) if self._is_probed() else tuple(carry.scales)

    def _extent(self, scales: Scales, image: Tensor, z: Tensor) -> Any:
        """What a small Lx - z is small beside."""
        return scales.extent + lt.maximum(norm(image), norm(z))

    def _nearest(self, old: Iterate, target: Tensor, rho: Any) -> tuple[Any, Any, Any]:
        """The x that minimises f(x) + rho |Lx - target|^2 / 2, f there, and the gradient left."""
        x = old.x

        def back(z: Tensor) -> Tensor:
            return _problem.as_gradient(applied_back(self.L, z, x.shape), x, self.real)

        is_orthogonal = self.L is None or self.L.is_orthogonal
        if not self.f._has("quadratic") or (
            is_orthogonal and self.f._has("prox") and not self.real
        ):
            if not is_orthogonal:
                raise TypeError(
                    f"admm needs a quadratic f or an orthogonal L, and {self.f!r} with {self.L!r} "
                    "is neither.\nUse lt.solvers.primal_dual or minimize."
                )
            return *_problem.prox_and_cost(self.f, back(target), 1 / rho), real_like(0, x)

        def hessian(p: Tensor) -> Any:
            own = _problem.as_gradient(self.f._hessian_product(p), x, self.real)
            return own + rho * back(applied(self.L, p, "L"))

        def conjugate_gradient(state: tuple[Any, ...]) -> tuple[Any, ...]:
            x, r, p, rr, k = state
            q = hessian(p)
            unit = reciprocal(rr)
            alpha = quotient(unit * rr, inner(times(unit, p), q))
            r = r - alpha * q
            return x + alpha * p, r, r + quotient(squared_norm(r), rr) * p, squared_norm(r), k + 1

        r = (
            rho * back(target - applied(self.L, x, "L"))
            - _problem.value_and_grad(self.f, x, self.real)[1]
        )
        goal = _INNER_REDUCTION**2 * squared_norm(r)
        x, _, _, rr, _ = lt.while_loop(
            lambda state: (state[3] > goal) & (state[4] < _INNER_STEPS),
            conjugate_gradient,
            (x, r, r, squared_norm(r), 0),
            _INNER_STEPS,
        )
        return x, self.f._value(x), root(rr)


class Momentum(NamedTuple):
    """The last iterate itself, as the carry's z and y are extrapolated."""

    z: Tensor
    y: Tensor
    t: Any
    change: Any


@dataclass(frozen=True)
class FastAdmm(Admm):
    def start(self, x0: Any) -> Iterate:
        first = super().start(x0)
        return first._replace(memory=Momentum(first.z, first.y, real_like(1, first.x), first.cost))

    def step(self, old: Iterate) -> Iterate:
        """Goldstein, O'Donoghue, Setzer and Baraniuk (2014), algorithm 8.

        A restart keeps the step that caused it, where theirs repeats that step without momentum.
        """
        new, last, rho = super().step(old), old.memory, old.scales.rho * old.balance.factor
        change = squared_norm(new.y - old.y) / rho + rho * squared_norm(new.z - old.z)
        gains = (change < 0.999 * last.change) & (new.balance.factor == old.balance.factor)
        t = lt.where(gains, (1 + lt.sqrt(1 + 4 * last.t**2)) / 2, 1)
        beta = lt.where(gains, (last.t - 1) / t, 0)
        z, y = new.z + beta * (new.z - last.z), new.y + beta * (new.y - last.y)
        return new._replace(z=z, y=y, memory=Momentum(new.z, new.y, t, change))


@public
def admm(
    f: Any,
    h: Any,
    L: Any,
    x0: Any,
    *,
    rho: Any = None,
    fast: bool = False,
    real: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Minimises f(x) + h(Lx), where h has a prox and `L` may be None.

    Either f is quadratic, and each x comes from a few conjugate gradients, or f has a prox and L is
    orthogonal. `tol` is 1e-5 by default, and the other `options` are those of `iterate`.

    Args:
        rho: The penalty on Lx - z. By default it adapts.
        fast: Adds momentum, which restarts when it stops helping.
        real: Keeps a real x0 real where the gradient or L is complex.
    """
    f, h, x0 = _problem.term_or_zero(f, "f"), as_term(h, "h"), held(x0, "x0")
    (h, L), *others = (h if L is None else h @ L)._blocks(tuple(x0.shape))
    if others:
        raise TypeError("admm takes one term as h, not a sum.\nUse lt.solvers.minimize.")
    method = (FastAdmm if fast else Admm)(f, h, L, _problem.optional_step(rho, "rho"), real)
    return run(method, x0, options, tol=1e-5)
