"""One attempted step of each method: from a point and a step size, to the new point, its error
and an interpolant. Nothing here knows of tolerances, events or ensembles.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode import _tableaus
from lazytensor.ode._tableaus import ExplicitTableau, RodasTableau

Field = Callable[[Tensor, Tensor], Tensor]  # dy/dt at (t, y)


class Point(NamedTuple):
    t: Tensor
    y: Tensor
    slope: Tensor


class Trial(NamedTuple):
    y: Tensor
    slope: Tensor
    error: Tensor
    bulge: tuple[Tensor, ...]  # see `Arc`
    # The ratio of these vectors' lengths estimates the Jacobian's spectral radius.
    image: Tensor
    probe: Tensor


class Arc(NamedTuple):
    """The solution over one step: a chord, plus θ (1 - θ) times a polynomial, the bulge.

    In this form both ends are exact, so that neighbouring arcs agree on an event's sign.
    """

    start: Point
    end: Point
    bulge: tuple[Tensor, ...]

    def time(self, theta: Tensor) -> Tensor:
        return _chord(self.start.t, self.end.t, theta)

    def state(self, theta: Tensor) -> Tensor:
        bulge = functools.reduce(lambda total, q: total * theta + q, reversed(self.bulge))
        chord = _chord(self.start.y, self.end.y, theta)
        return (chord + theta * (1 - theta) * bulge).astype(self.start.y.dtype)


def _chord(first: Tensor, last: Tensor, theta: Tensor) -> Tensor:
    """From the nearer end, so that it is exact at both, and between them if they are equal."""
    is_early = theta < 0.5
    return lt.where(is_early, first, last) + lt.where(is_early, theta, theta - 1) * (last - first)


def like_state(x: Tensor, y: Tensor) -> Tensor:
    """A duration in the state's precision."""
    return x.astype(np.finfo(y.dtype).dtype)


def least_scale(y: Tensor) -> float:
    """Below this, a state counts as zero in any unit."""
    return 1e-60 if np.finfo(y.dtype).bits == 64 else 1e-34


def squared(x: Tensor) -> Tensor:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def _combined(weights: Sequence[float], stages: Sequence[Tensor]) -> Tensor:
    terms = (weight * stage for weight, stage in zip(weights, stages, strict=True) if weight)
    return functools.reduce(operator.add, terms)


def _runge_kutta(tableau: ExplicitTableau, f: Field, start: Point, step: Tensor) -> Trial:
    points, k, h = [start.y], [start.slope], like_state(step, start.y)
    for c, row in zip(tableau.c[1:], tableau.a, strict=True):
        points.append(start.y + h * _combined(row, k))
        k.append(f(start.t + c * step, points[-1]))
    bulge = tuple(
        h * _combined([-math.fsum(column) for column in zip(*tableau.dense[m:], strict=True)], k)
        for m in range(1, len(tableau.dense))
    )
    # The last two stages are at the same time, and differ mostly along the fastest mode.
    image, probe = k[-1] - k[-2], points[-1] - points[-2]
    return Trial(points[-1], k[-1], h * _combined(tableau.error, k), bulge, image, probe)


class _Linearised:
    """The derivatives of `f` at a point, for solving (shift - J) x = b.

    A complex state counts as twice as many reals, as `f` need not be holomorphic. A
    derivative that does not exist, as of a root or a norm at zero, is left out: an infinite one
    would make every solution zero, the error estimate included.
    """

    def __init__(self, f: Field, at: Point, shift: Tensor) -> None:
        self._model = at.y
        by_time = lt.jvp(lambda t: f(t, at.y), (at.t,), (lt.ones_like(at.t),))[1]
        by_state = lt.jacobian(lambda x: _packed(f(at.t, self._unpacked(x))))(_packed(at.y))
        self.by_time, self._jacobian = (lt.where(lt.isfinite(d), d, 0) for d in (by_time, by_state))
        self._is_exact = lt.isfinite(lt.sum(by_state, axis=1) + _packed(by_time))
        is_diagonal = lt.eye(len(self._jacobian), dtype=bool)
        self._factors = lt.linalg.lu_factor(lt.where(is_diagonal, shift, 0) - self._jacobian)

    def _unpacked(self, x: Tensor) -> Tensor:
        if self._model.dtype.kind == "c":
            x = x[: self._model.size] + 1j * x[self._model.size :]
        return x.reshape(self._model.shape)

    def solve(self, b: Tensor) -> Tensor:
        return self._unpacked(lt.linalg.lu_solve(self._factors, _packed(b)))

    def error(self, estimate: Tensor, euler: Tensor) -> Tensor:
        """Without its derivatives a state is accurate to first order only, like Euler's method."""
        return self._unpacked(lt.where(self._is_exact, _packed(estimate), _packed(euler)))

    def fastest_mode(self, seed: Tensor) -> tuple[Tensor, Tensor]:
        """A `Trial`'s image and probe, by the power method, as a norm of J would depend on units.

        It takes J², since J alone only turns an oscillator's position into its velocity.
        """
        tiny = lt.finfo(seed.dtype).tiny
        v = _packed(seed)
        for _ in range(2):
            v = v + tiny  # so that it is not zero
            v = self._jacobian @ (self._jacobian @ (v * (1 / lt.max(abs(v)))))
        probe = lt.where(self._model == 0, least_scale(seed), self._model)
        return lt.sqrt(lt.max(abs(v))) * probe, probe


