"""Functions that act on each element alone."""

import operator
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Node
from lazytensor._language import arrays, promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_operand, as_tensor, convert
from lazytensor._language.tensor import Tensor, check_device
from lazytensor._language.views import View
from lazytensor._ops import exact
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.selections import nonzero
from lazytensor._ops.ufunc import Ufunc

add = Ufunc(np.add)
subtract = Ufunc(np.subtract)
multiply = Ufunc(np.multiply)
divide = true_divide = Ufunc(np.divide)
floor_divide = Ufunc(np.floor_divide)
remainder = mod = Ufunc(np.remainder)
fmod = Ufunc(np.fmod)
power = pow = Ufunc(np.power)
float_power = Ufunc(np.float_power)
negative = Ufunc(np.negative)
positive = Ufunc(np.positive)
absolute = abs = Ufunc(np.absolute)
fabs = Ufunc(np.fabs)
sign = Ufunc(np.sign)
square = Ufunc(np.square)
reciprocal = Ufunc(np.reciprocal)
sqrt = Ufunc(np.sqrt)
cbrt = Ufunc(np.cbrt)
exp = Ufunc(np.exp)
exp2 = Ufunc(np.exp2)
expm1 = Ufunc(np.expm1)
log = Ufunc(np.log)
log2 = Ufunc(np.log2)
log10 = Ufunc(np.log10)
log1p = Ufunc(np.log1p)
logaddexp = Ufunc(np.logaddexp)
logaddexp2 = Ufunc(np.logaddexp2)
sin = Ufunc(np.sin)
cos = Ufunc(np.cos)
tan = Ufunc(np.tan)
arcsin = asin = Ufunc(np.arcsin)
arccos = acos = Ufunc(np.arccos)
arctan = atan = Ufunc(np.arctan)
arctan2 = atan2 = Ufunc(np.arctan2)
sinh = Ufunc(np.sinh)
cosh = Ufunc(np.cosh)
tanh = Ufunc(np.tanh)
arcsinh = asinh = Ufunc(np.arcsinh)
arccosh = acosh = Ufunc(np.arccosh)
arctanh = atanh = Ufunc(np.arctanh)
hypot = Ufunc(np.hypot)
deg2rad = radians = Ufunc(np.deg2rad)
rad2deg = degrees = Ufunc(np.rad2deg)
floor = Ufunc(np.floor)
ceil = Ufunc(np.ceil)
trunc = Ufunc(np.trunc)
rint = Ufunc(np.rint)
copysign = Ufunc(np.copysign)
nextafter = Ufunc(np.nextafter)
spacing = Ufunc(np.spacing)
heaviside = Ufunc(np.heaviside)
signbit = Ufunc(np.signbit)
isnan = Ufunc(np.isnan)
isinf = Ufunc(np.isinf)
isfinite = Ufunc(np.isfinite)
maximum = Ufunc(np.maximum)
minimum = Ufunc(np.minimum)
fmax = Ufunc(np.fmax)
fmin = Ufunc(np.fmin)
equal = Ufunc(np.equal)
not_equal = Ufunc(np.not_equal)
less = Ufunc(np.less)
less_equal = Ufunc(np.less_equal)
greater = Ufunc(np.greater)
greater_equal = Ufunc(np.greater_equal)
logical_and = Ufunc(np.logical_and)
logical_or = Ufunc(np.logical_or)
logical_xor = Ufunc(np.logical_xor)
logical_not = Ufunc(np.logical_not)
bitwise_and = Ufunc(np.bitwise_and)
bitwise_or = Ufunc(np.bitwise_or)
bitwise_xor = Ufunc(np.bitwise_xor)
invert = bitwise_invert = bitwise_not = Ufunc(np.invert)
left_shift = bitwise_left_shift = Ufunc(np.left_shift)
right_shift = bitwise_right_shift = Ufunc(np.right_shift)
bitwise_count = Ufunc(np.bitwise_count)
gcd = Ufunc(np.gcd)
lcm = Ufunc(np.lcm)
ldexp = Ufunc(np.ldexp)
conjugate = conj = Ufunc(np.conjugate)


