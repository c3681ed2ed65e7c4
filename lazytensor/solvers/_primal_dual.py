"""The primal-dual method of Condat and Vũ, which without a smooth term is Chambolle and Pock's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, quotient, ratio, real_like, root, squared_norm, total
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.prox._term import Block, Term, as_term
from lazytensor.solvers import _problem
from lazytensor.solvers._balance import Balance
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective, Split
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Scales(NamedTuple):
    """Each block's operator is divided by its norm, so that one dual step suits them all."""

    norms: tuple[Any, ...]
    smoothness: Any  # of f
    curvature: Any  # of all the terms that have one
    force: Any  # a typical gradient
    is_too_long: Any


class Iterate(NamedTuple):
    x: Tensor
    x_bar: Tensor
    y: tuple[Tensor, ...]
    balance: Balance
    scales: Scales
    residual: Any
    cost: Any


@dataclass(frozen=True)
class PrimalDual(Minimiser):
    name: ClassVar[str] = "primal_dual"
    fault_text: ClassVar[str] = (
        "the steps are too long.\nLeave them out, or keep tau * (sigma |L|^2 + Lf / 2) below 1, "
        "where Lf is the Lipschitz constant of f's gradient."
    )

    f: Term
    g: Term
    blocks: tuple[Block, ...]
    tau: Any
    sigma: Any
    real: bool

    def start(self, x0: Any) -> Iterate:
        x = inexact(x0)
        y = tuple(
            lt.zeros_like(h._prox(applied(L, x, "L"), real_like(1, x))) for h, L in self.blocks
        )
        unknown = real_like(lt.inf, x)
        return Iterate(x, x, y, Balance.first(x), self._scales(x), unknown, unknown)

    def _scales(self, x: Tensor) -> Scales:
        # A bound would do for choosing steps, but not for refusing the user's.
        measure = LinearOperator.norm_bound if self.sigma is None else LinearOperator.norm
        norms = tuple(
            _problem.positive_or(real_like(1 if L is None else measure(L), x), 1)
            for _, L in self.blocks
        )
        terms = [self.f, self.g, *(h if L is None else h @ L for h, L in self.blocks)]
        smoothness = _problem.lipschitz(self.f, x)
        curvature = smoothness + _problem.lipschitz(self.g, x)
        for (h, _), size in zip(self.blocks, norms, strict=True):
            curvature += _problem.lipschitz(h, x) * size**2
        force = total(_problem.gradient_scale(term, x) for term in terms)
        scales = Scales(norms, smoothness, curvature, force, None)
        tau, sigmas = self._steps(scales, Balance.first(x))
        coupling = tau * total(sigma * size**2 for sigma, size in zip(sigmas, norms, strict=True))
        # Beyond 4/3, some problem diverges (Banert, Upadhyaya and Giselsson, 2023).
        is_too_long = (coupling > 4 / 3) | (coupling <= 0)
        if self.tau is not None and self.f._has("quadratic"):
            is_too_long |= tau * self._least_smoothness(x) > 2
        fixed: Scales = lt.stop_gradient(scales._replace(is_too_long=is_too_long))
        return fixed

    def _least_smoothness(self, x: Tensor) -> Tensor:
        """A lower bound on the Lipschitz constant of a quadratic f, by power iteration."""

        def power(_: Tensor, v: Tensor) -> Tensor:
            product = self.f._hessian_product(v * quotient(1, norm(v)))
            return _problem.as_gradient(product, x, self.real)

        noise = lt.random.uniform(lt.random.key(0), x.shape, x.real.dtype, -1, 1)
        return norm(lt.fori_loop(0, 20, power, noise.astype(x.dtype)))

    def _steps(self, scales: Scales, balance: Balance) -> tuple[Any, list[Any]]:
        """1 / tau exceeds Lf / 2 by the sum of sigma |L|^2, and a margin."""
        norms, model = scales.norms, scales.force
        if self.sigma is not None:
            sigmas = [real_like(self.sigma, model)] * len(norms)
            stiffness = sigmas[0] * total(size**2 for size in norms)
        else:
            if self.tau is None:
                stiffness = balance.factor * _problem.positive_or(scales.curvature, 1)
            else:
                stiffness = 0.99 * (1 / real_like(self.tau, model) - scales.smoothness / 2)
            sigmas = [stiffness / (len(norms) * size**2) for size in norms]
        tau = 1 / (0.6 * scales.smoothness + 1.01 * stiffness) if self.tau is None else self.tau
        return real_like(tau, model), sigmas

    def step(self, old: Iterate) -> Iterate:
        """Condat (2013), algorithm 3.2."""
        tau, sigmas = self._steps(old.scales, old.balance)
        cost, gradient = _problem.value_and_grad(self.f, old.x, self.real)
        ys = []
        for (h, L), y, sigma in zip(self.blocks, old.y, sigmas, strict=True):
            image = applied(L, old.x_bar, "L")
            ys.append(h._conjugate_prox(y + sigma * image, sigma))
            gradient += _problem.as_gradient(applied_back(L, ys[-1], old.x.shape), old.x, self.real)
            cost += h._cost(image)
        x, penalty = _problem.prox_and_cost(self.g, old.x - tau * gradient, tau)

        new = old._replace(x=x, x_bar=x + (x - old.x), y=tuple(ys), cost=cost + penalty)
        primal, dual = lt.stop_gradient(self._residuals(old, new, tau, sigmas))
        # Once f limits tau, a shorter dual step gains nothing.
        least = 0.1 * quotient(old.scales.smoothness, old.scales.curvature)
        balance = old.balance.updated(
            dual, lt.where(old.balance.factor > least, primal, lt.minimum(primal, dual))
        )
        return new._replace(balance=balance, residual=lt.maximum(primal, dual))

    def _residuals(self, old: Iterate, new: Iterate, tau: Any, sigmas: list[Any]) -> Any:
        """How far the forces are from cancelling, and each Lx from the point that y belongs to."""
        scales = old.scales
        duals = list(zip(old.y, new.y, sigmas, scales.norms, strict=True))
        force = scales.force + root(total(squared_norm(y) * size**2 for _, y, _, size in duals))
        extent = norm(new.x) + quotient(scales.force, scales.curvature)
        gap = root(
            total(squared_norm(y - y0) / (sigma * size) ** 2 for y0, y, sigma, size in duals)
        )
        return ratio(norm(new.x - old.x) / tau, force), ratio(gap, extent)

    def fault(self, new: Iterate) -> Any:
        return new.scales.is_too_long

    def objective(self, carry: Iterate) -> Objective:
        tau, sigmas = self._steps(carry.scales, carry.balance)
        splits = (Split(*b, y, s) for b, y, s in zip(self.blocks, carry.y, sigmas, strict=True))
        return Objective.of([self.f, self.g], splits, tau, self.real)

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(x=x, x_bar=x, cost=cost)

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        return *carry.scales.norms, carry.scales.curvature, carry.scales.force


