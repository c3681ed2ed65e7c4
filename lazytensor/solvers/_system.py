"""What GMRES, BiCGSTAB and MINRES share: a square system, its true residual, and its derivative."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import lazytensor as lt
from lazytensor._language import promotion
from lazytensor._language.promotion import inexact
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._transforms.closures import Closure, as_constant
from lazytensor._vectors import epsilon, matched, norm, quotient, ratio, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.linop._packing import Packed, packed
from lazytensor.solvers import _implicit, _loop
from lazytensor.solvers._driver import run
from lazytensor.solvers._krylov import TOLERANCE, Krylov
from lazytensor.solvers._linear import Vector
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result
from lazytensor.solvers._scaling import noise

_UNEVEN = 1e3  # rows further apart than this are weighted
_PROBES = 6
_PATIENCE = 5  # restarts in a row that gain less than _GAIN
_GAIN = 1e-4
_CAUTION = 4.0  # how much further to aim once an estimate has proved too hopeful
_MOST_STEPS = 100_000  # for a derivative


def peak(v: Tensor) -> Tensor:
    """A power of two near the largest element. In that unit no square underflows."""
    largest = lt.max(abs(lt.stop_gradient(v)))
    return _power_of_two(lt.where(largest >= lt.finfo(v.dtype).tiny, largest, 1))


def _power_of_two(x: Tensor) -> Tensor:
    return lt.exp2(lt.floor(lt.log2(x)))


def length(v: Tensor) -> Any:
    """The norm of a vector of any size."""
    return peak(v) * norm(times(1 / peak(v), v))


def mapped_by(operator: LinearOperator | None, v: Tensor) -> Tensor:
    """For a square operator, in the shape of `v`."""
    return applied(operator, v, repr(operator)).reshape(v.shape)


def if_hermitian(value: Tensor, A: LinearOperator, model: Tensor, message: str) -> Tensor:
    """`value`, whose use raises unless <u, Av> = <Au, v> for two random vectors."""

    def is_skew() -> Any:
        u, v = noise(model, 0), noise(model, 1)
        left, right = mapped_by(A, u), mapped_by(A, v)
        skew = abs(lt.vdot(u, right) - lt.vdot(left, v))
        return skew > 4 * epsilon(model) ** 0.5 * (length(left) + length(right))

    return Tensor(
        promotion.checked(value._node, (~as_constant(is_skew))._node, ValueError, message)
    )


def _row_weights(A: LinearOperator, x: Tensor) -> Tensor:
    """One over each row's size. Rows of like sizes share one weight, which changes no step."""
    if isinstance(A, Packed):
        sizes = lt.sum(abs(matched(A.entries, x)), axis=0)
    elif isinstance(A, lt.linop.Matrix):
        a = A._like(x)
        moduli = a.with_data(abs(a.data)) if is_sparse(a) else abs(a)
        sizes = lt.matmul(moduli, lt.ones(A.input_shape, x.real.dtype)).reshape(x.shape)
    else:
        sizes = lt.fori_loop(
            0,
            _PROBES,
            lambda k, sizes: sizes + abs(mapped_by(A, noise(x, k))),
            lt.zeros_like(x.real),
        )
    largest = peak(sizes)
    sizes = lt.where(sizes >= lt.finfo(x.dtype).tiny, sizes, largest)
    return 1 / lt.where(largest > _UNEVEN * lt.min(sizes), sizes, largest)


class Leg(NamedTuple):
    """What stays fixed from one restart to the next."""

    weights: Tensor  # of the rows
    unit: Any  # of the method's vectors
    rate: Any  # the relative residual for which a norm of 1 stands
    best: Any  # of the true residuals so far
    strikes: Any
    number: Any


