"""The problem that a method is solving, in the one form that the review and derivatives need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import lazytensor as lt
from codegen.graph.node import nested_nodes
from lazytensor._language import nests, scope
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor._vectors import epsilon, norm, quotient, real_like, total
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.linop._foreign import Wrapped
from lazytensor.linop._functions import Function
from lazytensor.linop._toeplitz import Toeplitz
from lazytensor.loss._regression import Misfit, Profiled
from lazytensor.prox._algebra import Composed, Scaled, Sum, summands
from lazytensor.prox._shifted import Shifted
from lazytensor.prox._term import Term
from lazytensor.solvers import _problem

Map = Callable[[Any], Any]

_LONG = 4000  # operations


class Split(NamedTuple):
    """The term h(Lx), with the multiplier y that the method has for it, and that one's step."""

    h: Term
    L: LinearOperator | None
    y: Tensor
    sigma: Any

    @property
    def term(self) -> Term:
        return self.h if self.L is None else self.h @ self.L


@dataclass(frozen=True)
class Objective:
    """f(x) + g(x) + the splits. f is smooth, and g has a prox, whose step in the method is tau."""

    f: Term
    g: Term | None = None
    splits: tuple[Split, ...] = ()
    tau: Any = None
    real: bool = False
    preconditioner: LinearOperator | None = None
    is_system: bool = False  # f is the energy of a definite system, whose value means nothing
    is_least_norm: bool = False  # of its many minimisers, the shortest is wanted

    @classmethod
    def of(cls, terms: Iterable[Term], splits: Iterable[Split], tau: Any, real: bool) -> Objective:
        """With no more splits than it needs, however the method has divided the terms."""
        splits = list(splits)
        parts = [part for term in terms for part in summands(term) if not _is_zero(part)]
        is_bounded = any(part._has("constraint") for part in parts)

        def is_smooth(split: Split) -> bool:
            """A regression's constraint is what keeps it within a loss's domain, as Poisson's."""
            is_kept_in = is_bounded and isinstance(split.L, lt.linop.Matrix)
            return split.h._has("lipschitz") or (split.h._has("smooth") and is_kept_in)

        parts += [each.term for each in splits if is_smooth(each)]
        splits = [each for each in splits if not is_smooth(each)]
        smooth = [part for part in parts if part._has("smooth")]
        rough = [part for part in parts if not part._has("smooth")]
        joined = [*rough, *(each.term for each in splits)]
        keeps_real = not real or all(each.L is None for each in splits)
        if joined and keeps_real and summed(joined)._has("prox"):
            rough, splits = joined, []
        return cls(summed(smooth), summed(rough) if rough else None, tuple(splits), tau, real)

    def holds(self, *kinds: type) -> bool:
        return holds(self._terms, kinds)

    @property
    def _terms(self) -> list[Term]:
        return [self.f, *([self.g] if self.g else []), *(each.term for each in self.splits)]

    @property
    def is_tabular(self) -> bool:
        return is_tabular(self._terms)

    @property
    def is_linear(self) -> bool:
        return self.f._has("quadratic") and self.g is None and not self.splits

    @property
    def is_imaging(self) -> bool:
        """Whether some operator suggests that it is nearly singular."""
        ops = lt.linop
        imaging = ops.Convolution, ops.FFT, ops.NUFFT, ops.SENSE, ops.Wavelet, ops.Starlet, Wrapped
        return self.holds(*imaging, ops.Radon, Toeplitz)

    @property
    def is_definite(self) -> bool:
        return self.is_system and not self.is_imaging

    @property
    def has_rows(self) -> bool:
        """Whether it is a sum over the rows of operators, some of which may outweigh others."""
        return self.is_tabular and not (self.is_system or self.holds(lt.loss.Smooth))

    @property
    def is_plain(self) -> bool:
        """Whether x alone says where the method stands, and a better x has a lower value."""
        is_known = self.g is None or (self.g._has("convex") and not self.holds(lt.prox.Custom))
        return is_known and not self.splits

    @property
    def is_separable(self) -> bool:
        """Whether all that is not smooth treats each variable by itself."""
        return not self.splits and (self.g is None or self.g._has("elementwise"))

    def is_pinned_by_penalty(self, x: Tensor) -> bool:
        """Whether f has too few rows for x, so that it is flat until a penalty has thinned x."""
        has_penalty = self.g is not None and not self.g._has("constraint")
        return has_penalty and self.has_rows and self._count_rows(x) < x.size

    def is_overdetermined(self, x: Tensor) -> bool:
        return self.has_rows and self._count_rows(x) > x.size

    def _count_rows(self, x: Tensor) -> int:
        return sum(each.size for each in rows(self.f, x))

    def cost(self, x: Tensor) -> Tensor:
        """Without g, which is as often a constraint."""
        return total(term._cost(x) for term in [self.f, *(each.term for each in self.splits)])

    @property
    def has_curvature(self) -> bool:
        return not _is_zero(self.f)

    def pulled(self, split: Split, y: Tensor, x: Tensor) -> Tensor:
        return _problem.as_gradient(applied_back(split.L, y, x.shape), x, self.real)

    def value_and_grad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Of f and the splits. Those are smoothed as in an augmented Lagrangian."""
        value, gradient = _problem.value_and_grad(self.f, x, self.real)
        for each in self.splits:
            image = applied(each.L, x, "L")
            y = each.h._conjugate_prox(each.y + each.sigma * image, each.sigma)
            value, gradient = value + each.h._cost(image), gradient + self.pulled(each, y, x)
        return value, gradient

    def hessian(self, x: Tensor) -> Map:
        if self.f._has("quadratic") and not self.splits:
            return lambda v: _problem.as_gradient(self.f._hessian_product(v), x, self.real)
        return linearised(lambda x: self.value_and_grad(x)[1], x)

    def outlined(self, x: Tensor) -> Objective:
        """With f behind a call if it is long, as a review has a dozen places that evaluate it."""
        if not self.holds(lt.loss.Smooth):
            return self
        program = Closure.of(lambda x: _problem.value_and_grad(self.f, x, self.real), x)
        if sum(1 for _ in nested_nodes(program.graph.outputs)) <= _LONG:
            return self
        return dataclasses.replace(self, f=_Called(self.f, program))

    def without_splits(self) -> Objective:
        return dataclasses.replace(self, splits=())


def holds(nest: Any, kinds: tuple[type, ...]) -> bool:
    return not nests.classes(nests.flatten(nest, [])).isdisjoint(kinds)


def is_tabular(nest: Any) -> bool:
    """Whether any part is the user's own, and so not known to treat all of x alike."""
    return holds(nest, (lt.linop.Matrix, Function, Wrapped, lt.loss.Smooth))