@public
def primal_dual(
    f: Any,
    g: Any,
    h: Any,
    L: Any,
    x0: Any,
    *,
    tau: Any = None,
    sigma: Any = None,
    real: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Minimises f(x) + g(x) + h(Lx), for a smooth f and for g and h that have proxes.

    `f`, `g` or `L` may be None. `h` may be a sum, and hold operators of its own, as TV does.
    `tol` is 1e-5 by default, and the other `options` are those of `iterate`.

    Args:
        tau, sigma: The primal and dual steps. By default they adapt, and one sets the other.
        real: Keeps a real x0 real where the gradient or L is complex.
    """
    f, g = _problem.term_or_zero(f, "f"), _problem.term_or_zero(g, "g")
    h, x0 = as_term(h, "h"), held(x0, "x0")
    if f._has("smooth") and not f._has("lipschitz") and tau is None:
        raise ValueError(
            f"The gradient of {f!r} has no known Lipschitz constant.\n"
            "Give it as lt.loss.Smooth(function, lipschitz=...), or give `tau`."
        )
    blocks = (h if L is None else h @ L)._blocks(tuple(x0.shape))
    steps = _problem.optional_step(tau, "tau"), _problem.optional_step(sigma, "sigma")
    return run(PrimalDual(f, g, tuple(blocks), *steps, real), x0, options, tol=1e-5)
