"""Derivatives of solutions, from the equations that they satisfy and not from the iterations.

A solution is a fixed point x = F(x), so its derivative takes one linear solve with I - F'. That
solve is itself such a solution, which gives derivatives of every order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.attributes import Alarm, Failure
from lazytensor._language import nests
from lazytensor._language.records import STATIC
from lazytensor._language.status import alarmed
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.activity import chosen, spread
from lazytensor._transforms.closures import Closure, as_constant, with_rule
from lazytensor._vectors import real_like
from lazytensor.linop._base import applied
from lazytensor.solvers import _scaling, _triangles
from lazytensor.solvers._linear import Linear, Vector, mapped, minres, series
from lazytensor.solvers._objective import Objective

_UNROLL = "To differentiate the iterations themselves, pass tol=0 and a max_iter."


class Equations(Protocol):
    """A nest, whose unknown is a tuple of tensors."""

    def image(self, x: Vector) -> Vector:
        """F(x)."""

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        """The v for which v - F'(x) v = b, and the relative residual that is left."""


def _is_zero(v: Vector) -> Tensor:
    return lt.all(lt.stack([(each == 0).all() for each in v]))


def _slope(function: Linear, x: Vector, is_transposed: bool = False) -> Linear:
    if is_transposed:
        return lambda v: lt.vjp(function, x)[1](v)[0]
    return lambda v: lt.jvp(function, (x,), (v,))[1]


@dataclass(frozen=True)
class Iteration:
    """Any step that converges. Its derivative then does too, if it forgets where it started."""

    step: Closure

    def image(self, x: Vector) -> Vector:
        new: Vector = self.step(x)
        return new

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        return series(_slope(self.image, x, is_transposed), b, tol)


@dataclass(frozen=True)
class Optimality:
    """w = prox(w - T K(w)), for w = (x, the splits' multipliers), the forces K and the steps T.

    With the multipliers' signs S turned, K' is symmetric, as is the prox's derivative P. So on the
    range of P the system is S ((P - PP) / T + P K' P), which is symmetric too.
    """

    forces: Closure
    prox: Closure  # of w and T
    steps: Vector
    preconditioner: Closure | None
    is_scaled: bool = field(metadata=STATIC)  # each element of x is to have a step of its own

    @classmethod
    def of(cls, problem: Objective, x: Tensor) -> tuple[Optimality, Vector]:
        g, splits, M = problem.g, problem.splits, problem.preconditioner

        def forces(w: Vector) -> Vector:
            gradient = problem.without_splits().value_and_grad(w[0])[1]
            for each, y in zip(splits, w[1:], strict=True):
                gradient = gradient + problem.pulled(each, y, w[0])
            return gradient, *(-applied(each.L, w[0], "L") for each in splits)

        def prox(given: tuple[Vector, Vector]) -> Vector:
            (v, *others), (tau, *sigmas) = given
            duals = zip(splits, others, sigmas, strict=True)
            return g._prox(v, tau) if g else v, *(s.h._conjugate_prox(y, t) for s, y, t in duals)

        def precondition(r: Vector) -> Vector:
            return (applied(M, r[0], "The preconditioner").reshape(x.shape),)

        is_scaled = not splits and (g is None or (g._has("elementwise") and g._has("convex")))
        w = x, *(each.y for each in splits)
        steps = lt.ones_like(x.real) if is_scaled else problem.tau, *(s.sigma for s in splits)
        closures = Closure.of(forces, w), Closure.of(prox, (w, steps))
        preconditioner = None if M is None else Closure.of(precondition, w)
        return cls(*closures, steps, preconditioner, is_scaled), w

    def _steps(self, w: Vector) -> Vector:
        def scaled() -> Vector:
            return (_scaling.units(lambda v: _slope(self.forces, w)((v,))[0], w[0])[0] ** 2,)

        return as_constant(scaled) if self.is_scaled else self.steps

    def _descended(self, w: Vector, steps: Vector) -> Vector:
        return mapped(lambda x, t, force: x - t * force, w, steps, self.forces(w))

    def image(self, x: Vector) -> Vector:
        steps = self._steps(x)
        new: Vector = self.prox((self._descended(x, steps), steps))
        return new

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        steps = self._steps(x)
        K = _slope(self.forces, x)
        P = _slope(lambda v: self.prox((v, steps)), self._descended(x, steps))

        def turned(v: Vector) -> Vector:
            return v[0], *(-y for y in v[1:])

        def kept(v: Vector) -> Vector:
            """S (v / T - K'v)."""
            return turned(mapped(lambda a, t, force: a / t - force, v, steps, K(v)))

        def system(z: Vector) -> Vector:
            v = P(z)
            return turned(P(mapped(lambda a, c, t, force: (a - c) / t + force, z, v, steps, K(v))))

        precondition = self.preconditioner or (lambda r: mapped(lt.multiply, steps, r))
        z, left = minres(system, precondition, P(b if is_transposed else kept(b)), tol)
        return mapped(lt.add, b, kept(P(z)) if is_transposed else P(z)), left