def _packed(y: Tensor) -> Tensor:
    flat = y.ravel()
    return lt.concat([flat.real, flat.imag]) if y.dtype.kind == "c" else flat


def _rodas(tableau: RodasTableau, f: Field, start: Point, step: Tensor) -> Trial:
    t, y, h = start.t, start.y, like_state(step, start.y)
    inverse = 1 / h
    linear = _Linearised(f, start, inverse * (1 / tableau.gamma))
    drift = h * linear.by_time
    u = [linear.solve(start.slope + tableau.d[0] * drift)]
    rows = zip(tableau.c[1:], tableau.d[1:], tableau.a, tableau.coupling, strict=True)
    for c, d, a, coupling in rows:
        point = y + _combined(a, u)
        b = f(t + c * step, point) + inverse * _combined(coupling, u)
        u.append(linear.solve(b + d * drift if d else b))
    end, bulge = point + u[-1], tuple(_combined(row, u) for row in tableau.dense)
    slope = f(t + step, end)
    error = linear.error(u[-1], h * (slope - start.slope))
    return Trial(end, slope, error, bulge, *linear.fastest_mode(u[-1]))


def _rosenbrock23(f: Field, start: Point, step: Tensor) -> Trial:
    """Shampine and Reichelt, SIAM J. Sci. Comput. 18 (1997), section 3.1."""
    d, e32 = 1 / (2 + math.sqrt(2)), 6 + math.sqrt(2)
    (t, y, f0), h = start, like_state(step, start.y)
    shift = 1 / (h * d)
    linear = _Linearised(f, start, shift)
    drift = h * d * linear.by_time
    k1 = shift * linear.solve(f0 + drift)
    f1 = f(t + step / 2, y + h / 2 * k1)
    k2 = shift * linear.solve(f1 - k1) + k1
    end = y + h * k2
    f2 = f(t + step, end)
    k3 = shift * linear.solve(f2 - e32 * (k2 - f1) - 2 * (k1 - f0) + drift)
    error = linear.error(h / 6 * (k1 - 2 * k2 + k3), h * (f2 - f0))
    bulge = h / (1 - 2 * d) * (k1 - k2)
    return Trial(end, f2, error, (bulge,), *linear.fastest_mode(error))


@dataclass(frozen=True)
class Method:
    """With both kinds of step, each member switches between them."""

    error_power: int  # a step's error estimate goes as h to this power
    explicit: Callable[[Field, Point, Tensor], Trial] | None = None
    stiff: Callable[[Field, Point, Tensor], Trial] | None = None

    @property
    def switches(self) -> bool:
        return bool(self.explicit and self.stiff)

    def attempt(self, f: Field, start: Point, h: Tensor, is_stiff: Tensor) -> Trial:
        steps = [
            functools.partial(each, f, start, h) for each in (self.stiff, self.explicit) if each
        ]
        trial: Trial = lt.cond(is_stiff, *steps) if self.switches else steps[0]()
        return trial


_tsit5 = functools.partial(_runge_kutta, _tableaus.TSIT5)
_rodas5p = functools.partial(_rodas, _tableaus.RODAS5P)

METHODS = {
    "auto": Method(5, explicit=_tsit5, stiff=_rodas5p),
    "tsit5": Method(5, explicit=_tsit5),
    "dopri5": Method(5, explicit=functools.partial(_runge_kutta, _tableaus.DOPRI5)),
    "rosenbrock23": Method(3, stiff=_rosenbrock23),
    "rodas5p": Method(5, stiff=_rodas5p),
}
