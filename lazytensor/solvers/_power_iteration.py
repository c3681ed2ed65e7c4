"""Power iteration, for the dominant eigenvector."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Unpack

import lazytensor as lt
from lazytensor._arguments import held
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, quotient, ratio, real_like
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.solvers import _implicit
from lazytensor.solvers._driver import run
from lazytensor.solvers._method import Method
from lazytensor.solvers._options import Options
from lazytensor.solvers._result import Result


class Iterate(NamedTuple):
    x: Tensor
    eigenvalue: Any
    residual: Any


@dataclass(frozen=True)
class PowerIteration(Method):
    name: ClassVar[str] = "power_iteration"
    fault_text: ClassVar[str] = "A takes the iterate to zero.\nStart from another x0."

    A: LinearOperator

    def start(self, x0: Any) -> Iterate:
        if x0 is None:
            x0 = lt.random.normal(
                lt.random.key(0), self.A.input_shape, lt.finfo(self.A.dtype).dtype
            )
        x = inexact(x0)
        x = x.astype(applied(self.A, x, self.name).dtype)
        return Iterate(x * quotient(1, norm(x)), lt.zeros((), x.dtype), real_like(lt.inf, x))

    def step(self, old: Iterate) -> Iterate:
        image = applied(self.A, old.x, self.name).reshape(old.x.shape)
        eigenvalue, length = lt.vdot(old.x, image), norm(image)
        residual = ratio(norm(image - eigenvalue * old.x), length)
        return Iterate(image * quotient(1, length), eigenvalue, residual)

    def observe(self, old: Iterate, new: Iterate) -> dict[str, Any]:
        return {"residual": new.residual, "eigenvalue": new.eigenvalue}

    def fault(self, new: Iterate) -> Any:
        return (new.eigenvalue == 0) & (new.residual == 0)

    def extrapolates(self) -> bool:
        return True

    def differentiable(self, carry: Iterate, outcome: _implicit.Outcome) -> Any:
        def step(x: Tensor) -> Any:
            """Without the eigenvalue's sign or phase, by which x would turn for ever."""
            image = applied(self.A, x, self.name).reshape(x.shape)
            return image * (lt.sign(lt.vdot(x, image)).conj() / norm(image))

        return _implicit.of_iteration(step, carry.x, carry.x, outcome)


@public
def power_iteration(A: Any, x0: Any = None, **options: Unpack[Options]) -> Result:
    """The unit eigenvector of a square A for the eigenvalue of largest modulus.

    That is `history["eigenvalue"][-1]`. For a spectral norm, use `A.norm()`.
    """
    A = lt.linop.aslinearoperator(A)
    if A.shape[0] != A.shape[1]:
        raise ValueError(f"power_iteration needs a square operator, not {A!r}.\nPass A.H @ A.")
    return run(PowerIteration(A), None if x0 is None else held(x0, "x0"), options)
