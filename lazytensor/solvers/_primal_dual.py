"""The primal-dual method of Condat and Vũ, which without a smooth term is Chambolle and Pock's."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import (
    epsilon,
    norm,
    products,
    quotient,
    ratio,
    real_like,
    root,
    squared_norm,
    total,
)
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.linop._norms import with_norms
from lazytensor.linop._power import FINE, ROUGH
from lazytensor.prox._term import Block, Term, as_term
from lazytensor.solvers import _problem
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective, Split, holds
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._stiffness import Stiffness, first_unit, is_flat

_RELAXATION = 1.8  # nearer to 2, the oscillations that it leaves outlast what it gains
_SWEEPS = 16  # of the cheap blocks, for each product with a costly operator
_INNER_STEP = 1.7  # over the Lipschitz constant of their dual problem


class Scales(NamedTuple):
    norms: tuple[Any, ...]  # of the blocks' operators
    smoothness: Any  # of f
    curvature: Any  # of all the terms that have one
    force: Any  # a typical gradient
    unit: Any  # of the stiffness
    is_too_long: Any


class Iterate(NamedTuple):
    x: Tensor
    x_bar: Tensor
    base: Tensor | None  # from which the next step is taken, if that is not x
    y: tuple[Tensor, ...]
    stiffness: Stiffness | None  # unless a step was given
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
        stiffness = Stiffness.first(lt.stop_gradient(x), y) if self.revises() else None
        base = x if self._relaxes() and not self.g._has("lipschitz") else None
        return Iterate(x, x, base, y, stiffness, self._scales(x, stiffness), unknown, unknown)

    def measured(self, backend: str | None) -> PrimalDual:
        is_bound = self.sigma is None
        blocks = with_norms(self.blocks, ROUGH if is_bound else FINE, is_bound, backend)
        f, g = (_problem.measured(term, backend) for term in (self.f, self.g))
        return replace(self, f=f, g=g, blocks=blocks)

    def _scales(self, x: Tensor, stiffness: Stiffness | None) -> Scales:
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
        unit = first_unit(terms, x) if self.revises() and self._is_flat() else curvature
        scales = Scales(norms, smoothness, curvature, force, _problem.positive_or(unit, 1), None)
        tau, sigmas, _ = self._steps(scales, stiffness)
        coupling = tau * total(sigma * size**2 for sigma, size in zip(sigmas, norms, strict=True))
        # Beyond 4/3, some problem diverges (Banert, Upadhyaya and Giselsson, 2023).
        is_too_long = ((coupling > 4 / 3) | (coupling <= 0)) & (stiffness is None)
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

    def _steps(self, scales: Scales, stiffness: Stiffness | None) -> tuple[Any, list[Any], Any]:
        """tau, each block's sigma, and the relaxation if there is any.

        1 / tau exceeds the sum of sigma |L|^2 by a margin, and the relaxation must stay below
        2 - Lf / (2 margin): Condat (2013), theorem 3.1.
        """
        norms, smoothness, model = scales.norms, scales.smoothness, scales.force
        if stiffness is not None:
            shares = [factor * scales.unit for factor in stiffness.factors]
            is_inner = self._inner_blocks()
            inner = sum(itertools.compress(shares, is_inner))
            whole = total(x / _SWEEPS if i else x for x, i in zip(shares, is_inner, strict=True))
            margin = 0.6 * smoothness + lt.minimum(0.1 * whole, 3 * smoothness) + 0.01 * whole
            relaxation = lt.minimum(1.95 - smoothness / (2 * margin), _RELAXATION)
            sigmas = [
                (share / inner * _INNER_STEP * (whole + margin) if i else share) / size**2
                for share, size, i in zip(shares, norms, is_inner, strict=True)
            ]
            return 1 / (whole + margin), sigmas, relaxation if self._relaxes() else None
        if self.sigma is None:
            whole = 0.99 * (1 / real_like(self.tau, model) - smoothness / 2)
            sigmas = [whole / (len(norms) * size**2) for size in norms]
        else:
            sigmas = [real_like(self.sigma, model)] * len(norms)
            whole = sigmas[0] * total(size**2 for size in norms)
        tau = 1 / (0.6 * smoothness + 1.01 * whole) if self.tau is None else self.tau
        return real_like(tau, model), sigmas, None

    def _is_flat(self) -> bool:
        return is_flat([self.f, self.g, *(h for h, _ in self.blocks)])

    def _relaxes(self) -> bool:
        """Not if it would overstep g's bounds, beyond which a user's function may have no value."""
        is_confined = holds(self.f, (lt.loss.Smooth,)) and not isinstance(self.g, _problem.Zero)
        return self.revises() and not is_confined

    def step(self, old: Iterate) -> Iterate:
        """Condat (2013), algorithm 3.1, begun at its dual step. Unless g is smooth, x is its prox's
        value and not the relaxed point, so that it has g's zeros and keeps its bounds.
        """
        scales = old.scales
        tau, sigmas, relaxation = self._steps(scales, old.stiffness)
        base = old.x if old.base is None else old.base
        cost, gradient = _problem.value_and_grad(self.f, base, self.real)
        ys = dict(enumerate(old.y))
        gaps: list[Tensor] = []

        def ascended(k: int, y: Tensor, x: Tensor) -> tuple[Tensor, Any, Any]:
            """Block k's next multiplier, the square of its gap, and its cost at x."""
            (h, L), sigma = self.blocks[k], sigmas[k]
            reached = h._conjugate_prox(y + sigma * (image := applied(L, x, "L")), sigma)
            return (
                reached,
                squared_norm(reached - y) / (sigma * scales.norms[k]) ** 2,
                h._cost(image),
            )

        def descended(force: Tensor, ys: dict[int, Tensor]) -> tuple[Tensor, Tensor]:
            force = total([force, *(self._pull(k, y, base) for k, y in ys.items())])
            return _problem.prox_and_cost(self.g, base - tau * force, tau)

        inner = {k: ys[k] for k, is_inner in enumerate(self._inner_blocks()) if is_inner}
        for k in sorted(ys.keys() - inner.keys()):
            reached, gap, value = ascended(k, ys[k], old.x_bar)
            ys[k] = _relaxed(reached, reached - ys[k], relaxation)
            gradient, gaps, cost = gradient + self._pull(k, ys[k], base), [*gaps, gap], cost + value
        if inner:  # gradient ascent on the dual of their prox with g's, from where it last stood

            def sweep(_: Tensor, ys: dict[int, Tensor]) -> dict[int, Tensor]:
                x, _ = descended(gradient, ys)
                return {k: ascended(k, y, x)[0] for k, y in ys.items()}

            inner = lt.fori_loop(1, _SWEEPS, sweep, inner)
            x, _ = descended(gradient, inner)
            for k, y in inner.items():
                ys[k], gap, value = ascended(k, y, x)
                gaps, cost = [*gaps, gap], cost + value
        x, penalty = descended(gradient, {k: ys[k] for k in inner})

        # Beside a smooth term's gradient, jitter passes for small.
        move = _without_jitter(x - base, x) if self._is_flat() else x - base
        ahead = _relaxed(x, move, relaxation)
        new = old._replace(x_bar=x + (x - base), y=tuple(ys.values()), cost=cost + penalty)
        new = new._replace(x=ahead) if old.base is None else new._replace(x=x, base=ahead)
        residual = lt.stop_gradient(_residual(new, tau, norm(x - base), root(total(gaps))))
        counted = old.stiffness and old.stiffness._replace(count=old.stiffness.count + 1)
        return new._replace(stiffness=counted, residual=residual)

    def _pull(self, k: int, y: Tensor, x: Tensor) -> Tensor:
        return _problem.as_gradient(applied_back(self.blocks[k][1], y, x.shape), x, self.real)

    def _inner_blocks(self) -> list[bool]:
        """Which blocks cost so little beside another that each step takes many of theirs. They then
        hardly shorten tau: Liu, Xu and Yin (2021).
        """
        ops = lt.linop
        pays = self.revises() and self.g._has("elementwise")
        pays = pays and holds([L for _, L in self.blocks], (ops.Radon, ops.NUFFT))
        return [
            pays
            and isinstance(L, ops.Gradient | ops.Derivative)
            and (h._has("elementwise") or holds(h, (lt.prox.L21,)))
            for h, L in self.blocks
        ]

    def revises(self) -> bool:
        return self.tau is None and self.sigma is None

    def is_due(self, carry: Any) -> Any:
        return carry.stiffness.count >= carry.stiffness.end

    def revised(self, carry: Any) -> Any:
        scales, unit = carry.scales, carry.scales.unit
        # Once f limits tau, a shorter dual step gains nothing.
        least = 0.1 * scales.smoothness / (len(carry.y) * unit)
        sizes = [size / unit for size in scales.norms]
        # If the residual is only x's rounding over tau, its moves say nothing, and tau must grow.
        tau, force = self._steps(scales, carry.stiffness)[0], _force(carry)
        is_noise = (force > 0) & (_rounding(carry.x) > carry.residual * tau * force)
        stiffness = carry.stiffness.revised(carry.x, carry.y, sizes, least, is_noise)
        return carry._replace(stiffness=lt.stop_gradient(stiffness))

    def fault(self, new: Iterate) -> Any:
        return new.scales.is_too_long

    def objective(self, carry: Iterate) -> Objective:
        tau, sigmas, _ = self._steps(carry.scales, carry.stiffness)
        splits = (Split(*b, y, s) for b, y, s in zip(self.blocks, carry.y, sigmas, strict=True))
        return Objective.of([self.f, self.g], splits, tau, self.real)

    def moved(self, carry: Iterate, x: Tensor, cost: Tensor) -> Iterate:
        return carry._replace(x=x, x_bar=x, base=None if carry.base is None else x, cost=cost)

    def invariants(self, carry: Iterate) -> tuple[Any, ...]:
        return *carry.scales.norms, carry.scales.curvature, carry.scales.force


