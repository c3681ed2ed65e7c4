"""The table of complex operations, each a formula in real and imaginary parts.

Arithmetic and ordering are here. They round as NumPy's own loops do, and so share their range.
"""

import math
from collections.abc import Callable

from codegen.graph.optimise import complex_elementary as elementary
from codegen.graph.optimise.reals import Pair, Real, apply, choose, copysign, where

_MULTIPLIED_POWERS = 100  # NumPy multiplies out integer exponents smaller than this
_CIRCULAR = "sin", "cos", "tan", "arcsin", "arccos", "arctan"
_HYPERBOLIC = "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"


def _in_double(f: Callable[..., Pair]) -> Callable[..., Pair]:
    """`f` computed in float64, which leaves a complex64 result with a single rounding."""
    return lambda *zs: f(*(z.astype(elementary.DOUBLE) for z in zs)).astype(zs[0].re.dtype)


def multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def divide(a: Pair, b: Pair) -> Pair:
    """Smith (1962), Algorithm 116: dividing through by b's larger part avoids its square."""
    is_wide = abs(b.re) >= abs(b.im)
    larger, smaller = choose(is_wide, b, Pair(b.im, b.re))
    ratio = smaller / larger
    if_wide = Pair(a.re + a.im * ratio, a.im - a.re * ratio)
    numerator = choose(is_wide, if_wide, Pair(a.re * ratio + a.im, a.im * ratio - a.re))
    scale = 1 / (larger + smaller * ratio)
    is_by_zero = _is_zero(b)
    return choose(is_by_zero, a, numerator).scaled(where(is_by_zero, math.inf, scale))


def power(a: Pair, b: Pair) -> Pair:
    n = b.re
    is_multiplied = b.im.equals(0) & n.equals(apply("rint", n)) & (abs(n) < _MULTIPLIED_POWERS)
    result = choose(is_multiplied, _integer_power(a, n), _general_power(a, b))
    of_zero = choose(n > 0, a.like(0, 0), a.like(math.nan, math.nan))
    return choose(_is_zero(b), a.like(1, 0), choose(_is_zero(a), of_zero, result))


def _integer_power(a: Pair, n: Real) -> Pair:
    """Repeated squaring. When `n` is a constant, only the products that it needs remain."""
    one = a.like(1, 0)
    product, square, bits = one, a, abs(n)
    for _ in range(_MULTIPLIED_POWERS.bit_length()):
        higher = apply("floor", bits * 0.5)
        product = choose(bits > 2 * higher, multiply(product, square), product)
        square, bits = multiply(square, square), higher
    result = choose(n < 0, divide(one, product), product)
    # NumPy spares these the factor 1 + 0i, which changes infinities and the signs of zeros.
    square = multiply(a, a)
    for exponent, value in enumerate((a, square, multiply(a, square)), start=1):
        result = choose(n.equals(exponent), value, result)
    return result


@_in_double
def _general_power(a: Pair, b: Pair) -> Pair:
    return elementary.exp(_multiply_keeping_infinity(b, elementary.log(a)))


def _multiply_keeping_infinity(a: Pair, b: Pair) -> Pair:
    """C99 G.5.1: an infinite factor gives an infinite product, though both parts be NaN."""

    def direction(z: Pair) -> Pair:
        units = (copysign(apply("isinf", part).astype(part.dtype), part) for part in z)
        numbers = (where(apply("isnan", part), 0, part) for part in z)
        return choose(z.either("isinf"), Pair(*units), Pair(*numbers))

    product = multiply(a, b)
    is_lost = product.both("isnan") & (a.either("isinf") | b.either("isinf"))
    return choose(is_lost, multiply(direction(a), direction(b)).scaled(math.inf), product)


def _is_zero(z: Pair) -> Real:
    return z.re.equals(0) & z.im.equals(0)


def _equal(a: Pair, b: Pair) -> Real:
    return a.re.equals(b.re) & a.im.equals(b.im)


def _ordering(strict: str, on_ties: str) -> Callable[[Pair, Pair], Real]:
    """Lexicographic order, in which a NaN in any part makes the comparison false."""

    def compare(a: Pair, b: Pair) -> Real:
        decided = apply(strict, a.re, b.re) & ~Pair(a.im, b.im).either("isnan")
        return decided | (a.re.equals(b.re) & apply(on_ties, a.im, b.im))

    return compare


_at_least, _at_most = _ordering("greater", "greater_equal"), _ordering("less", "less_equal")

COMPLEX: dict[str, Callable[..., Pair | Real]] = {
    "add": lambda a, b: Pair(a.re + b.re, a.im + b.im),
    "subtract": lambda a, b: Pair(a.re - b.re, a.im - b.im),
    "multiply": multiply,
    "divide": divide,
    "power": power,
    "negative": lambda z: Pair(-z.re, -z.im),
    "conjugate": lambda z: Pair(z.re, -z.im),
    "absolute": lambda z: apply("hypot", *z),
    "rint": lambda z: Pair(apply("rint", z.re), apply("rint", z.im)),
    "isnan": lambda z: z.either("isnan"),
    "isinf": lambda z: z.either("isinf"),
    "isfinite": lambda z: z.both("isfinite"),
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "less": _ordering("less", "less"),
    "less_equal": _at_most,
    "greater": _ordering("greater", "greater"),
    "greater_equal": _at_least,
    "maximum": lambda a, b: choose(a.either("isnan") | _at_least(a, b), a, b),
    "minimum": lambda a, b: choose(a.either("isnan") | _at_most(a, b), a, b),
    "fmax": lambda a, b: choose(b.either("isnan") | _at_least(a, b), a, b),
    "fmin": lambda a, b: choose(b.either("isnan") | _at_most(a, b), a, b),
    # Solvers' loops hold these three, so they keep their precision: float64 is slow on many GPUs.
    "sign": elementary.sign,
    "sqrt": elementary.sqrt,
    "exp": elementary.exp,
    "exp2": lambda z: elementary.exp(z.scaled(elementary.LN2)),  # NumPy rounds this product too
    "expm1": elementary.expm1,
    "log": _in_double(elementary.log),
    "log2": _in_double(lambda z: elementary.log(z).scaled(math.log2(math.e))),
    "log10": _in_double(lambda z: elementary.log(z).scaled(math.log10(math.e))),
    "log1p": _in_double(elementary.log1p),
    **{name: _in_double(getattr(elementary, name)) for name in (*_CIRCULAR, *_HYPERBOLIC)},
}