@dataclass(frozen=True)
class Zero:
    """As many equations of like sizes as there are unknowns, few enough for a dense Jacobian."""

    function: Closure  # of a vector

    def equations(self, x: Tensor) -> Any:
        return self.function(x)

    def image(self, x: Vector) -> Vector:
        return ((x[0] - self.equations(x[0])).astype(x[0].dtype),)

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        matrix = lt.jacobian(lambda x: self.equations(x))(x[0])
        v, left = _triangles.solve(matrix.astype(float), b[0].astype(float), is_transposed)
        return (v.astype(x[0].dtype),), left

    def solution(self, x: Tensor, outcome: Outcome) -> Tensor:
        return solution(self, (x.reshape(-1),), outcome)[0].reshape(x.shape)


@dataclass(frozen=True)
class Outcome:
    """Of the solve whose derivative is wanted."""

    tol: Any
    has_converged: Tensor
    start: Any  # the first carry
    alarm: Alarm = field(metadata=STATIC)


@dataclass(frozen=True)
class _System:
    equations: Equations
    outcome: Outcome
    x: Vector
    b: Vector
    is_transposed: bool = field(metadata=STATIC)

    def _solved(self) -> Vector:
        outcome, eps = self.outcome, max(float(lt.finfo(x.dtype).eps) for x in self.x)
        # A derivative's right-hand side excites every mode, so it is held to more than x was.
        tol = lt.maximum(outcome.tol / 100, 4 * eps).astype(self.x[0].real.dtype)
        v, left = self.equations.solve(self.x, self.b, self.is_transposed, tol)
        is_idle = _is_zero(self.b)
        is_poor = (left > lt.sqrt(tol)) & outcome.has_converged
        failure = Failure(
            ArithmeticError,
            "This solution has no derivative that could be found: it is not unique, or it depends "
            f"on the start.\nAdd a ridge or damping that makes it unique. {_UNROLL}",
            outcome.alarm.origin,
        )
        v = tuple(Tensor(prim.check(each._node, (~is_poor)._node, failure)) for each in v)
        v = mapped(lambda x: lt.where(is_idle, 0, lt.where(outcome.has_converged, x, lt.nan)), v)
        message = f"A solver that has not converged has no derivative.\n{_UNROLL}"
        alarm = replace(outcome.alarm, message=message)
        checked: Vector = alarmed(v, outcome.has_converged | is_idle, alarm)
        return checked

    def solution(self) -> Vector:
        v: Vector = with_rule(as_constant(self._solved), self, _of_linear_solution)
        return v


def _of_linear_solution(system: _System, v: Vector, ct: Vector) -> tuple[Any, Vector]:
    def image(given: _System) -> Vector:
        return mapped(lt.add, given.b, _slope(given.equations.image, given.x, is_transposed)(v))

    is_transposed = system.is_transposed
    other = _System(system.equations, system.outcome, system.x, ct, not is_transposed)
    return image, other.solution()


def _of_solution(operands: tuple[Equations, Outcome], x: Vector, ct: Vector) -> tuple[Any, Vector]:
    def image(given: tuple[Equations, Outcome]) -> Vector:
        """The start counts for nothing, but its derivative too must wait to be sure of that."""
        nothing = 0 * sum(lt.sum(each.real) for each in _inexact(given[1].start))
        return tuple(each + real_like(nothing, each) for each in given[0].image(x))

    return image, _System(*operands, x, ct, True).solution()