def has_denoiser(nest: Any) -> bool:
    return holds(nest, (lt.prox.Denoiser,))


def rows(term: Term, v: Tensor) -> Iterator[Tensor]:
    """What v does to each of the term's residuals, weighted as in its value."""
    for part in summands(term):
        if isinstance(part, Scaled):
            yield from (real_like(part._factor, v) ** 0.5 * x for x in rows(part._term, v))
        elif isinstance(part, Composed):
            yield from rows(part._term, part._forward(v))
        elif isinstance(part, Shifted):
            yield from rows(part._term, v)
        elif isinstance(part, lt.prox.Ridge):
            yield part._weight(v) ** 0.5 * abs(v)
        elif isinstance(part, Misfit | Profiled):
            yield part._rows(v)
        elif not _is_zero(part):
            yield abs(v)


def _is_zero(term: Term) -> bool:
    return isinstance(term, _problem.Zero)


def summed(terms: list[Term]) -> Term:
    return Sum(*terms) if len(terms) > 1 else next(iter(terms), _problem.Zero())


class _Called(Term):
    """A term that is compiled once, as a program of its own, however often it is evaluated."""

    term: Term
    program: Closure

    def __init__(self, term: Term, program: Closure) -> None:
        self._define(term=term, program=program)

    def _has(self, trait: str) -> bool:
        return self.term._has(trait)

    def _value(self, x: Tensor) -> Any:
        return self._value_and_grad(x)[0]

    def _value_and_grad(self, x: Tensor) -> Any:
        return lt.callback(_call, (real_like(0, x), x), self.program, x, pure=True)


@lt.jit
def _call(program: Closure, x: Tensor) -> Any:
    return program(x)


def linearised(function: Map, x: Tensor) -> Map:
    """Its derivative at x: by a difference if it has no rule, as a callback has none."""
    try:
        with scope.tracing():
            lt.jvp(function, (x,), (x,))
    except NotImplementedError:
        return lambda v: _difference(function, x, v)
    return lambda v: lt.jvp(function, (x,), (v,))[1]


def _difference(function: Map, x: Tensor, v: Tensor) -> Tensor:
    sizes = _problem.positive_or(abs(x), _problem.positive_or(norm(x), 1))
    h = quotient(epsilon(x) ** 0.5, lt.max(abs(v) / sizes))
    return total([function(x + h * v), -function(x)]) * quotient(1, h)
