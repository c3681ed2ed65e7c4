"""The sets of linear equations, and of one linear inequality."""

from typing import Any

import lazytensor as lt
from codegen.graph.node import Shape
from lazytensor._arguments import required
from lazytensor._language.errors import public
from lazytensor._language.promotion import checked, inexact
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor._vectors import epsilon, inner, matched, quotient, real_like
from lazytensor.linop._base import LinearOperator, applied
from lazytensor.linop._following import Derived, followed, now, rechecked
from lazytensor.prox._constraints import Constraint
from lazytensor.prox._parameters import laid_out
from lazytensor.prox._shifted import Shifted
from lazytensor.prox._shrinkage import indicator, lengths, widened
from lazytensor.prox._term import Block


def _provided(ok: Tensor, x: Tensor, message: str) -> Tensor:
    return Tensor(checked(x._node, ok._node, ValueError, message))


@nest
class _Origin(Constraint):
    def __init__(self) -> None:
        pass

    def _has(self, trait: str) -> bool:
        return trait == "elementwise" or super()._has(trait)

    def _value(self, x: Tensor) -> Any:
        return indicator(x == 0, x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return lt.zeros_like(v)

    def _conjugate_prox(self, v: Tensor, sigma: Any) -> Any:
        return v


@lt.jit
def _pseudo_inverse(A: Tensor, b: Tensor) -> Tensor:
    """In double precision, and of rows of one length, so that their units decide no rank."""
    A, b = inexact(A), inexact(b)
    eps, is_finite = max(epsilon(A), epsilon(b)), lt.all(lt.isfinite(A)) & lt.all(lt.isfinite(b))
    rows = _provided(is_finite, widened(A), "Affine's A and b cannot hold NaN or infinity.")
    sizes = lt.stop_gradient(lengths(rows, 1))
    sizes = lt.where(sizes == 0, 1, sizes)
    rows, b = rows / sizes, widened(b).reshape(len(rows), -1) / sizes
    inverse = lt.linalg.pinv(rows, rtol=max(epsilon(A), max(A.shape) * epsilon(rows)))
    is_met = lengths(rows @ (inverse @ b) - b) <= eps**0.5 * lengths(b)
    message = (
        "Affine is empty: no x has Ax = b.\n"
        "To allow a misfit, use lt.prox.L2Ball(radius, b) @ A or lt.loss.LeastSquares(A, b)."
    )
    return _provided(lt.all(is_met), inverse / sizes.T, message)


def _inverted(A: Any, b: Any) -> Any:
    return _pseudo_inverse(now(A), now(b))


@nest
class Affine(Constraint):
    """Ax = b. The rows may depend on each other, as long as some x meets them all.

    It has a prox if `A` is a dense matrix or orthogonal, and otherwise `minimize` splits it.
    """

    A: LinearOperator
    b: Any
    _inverse: Any  # None unless A is a dense matrix

    @public
    def __init__(self, A: Any, b: Any) -> None:
        operator, data = lt.linop.aslinearoperator(A), followed(b, "b")
        count, shape = operator.shape[0], tuple(now(data).shape)
        if shape not in (operator.output_shape, (count,), (count, 1)) and (shape or count > 1):
            raise ValueError(f"Affine's b has shape {shape}, but A gives {operator.output_shape}.")
        inverse = None
        if isinstance(operator, lt.linop.Matrix) and not is_sparse(operator.matrix):
            inverse = Derived(_inverted, operator._held("matrix"), data)
        self._hold(A=operator, b=data, _inverse=inverse)

    def _has(self, trait: str) -> bool:
        if trait == "prox":
            return self._inverse is not None or self.A.is_orthogonal
        return super()._has(trait)

    def _misfit(self, x: Tensor) -> Tensor:
        image = applied(self.A, x, self)
        return image - laid_out(self.b, image, "b")

    def _excess(self, x: Tensor) -> Tensor:
        """From the nearest point of the set to `x`."""
        misfit = self._misfit(widened(x))
        step = self.A._adjoint(misfit) if self._inverse is None else self._inverse @ misfit
        return step.reshape(x.shape)

    def _value(self, x: Tensor) -> Any:
        if self._has("prox"):
            distance = lengths(self._excess(x))
        else:
            distance = quotient(lengths(self._misfit(x)), real_like(self.A.norm_bound(), x))
        return indicator(distance <= epsilon(x) ** 0.5 * lengths(x), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        if not self._has("prox"):
            raise TypeError(
                "Affine has no closed-form prox, as its A is neither a dense matrix nor "
                "orthogonal.\nlt.solvers.minimize and primal_dual need no such prox."
            )
        return matched(v - self._excess(v), v)

    def _blocks(self, shape: Shape) -> list[Block]:
        if self._has("prox"):
            return [(self, None)]
        return [(Shifted(_Origin(), self._held("b")), self.A)]


def _offset(offset: Any) -> Any:
    offset = required(offset, "HalfSpace's offset", lambda x: x == x, "cannot be NaN")
    if getattr(offset, "shape", ()):
        raise ValueError(
            "HalfSpace's offset must be a single number.\n"
            "For the inequalities Ax <= b, use lt.prox.Box(upper=b) @ A."
        )
    return offset


@nest
class HalfSpace(Constraint):
    """sum(normal * x) <= offset. For complex arrays that is the real part of `vdot(normal, x)`."""

    normal: Any
    offset: Any

    @public
    def __init__(self, normal: Any, offset: Any = 0.0) -> None:
        self._hold(normal=followed(normal, "The normal"), offset=rechecked(_offset, offset))

    def _plane(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The unit normal, and how far `x` lies beyond the plane."""
        x = widened(x)
        normal = laid_out(self.normal, x, "HalfSpace's normal")
        size = lengths(normal).reshape(())
        is_sound = (size > 0) & (size < lt.inf)
        size = _provided(is_sound, size, "HalfSpace's normal must be finite, and not all zero.")
        return normal / size, inner(normal / size, x) - real_like(self.offset, x) / size

    def _value(self, x: Tensor) -> Any:
        normal, beyond = self._plane(x)
        return indicator(beyond <= epsilon(x) ** 0.5 * lt.sum(abs(normal * x)), x)

    def _prox(self, v: Tensor, tau: Any) -> Any:
        normal, beyond = self._plane(v)
        return matched(v - lt.maximum(beyond, 0) * normal, v)
