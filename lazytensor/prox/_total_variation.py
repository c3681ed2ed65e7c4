"""Total variation, whose prox is an iteration of its own."""

from dataclasses import field
from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import non_negative, single
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_integers
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import inner, real_like, squared_norm
from lazytensor.prox._penalties import L21
from lazytensor.prox._term import Block, Term

_STEPS_PER_TEST = 10  # the gap costs as much as a step


@nest
class TV(Term):
    """Isotropic total variation: `L21(weight) @ Gradient(x.shape, axes)`.

    Its prox iterates until the duality gap is `tol` times the objective, or for about `max_iter`
    steps. `minimize` and `primal_dual` split the term instead, and need neither.
    """

    _norm: L21
    axes: tuple[int, ...] | None = field(metadata=STATIC)
    tol: Any
    max_iter: Any

    @public
    def __init__(
        self, weight: Any = 1.0, axes: Any = None, *, tol: Any = 1e-7, max_iter: int = 2000
    ) -> None:
        self._define(
            _norm=L21(non_negative(weight, "TV's weight")),
            axes=None if axes is None else as_integers(axes),
            tol=single(tol, "TV's tol"),
            max_iter=single(max_iter, "TV's max_iter", strict=True),
        )

    def _has(self, trait: str) -> bool:
        return trait == "convex"

    def _blocks(self, shape: Shape) -> list[Block]:
        return [(self._norm, lt.linop.Gradient(shape, self.axes))]

    def _value(self, x: Tensor) -> Any:
        return self._norm._value(lt.linop.Gradient(x.shape, self.axes) @ x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        """Fast gradient projection on the dual: Beck and Teboulle (2009), section IV."""
        D, norm = lt.linop.Gradient(v.shape, self.axes), L21(tau * self._norm.weight)
        step = 1 / (4 * D.output_shape[0])

        def ascend(_: Tensor, state: tuple[Any, ...]) -> tuple[Any, ...]:
            p, q, t = state
            new = norm._conjugate_prox(q + step * (D @ (v - D.H @ q)), step)
            t_new = (1 + lt.sqrt(1 + 4 * t * t)) / 2
            return new, new + (t - 1) / t_new * (new - p), t_new

        def several(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            state = lt.fori_loop(0, _STEPS_PER_TEST, ascend, loop[0])
            p = state[0]
            x = v - D.H @ p
            penalty = norm._value(D @ x)
            is_open = penalty - inner(p, D @ x) > self.tol * (penalty + squared_norm(x - v) / 2)
            return state, is_open, loop[2] + 1

        zero = lt.zeros(D.output_shape, v.dtype)
        rounds = lt.ceil(self.max_iter / _STEPS_PER_TEST).astype(int)
        start = (zero, zero, real_like(1, v)), True, 0
        (p, *_), *_ = lt.while_loop(lambda s: s[1] & (s[2] < rounds), several, start, rounds)
        return v - D.H @ p
