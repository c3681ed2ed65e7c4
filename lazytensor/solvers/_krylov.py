"""What CG, CGLS and LSQR share: their arguments, and distrust of a residual from a recurrence."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import lazytensor as lt
from lazytensor._arguments import held, without_column_axis
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._transforms.closures import Closure
from lazytensor._vectors import matched, real_like
from lazytensor.linop._arithmetic import times
from lazytensor.linop._base import LinearOperator, applied, applied_back
from lazytensor.solvers import _implicit
from lazytensor.solvers._implicit import Outcome
from lazytensor.solvers._method import Minimiser
from lazytensor.solvers._objective import Objective
from lazytensor.solvers._problem import data_norm

TOLERANCE = 1e-5


def reciprocal(slope: Tensor) -> Any:
    """A unit for the curvature along a line, which in the data's own would overflow float32."""
    return lt.stop_gradient(1 / lt.maximum(abs(slope), lt.finfo(slope.dtype).tiny))


@dataclass(frozen=True)
class Krylov(Minimiser):
    confirms: ClassVar[bool] = True
    advice: ClassVar[str] = "Check A and b for NaN and infinities, and A with lt.linop.dottest."

    A: LinearOperator
    b: Any

    @staticmethod
    def arguments(A: Any, b: Any, x0: Any) -> tuple[LinearOperator, Any, Any]:
        A, b = lt.linop.aslinearoperator(A), held(b, "b")
        x0 = None if x0 is None else held(x0, "x0")
        b, x0 = without_column_axis(b, A.output_shape), without_column_axis(x0, A.input_shape)
        for name, given, shape in ("b", b, A.output_shape), ("x0", x0, A.input_shape):
            if given is not None and tuple(given.shape) not in (shape, (math.prod(shape),)):
                raise ValueError(
                    f"{name} has shape {tuple(given.shape)}, but {A!r} needs {shape}.\n"
                    "For several right-hand sides, use lt.vmap."
                )
        return A, b, x0

    @staticmethod
    def square_arguments(name: str, A: Any, b: Any, x0: Any, M: Any) -> tuple[Any, ...]:
        A, b, x0 = Krylov.arguments(A, b, x0)
        M = None if M is None else lt.linop.aslinearoperator(M)
        if A.shape[0] != A.shape[1]:
            raise ValueError(
                f"{name} needs a square operator, not {A!r}.\nFor least squares, use lsqr."
            )
        if M is not None and M.shape != A.shape:
            raise ValueError(f"The preconditioner {M!r} does not fit {A!r}.")
        return A, b, x0, M

    def start(self, x0: Any) -> Any:
        b = inexact(self.b)
        dtype = lt.result_type(b, 1j if self.A.dtype.kind == "c" else 1.0)
        if x0 is None:
            is_flat = b.shape != self.A.output_shape
            x0 = lt.zeros(self.A.shape[1] if is_flat else self.A.input_shape, dtype)
        x = inexact(x0)
        x = x.astype(lt.result_type(x, dtype))
        x = times(1 / self.unit(x), x)
        scale = lt.stop_gradient(self.scale(self.load(x)))
        # With a scale of zero the solution is zero, and nothing short of it would converge.
        return self.restart(lt.where(scale == 0, 0, x), scale)

    def data(self, x: Tensor) -> Tensor:
        return matched(self.b, x).astype(x.dtype).reshape(self.A.output_shape)

    def unit(self, x: Tensor) -> Tensor:
        """That of the carry, so that no square underflows. A power of two rounds nothing."""
        peak = lt.max(abs(lt.stop_gradient(self.data(x))))
        peak = lt.where(peak >= lt.finfo(x.dtype).tiny, peak, 1)
        return lt.exp2(lt.floor(lt.log2(peak)))

    def load(self, x: Tensor) -> Tensor:
        """b, in the carry's unit."""
        return times(1 / self.unit(x), self.data(x))

    def remainder(self, x: Tensor) -> Tensor:
        """b - Ax, in the carry's unit."""
        return self.load(x) - self.forward(x)

    def observe(self, old: Any, new: Any) -> dict[str, Any]:
        unit = self.unit(new.x)
        return {"residual": new.residual, "cost": new.cost * unit * unit}

    def solution(self, carry: Any) -> Tensor:
        return times(self.unit(carry.x), carry.x)

    def forward(self, x: Tensor) -> Tensor:
        return applied(self.A, x, self.name)

    def back(self, y: Tensor, x: Tensor) -> Tensor:
        return applied_back(self.A, y, x.shape)

    def scale(self, b: Tensor) -> Tensor:
        return data_norm(self.A._adjoint(b))

    def restart(self, x: Tensor, scale: Any) -> Any:
        """A carry whose residual is computed from `x` itself."""
        raise NotImplementedError

    def confirmed(self, carry: Any) -> Any:
        """A recurrence goes on falling after the true residual has stalled."""
        return self.restart(carry.x, carry.scale)

    def moved(self, carry: Any, x: Tensor, cost: Tensor) -> Any:
        return self.restart(x, carry.scale)

    def invariants(self, carry: Any) -> tuple[Any, ...]:
        return carry.scale, 1 + carry.residual


@dataclass(frozen=True)
class DampedLeastSquares(Krylov):
    damp: Any

    @property
    def _is_wide(self) -> bool:
        return self.A.shape[0] < self.A.shape[1]

    def objective(self, carry: Any) -> Objective:
        f = lt.loss.LeastSquares(self.A, self.load(carry.x))
        return Objective(f + lt.prox.Ridge(self.damp**2), is_least_norm=self._is_wide)

    def differentiable(self, carry: Any, outcome: Outcome) -> Any:
        """If A is wide, x is the start plus A.H y, for the y of the second normal equations."""
        if not self._is_wide:
            return super().differentiable(carry, outcome)
        x, shift = carry.x, real_like(self.damp, carry.x) ** 2
        anchor = lt.where(shift == 0, outcome.start.x, 0)
        b = self.remainder(anchor)
        gram = Closure.of(lambda y: self.forward(self.back(y, x)) + shift * y, b)
        back = Closure.of(lambda y: self.back(y, x), b)
        linked = anchor + _implicit.of_least_norm(x - anchor, gram, back, b, outcome)
        return self.solution(carry._replace(x=x + (linked - lt.stop_gradient(linked))))
