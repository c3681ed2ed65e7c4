"""Two linear solvers on tuples of tensors, for the derivatives of solutions.

Each gives a solution and its relative residual, for the caller to judge.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import lazytensor as lt
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, quotient, root, total

Vector = tuple[Tensor, ...]
Linear = Callable[[Vector], Vector]

_MOST_STEPS = 10_000
_MOST_RESTARTS = 5


def mapped(function: Callable[..., Any], *vectors: Vector) -> Vector:
    return tuple(map(function, *vectors))


def _dot(a: Vector, b: Vector) -> Tensor:
    return total(map(inner, a, b))


def _combined(*terms: tuple[Any, Vector]) -> Vector:
    factors, vectors = zip(*terms, strict=True)
    return mapped(lambda *xs: total(c * x for c, x in zip(factors, xs, strict=True)), *vectors)


def series(step: Linear, b: Vector, tol: Any) -> tuple[Vector, Tensor]:
    """v - step(v) = b, as the sum of b, step(b) and so on (Christianson, 1994)."""

    def left(term: Vector) -> Tensor:
        return root(quotient(_dot(term, term), _dot(b, b)))

    def added(state: tuple[Any, ...]) -> tuple[Any, ...]:
        term = step(state[1])
        return mapped(lt.add, state[0], term), term, state[2] + 1

    v, term, _ = lt.while_loop(
        lambda state: (left(state[1]) > tol) & (state[2] < 10 * _MOST_STEPS), added, (b, b, 0)
    )
    return v, left(term)


class Lanczos(NamedTuple):
    """The state of MINRES. Each pair is the last value and the one before it."""

    x: Vector
    r: tuple[Vector, Vector]
    z: Vector
    beta: tuple[Any, Any]
    w: tuple[Vector, Vector]
    cosine: tuple[Any, Any]
    sine: tuple[Any, Any]
    pivot: Any
    left: Any

    @classmethod
    def first(cls, x: Vector, r: Vector, M: Linear) -> Lanczos:
        left, none = root(abs(_dot(r, M(r)))), mapped(lt.zeros_like, r)
        zero, one = lt.zeros_like(left), lt.ones_like(left)
        pairs = (left, zero), (none, none), (one, one), (zero, zero)
        return cls(x, (r, none), M(r), *pairs, zero, left)

    def step(self, A: Linear, M: Linear) -> Lanczos:
        """For a symmetric A and a definite preconditioner M: Paige and Saunders (1975)."""
        (beta, before), (c, c0), (s, s0) = self.beta, self.cosine, self.sine
        v = _combined((quotient(1, beta), self.z))
        q = A(v)
        alpha = _dot(v, q)
        r = _combined(
            (1, q), (-quotient(alpha, beta), self.r[0]), (-quotient(beta, before), self.r[1])
        )
        z = M(r)
        after = root(abs(_dot(r, z)))

        above = lt.where(before == 0, 0, beta)
        diagonal = c * alpha - c0 * s * above
        pivot = lt.hypot(diagonal, after)
        cosine, sine, scale = quotient(diagonal, pivot), quotient(after, pivot), quotient(1, pivot)
        near, far = s * alpha + c0 * c * above, s0 * above
        w = _combined((scale, v), (-scale * near, self.w[0]), (-scale * far, self.w[1]))
        x = _combined((1, self.x), (cosine * self.left, w))
        pairs = (after, beta), (w, self.w[0]), (cosine, c), (sine, s)
        return Lanczos(x, (r, self.r[0]), z, *pairs, pivot, -sine * self.left)


def minres(A: Linear, M: Linear, b: Vector, tol: Any) -> tuple[Vector, Tensor]:
    """Av = b. It restarts from the true residual, which its recurrence leaves behind."""
    size = root(abs(_dot(b, M(b))))

    def restarted(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, r, _, count, restarts = state
        last, count = lt.while_loop(
            lambda pair: (abs(pair[0].left) > tol * size) & (pair[1] < _MOST_STEPS),
            lambda pair: (pair[0].step(A, M), pair[1] + 1),
            (Lanczos.first(x, r, M), count),
        )
        r = mapped(lt.subtract, b, A(last.x))
        return last.x, r, root(abs(_dot(r, M(r)))), count, restarts + 1

    x, _, left, *_ = lt.while_loop(
        lambda state: (state[2] > 10 * tol * size) & (state[-1] < _MOST_RESTARTS),
        restarted,
        (mapped(lt.zeros_like, b), b, size, 0, 0),
    )
    return x, quotient(left, size)