@dataclass(frozen=True)
class System(Method):
    """The residual is the larger of |b - Ax| / |b| and the same with equilibrated rows.

    The first alone would overlook every other row beside one that imposes a penalty.
    """

    confirms: ClassVar[bool] = True
    growth: ClassVar[float] = 1e30
    advice: ClassVar[str] = "Check A, b and M for NaN and infinities, and that A is not singular."
    stall_text: ClassVar[str] = (
        "its residual no longer falls.\nA may be singular, or tol finer than this precision "
        "allows. Otherwise give a preconditioner M, or use spsolve; for least squares, use lsqr."
    )

    A: LinearOperator
    b: Any
    M: LinearOperator | None
    gives_up: bool = field(metadata=STATIC)

    @classmethod
    def solve(cls, A: Any, b: Any, x0: Any, M: Any, options: Options, *own: Any) -> Result:
        A, b, x0, M = Krylov.square_arguments(cls.name, A, b, x0, M)
        tol = options.get("tol", TOLERANCE)
        method = cls(packed(A), b, M and packed(M), isinstance(tol, Tensor) or tol != 0, *own)
        return run(method, x0, options, TOLERANCE)

    def start(self, x0: Any) -> Any:
        b = inexact(self.b)
        is_complex = any(each and each.dtype.kind == "c" for each in (self.A, self.M))
        x = lt.zeros_like(b) if x0 is None else inexact(x0)
        x = x.astype(lt.result_type(x, b, 1j if is_complex else 1.0))
        x = lt.where(lt.all(b == 0), 0, x)  # nothing short of zero would converge
        weights, zero = as_constant(lambda: _row_weights(self.A, x)), lt.zeros((), "int64")
        one = real_like(1, x)
        return self.restarted(x, Leg(weights, one, one, one * math.inf, zero, zero - 1))

    def load(self, x: Tensor) -> Tensor:
        return matched(self.b, x).astype(x.dtype).reshape(x.shape)

    def restarted(self, x: Tensor, last: Leg) -> Any:
        """A carry whose residual is computed from `x` itself."""
        b, weights = self.load(x), last.weights
        r = b - mapped_by(self.A, x)
        weighted = times(weights, r)
        residual = lt.stop_gradient(
            lt.maximum(
                ratio(length(r), length(b)), ratio(length(weighted), length(times(weights, b)))
            )
        )
        unit = peak(weighted)
        rate = lt.stop_gradient(quotient(residual, norm(times(1 / unit, weighted))))
        strikes = lt.where(residual < (1 - _GAIN) * last.best, 0, last.strikes + 1)
        leg = Leg(weights, unit, rate, lt.minimum(residual, last.best), strikes, last.number + 1)
        return self.first(x, times(1 / unit, weighted), leg, residual)

    def first(self, x: Tensor, r: Tensor, leg: Leg, residual: Tensor) -> Any:
        """The carry that begins a leg. `r` is weighted, and in the leg's unit."""
        raise NotImplementedError

    def preconditioned(self, r: Tensor, leg: Leg) -> Tensor:
        """On the right, so that the residual stays that of the system itself."""
        return r if self.M is None else mapped_by(self.M, times(1 / leg.weights, r))

    def weighted_product(self, v: Tensor, leg: Leg) -> Tensor:
        return times(leg.weights, mapped_by(self.A, v))

    def confirmed(self, carry: Any) -> Any:
        new = self.restarted(self.solution(carry), carry.leg)
        return new._replace(leg=new.leg._replace(rate=_CAUTION * new.leg.rate))

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        return {"residual": new.residual}

    def fault(self, new: Any) -> Any:
        return (new.leg.strikes >= _PATIENCE) & (new.leg.best > 0) & self.gives_up

    def differentiable(self, carry: Any, outcome: _implicit.Outcome) -> Any:
        x = self.solution(carry)
        A, M = Traced.of(self.A, x), self.M and Traced.of(self.M, x)
        equations = _Equations(replace(self, A=A, b=self.load(x), M=M))
        return _implicit.solution(equations, (x,), outcome)[0]


@nest
class Traced(LinearOperator):
    """A square operator whose leaves include all that its functions have captured."""

    forward: Closure
    adjoint: Closure

    def __init__(self, shape: tuple[int, ...], forward: Closure, adjoint: Closure) -> None:
        self._define(shape, shape, forward=forward, adjoint=adjoint)

    @classmethod
    def of(cls, A: LinearOperator, x: Tensor) -> Traced:
        forward = Closure.of(lambda v: mapped_by(A, v), x)
        adjoint = Closure.of(lambda v: applied_back(A, v.reshape(A.output_shape), x.shape), x)
        return cls(x.shape, forward, adjoint)

    def _forward(self, x: Tensor) -> Any:
        return self.forward(x)

    def _adjoint(self, y: Tensor) -> Any:
        return self.adjoint(y)


@dataclass(frozen=True)
class _Equations:
    """x = x + b - Ax, whose derivative the same method finds."""

    method: System

    def image(self, x: Vector) -> Vector:
        return (x[0] + self.method.b - mapped_by(self.method.A, x[0]),)

    def solve(self, x: Vector, b: Vector, is_transposed: bool, tol: Any) -> tuple[Vector, Tensor]:
        A, M = self.method.A, self.method.M
        A, M = (A.H, M and M.H) if is_transposed else (A, M)
        method = replace(self.method, A=A, b=b[0], M=M, gives_up=True)
        last = _loop.advance(method, _loop.begin(method, None), _MOST_STEPS, tol, 1, True)
        left = method.confirmed(last.state.carry).residual
        return (last.x,), lt.where(lt.isnan(left), math.inf, left)
