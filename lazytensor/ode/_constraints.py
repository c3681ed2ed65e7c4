"""Puts a state onto the constraints of M y' = f, without changing M y."""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._linear import Linearised, System
from lazytensor.ode._solution import HIGH_INDEX, INCONSISTENT, RUNNING
from lazytensor.ode._trials import Field, generic, like_state

MOST_ITERATIONS = 100
LEAST_DAMPING = 1e-6
SLACK = 1e-3  # by which a start may be off, as when it is given to four digits
LEAST_SIZE = 1e-9  # of a state that is all zeros


class _Newton(NamedTuple):
    y: Tensor
    turns: Tensor
    is_regular: Tensor  # at the start
    is_done: Tensor


def _sizes(y: Tensor) -> Tensor:
    largest = lt.max(abs(y))
    return abs(y) + lt.where(largest > 0, SLACK * largest, LEAST_SIZE)


class Constraints:
    def __init__(self, system: System, f: Field, t: Tensor) -> None:
        assert system.constraints
        self._system, self._part, self._f, self._t = system, system.constraints.times, f, t

    def _residual(self, t: Tensor, y: Tensor) -> Tensor:
        return self._part(self._f(t, y))

    def _linearised(self, y: Tensor) -> Linearised:
        """The residual is orthogonal to all that M gives, so one system holds both demands."""
        return Linearised(self._system, self._residual, self._t, y, like_state(lt.ones(()), y))

    def _iterated(self, first: Tensor) -> _Newton:
        def improved(last: _Newton) -> _Newton:
            y, residual = last.y, self._residual(self._t, last.y)
            linear = self._linearised(y)
            step = linear.solve(residual)
            is_done = lt.all(abs(step) <= float(lt.finfo(y.dtype).eps) ** 0.5 * _sizes(y))

            def overshoots(damping: Tensor) -> Tensor:
                left = lt.max(abs(self._residual(self._t, y + damping * step)))
                return ~(left < lt.max(abs(residual))) & (damping > LEAST_DAMPING) & ~is_done

            damping = lt.while_loop(overshoots, lambda x: x / 2, like_state(lt.ones(()), y))
            is_regular = linear.can_solve(self._part(generic(y)))
            is_regular = lt.where(last.turns == 0, is_regular, last.is_regular)
            return _Newton(y + damping * step, last.turns + 1, is_regular, is_done)

        def goes_on(last: _Newton) -> Tensor:
            return ~last.is_done & lt.all(lt.isfinite(last.y)) & (last.turns < MOST_ITERATIONS)

        no = lt.zeros((), bool)
        last: _Newton = lt.while_loop(goes_on, improved, _Newton(first, lt.zeros((), int), no, no))
        return last

    def met(self, y: Tensor, held: "Constraints | None") -> tuple[Tensor, Tensor]:
        """The state, which is NaN if there is none, and a status for starting at `y`.

        `held` is the same without derivatives, if any are wanted.
        """
        given = lt.stop_gradient(y)
        last = (held or self)._iterated(given)
        is_near = last.is_done & lt.all(abs(last.y - given) <= SLACK * _sizes(given))
        status = lt.where(last.is_regular, lt.where(is_near, RUNNING, INCONSISTENT), HIGH_INDEX)
        found = last.y
        if held:  # each further step makes more orders of derivative exact
            found = lt.fori_loop(0, 2, lambda _, x: x + self._step(x), found + (y - given))
        return lt.where(last.is_done & last.is_regular, found, lt.nan), status.astype("int32")

    def _step(self, y: Tensor) -> Tensor:
        return self._linearised(y).solve(self._residual(self._t, y))
