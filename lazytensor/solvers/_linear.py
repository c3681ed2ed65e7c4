"""Two linear solvers on tuples of tensors, for the derivatives of solutions.

Each gives a solution and its relative residual, for the caller to judge.
"""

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


class _Lanczos(NamedTuple):
    """Each pair is the last value and the one before it."""

    x: Vector
    r: tuple[Vector, Vector]
    z: Vector
    beta: tuple[Any, Any]
    w: tuple[Vector, Vector]
    cosine: tuple[Any, Any]
    sine: tuple[Any, Any]
    left: Any
    count: Any


def minres(A: Linear, M: Linear, b: Vector, tol: Any) -> tuple[Vector, Tensor]:
    """Av = b for a symmetric A and a definite preconditioner M: Paige and Saunders (1975).

    It restarts from the true residual, which its recurrence leaves behind.
    """

    def step(old: _Lanczos) -> _Lanczos:
        (beta, before), (c, c0), (s, s0) = old.beta, old.cosine, old.sine
        v = _combined((quotient(1, beta), old.z))
        q = A(v)
        alpha = _dot(v, q)
        r = _combined(
            (1, q), (-quotient(alpha, beta), old.r[0]), (-quotient(beta, before), old.r[1])
        )
        z = M(r)
        after = root(abs(_dot(r, z)))

        above = lt.where(before == 0, 0, beta)
        diagonal = c * alpha - c0 * s * above
        pivot = lt.hypot(diagonal, after)
        cosine, sine, scale = quotient(diagonal, pivot), quotient(after, pivot), quotient(1, pivot)
        near, far = s * alpha + c0 * c * above, s0 * above
        w = _combined((scale, v), (-scale * near, old.w[0]), (-scale * far, old.w[1]))
        x = _combined((1, old.x), (cosine * old.left, w))
        pairs = (after, beta), (w, old.w[0]), (cosine, c), (sine, s)
        return _Lanczos(x, (r, old.r[0]), z, *pairs, -sine * old.left, old.count + 1)

    size, none = root(abs(_dot(b, M(b)))), mapped(lt.zeros_like, b)
    zero, one = lt.zeros_like(size), lt.ones_like(size)

    def goes_on(state: _Lanczos) -> Any:
        return (abs(state.left) > tol * size) & (state.count < _MOST_STEPS)

    def restarted(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, r, left, count, restarts = state
        pairs = (left, zero), (none, none), (one, one), (zero, zero)
        last = lt.while_loop(goes_on, step, _Lanczos(x, (r, none), M(r), *pairs, left, count))
        r = mapped(lt.subtract, b, A(last.x))
        return last.x, r, root(abs(_dot(r, M(r)))), last.count, restarts + 1

    x, _, left, *_ = lt.while_loop(
        lambda state: (state[2] > 10 * tol * size) & (state[-1] < _MOST_RESTARTS),
        restarted,
        (none, b, size, 0, 0),
    )
    return x, quotient(left, size)
