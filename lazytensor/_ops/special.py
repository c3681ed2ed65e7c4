"""SciPy's functions of exponentials, in forms that overflow neither in value nor in derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_operand, common_dtype, convert, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.elementwise import (
    cbrt,
    exp,
    exp2,
    expm1,
    isfinite,
    isnan,
    log,
    log1p,
    logaddexp,
    sign,
    where,
)
from lazytensor._ops.shapes import broadcast_arrays
from lazytensor._ops.special_calls import PARTIALS, SLOPES, in_scipys_dtype, special_function


def _peak(x: Tensor, axis: Any) -> Tensor:
    """What to subtract before exp. It cancels, so it has no part in derivatives."""
    return reductions.max(
        Tensor(prim.stop_gradient(x.real._node)), axis, keepdims=True, initial=-np.inf
    )


def _finite_peak(x: Tensor, axis: Any) -> Tensor:
    peak = _peak(x, axis)
    return where(isfinite(peak), peak, 0)


@public
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))`. With `return_sign`, that of the sum's modulus, and its sign."""
    x = inexact(a)
    if b is not None:
        dtype = common_dtype(as_operand(a), as_operand(b), 1.0)
        x, b = broadcast_arrays(*(Tensor(convert(as_operand(each), dtype)) for each in (a, b)))
    x = x if x.ndim else x.reshape(1)
    peak = _finite_peak(x if b is None else where(b == 0, -np.inf, x), axis)
    terms = exp(x - peak)
    if b is None and x.dtype.kind == "f" and not return_sign:
        # The leading one stays out of the sum, where it would swamp small terms.
        ones = (x == peak).astype(x.dtype)
        rest, count = (reductions.sum(y, axis, keepdims=keepdims) for y in (terms - ones, ones))
        return log1p(rest + (count - 1)) + peak.reshape(rest.shape)
    if b is not None:
        terms = b * exp(where((b == 0) & ~isfinite(terms), 0, x - peak))
    total = reductions.sum(terms, axis, keepdims=keepdims)
    result = log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, sign(total)) if return_sign else result


@public
def softmax(x: Any, axis: Any = None) -> Tensor:
    """`exp(x) / sum(exp(x))`, over `axis` or over all elements."""
    x = inexact(x)
    terms = exp(x - _peak(x, axis))
    return terms / reductions.sum(terms, axis, keepdims=True)


@public
def log_softmax(x: Any, axis: Any = None) -> Tensor:
    """`log(softmax(x))`, accurate where the softmax underflows."""
    x = inexact(x)
    shifted: Tensor = x - _finite_peak(x, axis)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))


@public
def sigmoid(x: Any, /) -> Tensor:
    """`1 / (1 + exp(-x))`, which SciPy calls `expit`."""
    x = inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("sigmoid takes no complex values.")
    is_negative = x < 0
    small = exp(where(is_negative, x, -x))
    return where(is_negative, small, 1) / (1 + small)


@public
def i0(x: Any) -> Tensor:
    """The modified Bessel function of the first kind and of order zero."""
    if (x := inexact(x)).dtype.kind == "c":
        raise TypeError("i0 takes no complex values.")
    return Tensor(special_function("i0")(x)._node, is_array=True)


def _log_sigmoid(x: Any) -> Tensor:
    return -logaddexp(0, -inexact(x))


def _logit(x: Any) -> Tensor:
    p = inexact(x)
    is_central = (p > 0.3) & (p < 0.7)  # where the quotient is near one, and its log inaccurate
    offset = where(is_central, 2 * p - 1, 0)
    return where(is_central, log1p(offset) - log1p(-offset), log(p / (1 - p)))


def _times(logarithm: Callable[[Tensor], Tensor], root: int) -> Callable[[Any, Any], Tensor]:
    """`x * logarithm(y)`, which is zero where `x` is."""

    def product(a: Tensor, b: Tensor) -> Tensor:
        is_void = (a == 0) & ~isnan(b) & ~isfinite(logarithm(b))
        return a * logarithm(where(is_void, root, b))

    return product


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "expit": sigmoid,
    "log_expit": _log_sigmoid,
    "logit": _logit,
    "xlogy": _times(log, 1),
    "xlog1py": _times(log1p, 0),
    **{each.__name__: each for each in (cbrt, exp2, expm1, log1p)},
}
# What a ufunc of scipy.special does when it is called on a tensor.
SCIPY_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: in_scipys_dtype(name, formula) for name, formula in _FORMULAS.items()},
    **{name: special_function(name) for name in (*SLOPES, *PARTIALS)},
}