@public
def where(condition: Any, x: Any = None, y: Any = None, /) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere. Without them, it is `lt.nonzero`."""
    if x is None and y is None:
        return nonzero(condition)  # type: ignore[no-any-return]
    if x is None or y is None:
        raise ValueError("where needs both `x` and `y`, or neither.")
    return _chosen(condition, x, y)


def _chosen(condition: Any, x: Any, y: Any) -> Tensor:
    choices = as_operand(x), as_operand(y)
    dtype = promotion.common_dtype(*choices)
    nodes = [convert(as_operand(condition), BOOL), *(convert(each, dtype) for each in choices)]
    return Tensor(prim.elementwise("where", *promotion.broadcast_together(nodes)))


@public
def astype(
    x: Any, /, dtype: Any, *, casting: Any = "unsafe", copy: bool = True, device: Any = None
) -> Tensor:
    """`x` converted to `dtype`. Floats are truncated; complex values keep their real part."""
    tensor, dtype = as_tensor(x), arrays.check_dtype(dtype)
    check_device(device)
    if not np.can_cast(tensor.dtype, dtype, casting):
        raise TypeError(f"Cannot cast {tensor.dtype} to {dtype} by the rule {casting!r}.")
    if not copy and tensor.dtype == dtype and not tensor._weak:
        return tensor
    return Tensor(convert(Tensor(tensor._copied), dtype), is_array=not tensor._scalar)


@public_with_out
def clip(
    a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Tensor:
    """`a` limited to the bounds, of which either may be None."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("clip takes each bound once, as `min` or `a_min`, `max` or `a_max`.")
    result = Tensor(promotion.as_node(a))
    for limit, bound, side in (
        (maximum, min if a_min is None else a_min, "min"),
        (minimum, max if a_max is None else a_max, "max"),
    ):
        if type(bound) is int and result.dtype.kind in "iu":
            # A bound beyond the dtype's range limits nothing.
            end = getattr(np.iinfo(result.dtype), side)
            bound = None if (bound <= end if side == "min" else bound >= end) else bound
        result = result if bound is None else limit(result, bound)
    return result


@public_with_out
def round(a: Any, decimals: int = 0) -> Tensor:
    """`a` rounded to `decimals` places, with ties to even."""
    x, decimals = Tensor(promotion.as_node(a)), operator.index(decimals)
    if x.dtype.kind == "c" and decimals:
        return from_parts(round(x.real, decimals), round(x.imag, decimals))
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if not decimals:
        return rint(x)
    scale = 10.0 ** (decimals if decimals > 0 else -decimals)
    return astype(rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale, x.dtype)


around = round


@public_with_out
def fix(x: Any) -> Tensor:
    """`x` rounded towards zero."""
    return trunc(x)


@public
def divmod(x1: Any, x2: Any, /) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


@public
def modf(x: Any, /) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, both with the sign of `x`."""
    whole = trunc(copysign(x, x))  # which makes integers floats
    return copysign(where(isinf(whole), 0, subtract(x, whole)), whole), whole


@public
def frexp(x: Any, /) -> tuple[Tensor, Tensor]:
    """The mantissa, whose size is in [0.5, 1), and the power of two that scales it to `x`."""
    mantissa, exponent = exact.frexp(promotion.as_node(copysign(x, x)))  # a float, as in modf
    return Tensor(mantissa), Tensor(exponent)


@public_with_out
def isposinf(x: Any) -> Tensor:
    """Whether `x` is infinite and positive."""
    return isinf(x) & ~signbit(x)


@public_with_out
def isneginf(x: Any) -> Tensor:
    """Whether `x` is infinite and negative."""
    return isinf(x) & signbit(x)


@public
def isreal(x: Any) -> Tensor:
    """Whether the imaginary part is zero."""
    return equal(imag(x), 0)


@public
def iscomplex(x: Any) -> Tensor:
    """Whether the imaginary part is not zero."""
    return not_equal(imag(x), 0)


def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`, where an infinite part leaves the other alone."""
    return Tensor(prim.elementwise("complex", real._node, imag._node))


def _part(x: Tensor, name: str) -> Tensor:
    def write(whole: Node, part: Node) -> Node:
        parts = (
            part if each == name else prim.elementwise(each, whole) for each in ("real", "imag")
        )
        return prim.elementwise("complex", *parts)

    if x._scalar:
        return Tensor(prim.elementwise(name, x._node), weak=x._weak)
    return x._viewed(View(lambda whole: prim.elementwise(name, whole), write))


@public
def real(val: Any) -> Tensor:
    """The real part, as a view."""
    x = as_tensor(val)
    return _part(x, "real") if x.dtype.kind == "c" else x


@public
def imag(val: Any) -> Tensor:
    """The imaginary part, as a view."""
    x = as_tensor(val)
    if x.dtype.kind == "c":
        return _part(x, "imag")
    return x._viewed(View(lambda whole: prim.full(whole.shape, 0, whole.dtype), None))


@public
def angle(z: Any, deg: bool = False) -> Tensor:
    """The argument of complex numbers."""
    result = arctan2(imag(z), real(z))
    return result * (180 / np.pi) if deg else result


@public
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`."""
    x, y = as_tensor(a), as_tensor(b)
    y = y if y.dtype.kind in "fc" else y * 1.0
    close = (less_equal(absolute(x - y), atol + rtol * y.__abs__()) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close
