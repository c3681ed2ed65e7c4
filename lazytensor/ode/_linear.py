"""The derivatives of a right-hand side at a point, and the linear systems that they make.

A complex state counts as twice as many reals, as `f` need not be holomorphic. A derivative that
does not exist, as of a root or a norm at zero, is left out: an infinite one would make every
solution zero, the error estimate included.
"""

from typing import NamedTuple

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.linalg._banded import Banded
from lazytensor.ode import _krylov
from lazytensor.ode._krylov import Operator
from lazytensor.ode._mass import Matrix
from lazytensor.ode._sparse_lu import SparseSolve
from lazytensor.ode._structure import Layout, Structure
from lazytensor.ode._trials import Field, generic, least_scale


class System(NamedTuple):
    """M y' = f, apart from f."""

    structure: Structure
    layout: Layout | None
    mass: Matrix | None
    constraints: Matrix | None

    def weighed(self, y: Tensor) -> Tensor:
        return self.mass.times(y) if self.mass else y


def _packed(y: Tensor) -> Tensor:
    flat = y.ravel()
    return lt.concat([flat.real, flat.imag]) if y.dtype.kind == "c" else flat


def where_finite(x: Tensor) -> Tensor:
    """A derivative that does not exist, as of a root at zero, must not stop the solve."""
    return lt.where(lt.isfinite(x), x, 0)


class Jacobian:
    """As its products with real vectors."""

    def __init__(self, f: Field, t: Tensor, y: Tensor) -> None:
        self._f, self._t, self._y, self._x = f, t, y, _packed(y)

    def _unpacked(self, x: Tensor) -> Tensor:
        if self._y.dtype.kind == "c":
            x = x[: self._y.size] + 1j * x[self._y.size :]
        return x.reshape(self._y.shape)

    def _slope(self, x: Tensor) -> Tensor:
        return _packed(self._f(self._t, self._unpacked(x)))

    def _along(self, v: Tensor) -> Tensor:
        image: Tensor = lt.jvp(self._slope, (self._x,), (v,))[1]
        return image

    def _times(self, v: Tensor) -> Tensor:
        return where_finite(self._along(v))

    def radius(self, products: int) -> Tensor:
        """The spectral one, by the power method, which comes from below.

        It takes the mean gain of the last two products, since J alone only turns an oscillator's
        position into its velocity.
        """
        tiny = lt.finfo(self._x.dtype).tiny

        def multiplied(_: Tensor, last: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            v = self._times(last[0])
            gain = lt.sqrt(lt.sum(v.astype("float64") ** 2)).astype(v.dtype)
            return v * (1 / (gain + tiny)), gain, last[1]

        zero = lt.zeros((), self._x.dtype)
        _, *gains = lt.fori_loop(0, products, multiplied, (generic(self._x), zero, zero))
        return lt.sqrt(gains[0]) * lt.sqrt(gains[1])

    def as_mode(self, rate: Tensor) -> tuple[Tensor, Tensor]:
        """A `Trial`'s image and probe."""
        probe = lt.where(self._y == 0, least_scale(self._y), self._y)
        return rate * probe, probe


class Linearised(Jacobian):
    """For solving (shift M - J) x = b."""

    def __init__(self, system: System, f: Field, t: Tensor, y: Tensor, shift: Tensor) -> None:
        super().__init__(f, t, y)
        self._system, self._shift, self._matrix = system, shift, None
        by_time = lt.jvp(lambda t: f(t, y), (t,), (lt.ones_like(t),))[1]
        self.by_time = where_finite(by_time)
        if system.structure.kind == "dense":
            by_state = lt.jacobian(self._slope)(self._x)
            self._matrix, sums = where_finite(by_state), lt.sum(by_state, axis=1)
            self._solve = self._dense(self._matrix)
        else:
            sums = self._along(lt.ones_like(self._x))
            self._solve = _inverse(system, self._applied, self._x)
        self._is_exact = lt.isfinite(sums + _packed(by_time))

    def _weighed(self, v: Tensor) -> Tensor:
        return _packed(self._system.weighed(self._unpacked(v)))

    def _times(self, v: Tensor) -> Tensor:
        return super()._times(v) if self._matrix is None else self._matrix @ v

    def _applied(self, v: Tensor) -> Tensor:
        return self._shift * self._weighed(v) - self._times(v)

    def _dense(self, jacobian: Tensor) -> Operator:
        if self._system.mass:
            identity = lt.eye(len(jacobian), dtype=jacobian.dtype)
            shifted = self._shift * lt.vmap(self._weighed)(identity).T
        else:
            shifted = lt.where(lt.eye(len(jacobian), dtype=bool), self._shift, 0)
        balanced = _balancing(self._system, (shifted - jacobian).T)
        factors = lt.linalg.lu_factor(balanced((shifted - jacobian).T).T)
        return lambda b: lt.linalg.lu_solve(factors, balanced(b))

    def solve(self, b: Tensor) -> Tensor:
        return self._unpacked(self._solve(_packed(b)))

    def can_solve(self, b: Tensor) -> Tensor:
        b = _packed(b)
        return lt.max(abs(self._applied(self._solve(b)) - b)) <= 0.01 * lt.max(abs(b))

    def error(self, estimate: Tensor, euler: Tensor) -> Tensor:
        """Without its derivatives a state is accurate to first order only, like Euler's method."""
        return self._unpacked(lt.where(self._is_exact, _packed(estimate), _packed(euler)))

    def fastest_mode(self, seed: Tensor) -> tuple[Tensor, Tensor]:
        """By the power method, as a norm of J would depend on units. `seed` is rich in it."""
        if self._matrix is None:
            return self.as_mode(self.radius(6))
        tiny = lt.finfo(seed.dtype).tiny
        v = _packed(seed)
        for _ in range(2):
            v = v + tiny  # so that it is not zero
            v = self._times(self._times(v * (1 / lt.max(abs(v)))))
        return self.as_mode(lt.sqrt(lt.max(abs(v))))


def _balancing(system: System, columns: Tensor) -> Operator:
    """Scales the rows alike. A constraint's has any units, in which it might never be a pivot."""
    if not system.constraints:
        return lambda b: b
    sizes = lt.stop_gradient(lt.max(abs(columns), 0))
    return lambda b: b * lt.where(sizes > 0, 1 / sizes, 1)


def _inverse(system: System, apply: Operator, like: Tensor) -> Operator:
    (kind, _, count, lower), layout = system.structure, system.layout
    if layout is None:
        return _krylov.inverse(apply, like)
    colours, sources, rows, columns = layout
    seeds = (lt.arange(count)[:, None] == colours).astype(like.dtype)
    products = lt.vmap(apply)(seeds)
    balanced = _balancing(system, products)
    entries = lt.where(sources >= 0, _taken(balanced(products).ravel(), sources), 0)
    if kind == "sparse":
        return lambda b: SparseSolve()(entries, rows, columns, balanced(b)[:, None])[:, 0]
    matrix = Banded(entries, lower, count - 1 - lower)
    if rows is None:
        return lambda b: matrix.solve(balanced(b))
    return lambda b: _taken(matrix.solve(_taken(balanced(b), rows)), columns)


def _taken(x: Tensor, positions: Tensor) -> Tensor:
    return x[lt.clip(positions, 0, len(x) - 1)]  # which needs no check
