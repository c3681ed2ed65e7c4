"""What the solvers of a sum of terms share: their arguments, and the scale of their residuals."""

from typing import Any

import lazytensor as lt
from lazytensor._arguments import single
from lazytensor._language import promotion
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import norm, real_like
from lazytensor.linop._norms import with_norms
from lazytensor.linop._power import ROUGH
from lazytensor.prox._term import Term, as_term

_STEEPEST = 10  # a quadratic needs 1, and the rest is room for rounding


@nest
class Zero(Term):
    """Stands for a term that was left out."""

    def __init__(self) -> None:
        pass

    def _has(self, trait: str) -> bool:
        return True

    def _value(self, x: Tensor) -> Any:
        return real_like(0, x)

    def _value_and_grad(self, x: Tensor) -> tuple[Any, Any]:
        return self._value(x), self._hessian_product(x)

    def _hessian_product(self, v: Tensor) -> Any:
        return -lt.zeros_like(v)  # adding -0.0 changes no bit, so the compiler may drop it

    def _prox(self, v: Tensor, tau: Any) -> Any:
        return v


def term_or_zero(value: Any, name: str) -> Term:
    return Zero() if value is None else as_term(value, name)


def optional_step(value: Any, name: str) -> Any:
    return None if value is None else single(value, name, strict=True)


def as_gradient(gradient: Tensor, x: Tensor, real: bool) -> Tensor:
    """`gradient`, in the space of `x`."""
    if gradient.dtype == x.dtype or real:
        return gradient if x.dtype.kind == "c" else gradient.real
    raise TypeError(
        f"x0 is {x.dtype}, but the gradient is {gradient.dtype}.\n"
        f"Pass x0.astype('{gradient.dtype}') for a complex solution, or real=True for a real one."
    )


def value_and_grad(f: Term, x: Tensor, real: bool) -> tuple[Tensor, Tensor]:
    value, gradient = f._value_and_grad(x)
    return value, as_gradient(gradient, x, real)


def prox_and_cost(g: Term, v: Tensor, tau: Any) -> tuple[Tensor, Tensor]:
    x, cost = g._prox_and_cost(v, tau)
    if x.dtype != v.dtype:
        raise TypeError(
            f"x0 is {v.dtype}, but the prox of {g!r} is {x.dtype}.\nPass x0.astype('{x.dtype}'), "
            "or for a real solution use lt.solvers.minimize(..., real=True)."
        )
    return x, cost


def data_norm(typical: Tensor) -> Tensor:
    """The norm of a vector in the data's units. It raises where residuals could not be measured."""
    size, peak = norm(typical), lt.max(abs(lt.stop_gradient(typical)))
    is_faint = (peak > 0) & (peak < 100 * lt.finfo(size.dtype).tiny ** 0.5)
    is_measurable = ~is_faint & (lt.isfinite(size) | ~lt.isfinite(peak))
    message = (
        f"The problem's scale is beyond {size.dtype}: its squares would underflow or overflow.\n"
        "Choose units in which the operator and the data are nearer to 1."
    )
    return Tensor(promotion.checked(size._node, is_measurable._node, ValueError, message))


def gradient_scale(f: Term, x: Tensor) -> Any:
    """|grad f(0)|, or 0 if that is not a finite number."""
    measure = data_norm if f._has("convex") else norm  # a user's function may just be flat at zero
    size = measure(f._typical_gradient(lt.zeros_like(x)))
    return lt.stop_gradient(lt.where(lt.isfinite(size), size, 0))


def residual_scale(f: Term, typical: Any, size: Any, tau: Any) -> Any:
    """The `typical` gradient, or else one that a step of `tau` turns into a move of `size`.

    A gradient with no Lipschitz constant may be huge at zero, as is that of log(x + 1e-12), and
    any other would pass for small beside it.
    """
    scale = positive_or(typical, size / tau)
    if f._has("lipschitz"):
        return scale
    return lt.minimum(scale, positive_or(_STEEPEST * size / tau, scale))


def lipschitz(f: Term, x: Tensor) -> Any:
    """A solution does not depend on the steps that found it, so they are not differentiated."""
    return lt.stop_gradient(real_like(f._lipschitz(), x))


def measured(f: Term, backend: str | None) -> Any:
    """`f`, with the norms that `lipschitz` needs."""
    return with_norms(f, ROUGH, True, backend) if f._has("lipschitz") else f


def positive_or(value: Any, otherwise: Any) -> Tensor:
    return lt.where((value > 0) & (value < lt.inf), value, otherwise)


def rounding_of(value: Tensor, scale: Any, size: Any) -> Any:
    """More than the error in f(x), from its value, its typical gradient and the size of x."""
    eps = float(lt.finfo(value.dtype).eps)
    return eps**0.5 * abs(value) + 100 * eps * scale * size


def first_step(value: Tensor, gradient: Tensor, x: Tensor) -> Any:
    """A guess in the right units, for a search to correct."""
    slope = norm(gradient)
    return lt.stop_gradient(positive_or(abs(value) / slope**2, positive_or(norm(x) / slope, 1)))