def _inexact(nest: Any) -> Vector:
    return tuple(x for x in map(lt.asarray, nests.leaves_of(nest)) if x.dtype.kind in "fc")


def _filled(nest: Any, x: Vector) -> Any:
    given = iter(x)
    return nests.map_leaves(lambda old: next(given) if old.dtype.kind in "fc" else old, nest)


def solution(equations: Equations, x: Vector, outcome: Outcome) -> Vector:
    """`x`, which solves `equations`, with the derivatives that follow from them."""
    found: Vector = with_rule(x, (equations, outcome), _of_solution)
    return found


def of_objective(problem: Objective, x: Tensor, outcome: Outcome) -> Tensor:
    return solution(*Optimality.of(problem, x), outcome)[0]


@dataclass(frozen=True)
class _Gram:
    """y = y - t (G y - b), for a definite G."""

    product: Closure
    b: Tensor

    def image(self, x: Vector) -> Vector:
        return (x[0] - self._steps() * (self.product(x[0]) - self.b),)

    def _steps(self) -> Tensor:
        steps: Tensor = as_constant(lambda: _scaling.units(self.product, self.b)[0] ** 2)
        return steps

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        t = self._steps()
        load = b[0] if is_transposed else b[0] / t
        (v,), left = minres(lambda v: (self.product(v[0]),), lambda r: (t * r[0],), (load,), tol)
        return (v / t if is_transposed else v,), left


def _of_least_norm(operands: tuple[_Gram, Closure, Outcome], x: Tensor, ct: Tensor) -> Any:
    def shortest(given: tuple[_Gram, Closure, Outcome]) -> Any:
        gram, back, outcome = given
        zero = (lt.zeros_like(gram.b),)
        return back(_System(gram, outcome, zero, gram.image(zero), False).solution()[0])

    return shortest, ct


def of_least_norm(x: Tensor, gram: Closure, back: Closure, b: Tensor, outcome: Outcome) -> Tensor:
    """`x`, which is back(y) for the y that gram takes to `b`."""
    found: Tensor = with_rule(x, (_Gram(gram, b), back, outcome), _of_least_norm)
    return found


def of_iteration(step: Callable[[Any], Any], carry: Any, first: Any, outcome: Outcome) -> Any:
    """The nest `carry`, which `step` leaves where it is. Its integers are held fixed.

    What `step` only passes on is a parameter, and is taken from the `first` carry.
    """
    if not (whole := _inexact(carry)):
        return carry
    graph = Closure.of(lambda x: _inexact(step(_filled(carry, x))), whole).graph
    moves = [
        new is not old for new, old in zip(graph.outputs[: len(whole)], graph.params, strict=False)
    ]

    def completed(x: Vector) -> Any:
        pairs = zip(spread(x, moves), _inexact(first), strict=True)
        return _filled(carry, tuple(given if own is None else own for own, given in pairs))

    def moving(nest: Any) -> Vector:
        return tuple(chosen(_inexact(nest), moves))

    if not (x := moving(carry)):
        return completed(x)
    equations = Iteration(Closure.of(lambda x: moving(step(completed(x))), x))
    return completed(solution(equations, x, outcome))


def _refused(operands: tuple[Vector, Outcome], _: Vector, cts: Vector) -> tuple[Any, Any]:
    message = (
        "A solver's state and history have no derivative, nor have a fit's cost and covariance.\n"
        f"Use result.x. {_UNROLL}"
    )
    failure = Failure(TypeError, message, operands[1].alarm.origin)
    poison = lt.stack([lt.sum(each.real).astype(float) for each in cts]).sum() * math.nan
    checked = Tensor(prim.check(poison._node, _is_zero(cts)._node, failure))
    return lambda given: sum(lt.sum(each.real).astype(float) for each in given[0]), checked


def without_derivative(carry: Any, x: Any, outcome: Outcome) -> Any:
    """`carry`, whose derivative raises wherever the solution `x` has one."""
    if not (_inexact(carry) and _inexact(x)):
        return carry
    return _filled(carry, with_rule(_inexact(carry), (_inexact(x), outcome), _refused))