def _relaxed(point: Tensor, move: Tensor, relaxation: Any) -> Any:
    """Goes on beyond `point`, where `move` has led."""
    if relaxation is None:
        return point
    # Rounds away an overshoot of zero, which would shrink to a subnormal number and stay there.
    dust = float(lt.finfo(point.dtype).tiny) / epsilon(point) ** 2
    flush = complex(dust, dust) if point.dtype.kind == "c" else dust
    return point + ((relaxation - 1) * move + flush - flush)


def _without_jitter(move: Tensor, x: Tensor) -> Any:
    """An overshoot of x's last two bits rounds to itself, and so would never die out."""
    is_jitter = products(move, move) <= (2 * epsilon(x)) ** 2 * products(x, x)
    return move - lt.stop_gradient(lt.where(is_jitter, move, 0))


def _rounding(x: Tensor) -> Any:
    return epsilon(x) * norm(x)


def _force(new: Iterate) -> Any:
    pulls = (squared_norm(y) * size**2 for y, size in zip(new.y, new.scales.norms, strict=True))
    return new.scales.force + root(total(pulls))


def _residual(new: Iterate, tau: Any, move: Any, gap: Any) -> Any:
    """How far the forces are from cancelling, or each Lx from the point that y belongs to."""
    scales, imbalance = new.scales, move / tau
    extent = norm(new.x) + quotient(scales.force, scales.curvature)
    force = _force(new)
    # With no smooth term, the multipliers may be mere rounding while g alone moves x.
    force = lt.where(scales.force > 0, force, lt.maximum(force, imbalance))
    # A step that is lost in the rounding of x says nothing.
    is_blind = (scales.force > 0) & (tau * force < _rounding(new.x))
    return lt.maximum(lt.maximum(ratio(imbalance, force), ratio(gap, extent)), is_blind)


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
        tau, sigma: The primal and dual steps. By default they adapt, with a dual step for each
            term of `h`, and are over-relaxed. Given one, the other follows and both stay fixed.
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
