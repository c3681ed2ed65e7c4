"""One attempted step of each method: from a point and a step size, to the new point, its error
and an interpolant. Nothing here knows of tolerances, events or ensembles.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import lazytensor as lt
from lazytensor import Tensor
from lazytensor.ode._control import ROUNDING
from lazytensor.ode._linear import Linearised, System
from lazytensor.ode._tableaus import ExplicitTableau, RodasTableau
from lazytensor.ode._trials import Arc, Field, Point, Trial, generic, like_state

ARC_SLACK = 8  # tolerances. The control aims well below one, and errors of the arc do not add up.


def _combined(weights: Sequence[float], stages: Sequence[Tensor]) -> Tensor:
    terms = (weight * stage for weight, stage in zip(weights, stages, strict=True) if weight)
    return functools.reduce(operator.add, terms)


def runge_kutta(tableau: ExplicitTableau, f: Field, start: Point, step: Tensor) -> Trial:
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


def rodas(tableau: RodasTableau, system: System, f: Field, start: Point, step: Tensor) -> Trial:
    t, y, h = start.t, start.y, like_state(step, start.y)
    inverse = 1 / h
    linear = Linearised(system, f, t, y, inverse * (1 / tableau.gamma))
    drift = h * linear.by_time
    u = [linear.solve(start.slope + tableau.d[0] * drift)]
    rows = zip(tableau.c[1:], tableau.d[1:], tableau.a, tableau.coupling, strict=True)
    for c, d, a, coupling in rows:
        point = y + _combined(a, u)
        b = f(t + c * step, point) + inverse * system.weighed(_combined(coupling, u))
        u.append(linear.solve(b + d * drift if d else b))
    end, bulge = point + u[-1], tuple(_combined(row, u) for row in tableau.dense)
    slope = f(t + step, end)
    error = linear.error(u[-1], h * (slope - start.slope))
    if system.constraints:
        arc = Arc(start, Point(t + step, end, slope), bulge)
        error = _constrained_error(system.constraints.times, linear, f, arc, error)
    return Trial(end, slope, error, bulge, *linear.fastest_mode(u[-1]))


def _constrained_error(
    residual: Callable[[Tensor], Tensor], linear: Linearised, f: Field, arc: Arc, error: Tensor
) -> Tensor:
    """The last stage meets the constraints in a step of any length, but the arc need not.

    Rounding in the other states passes through them, however short the step, and so is excused.
    """
    for theta in lt.full((), 0.25), lt.full((), 0.75):
        gap = linear.solve(residual(f(arc.time(theta), arc.state(theta)))) * (1 / ARC_SLACK)
        error = lt.where(abs(gap) <= abs(error), error, gap)
    t, y, _ = arc.start
    _, change = lt.jvp(f, (t, y), (t, generic(y) * y))
    noise = ROUNDING * float(lt.finfo(y.dtype).eps) * abs(linear.solve(residual(change)))
    return lt.where(abs(error) <= noise, 0, error)


def rosenbrock23(system: System, f: Field, start: Point, step: Tensor) -> Trial:
    """Shampine and Reichelt, SIAM J. Sci. Comput. 18 (1997), section 3.1."""
    d, e32 = 1 / (2 + math.sqrt(2)), 6 + math.sqrt(2)
    (t, y, f0), h = start, like_state(step, start.y)
    shift = 1 / (h * d)
    linear = Linearised(system, f, t, y, shift)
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
