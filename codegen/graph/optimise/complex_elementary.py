"""Elementary functions of one complex number, as branch-free formulas in its two parts.

Special values and branch cuts are those of C99's Annex G; where it leaves a sign open, glibc's.
"Kahan" is W. Kahan, "Branch cuts for complex elementary functions" (1987).
"""

import math
from collections.abc import Callable

import numpy as np

from codegen.graph.optimise.reals import Pair, Real, apply, choose, copysign, where

LN2 = math.log(2)
DOUBLE = np.dtype(np.float64)


def _larger_part(z: Pair) -> Real:
    return apply("fmax", abs(z.re), abs(z.im))


def _half_range(x: Real) -> int:
    """The power of two at which squares overflow."""
    return np.finfo(x.dtype).maxexp // 2


def _rescaled(z: Pair, undo: Callable[[float], float] = float) -> tuple[Pair, Real]:
    """`z` times a power of four at which its square is in range, and `undo` of that factor."""
    size, half = _larger_part(z), _half_range(z.re)
    is_huge, is_tiny = size > 2.0 ** (half - 2), size < 2.0 ** (-3 * half // 4)

    def of_factor(f: Callable[[float], float]) -> Real:
        otherwise = where(is_tiny, f(2.0 ** (3 * half // 2)), size.like(f(1.0)))
        return where(is_huge, f(2.0 ** (-half - 2)), otherwise)

    return z.scaled(of_factor(float)), of_factor(undo)


def _squared_modulus(z: Pair) -> Real:
    return z.re * z.re + z.im * z.im


def sign(z: Pair) -> Pair:
    w, _ = _rescaled(z)
    modulus = apply("sqrt", _squared_modulus(w))
    unit = choose(modulus.equals(0), z.like(0, 0), Pair(w.re / modulus, w.im / modulus))
    # One infinite part gives the direction, even beside a NaN. Two give none.
    axis = Pair(*(where(apply("isinf", part), copysign(1, part), 0) for part in z))
    return choose(z.either("isinf") & ~z.both("isinf"), axis, unit)


def sqrt(z: Pair) -> Pair:
    """Kahan's CSQRT: the larger part from a sum that cannot cancel, the other from 2uv = y."""
    x, y = z
    w, unscale = _rescaled(z, lambda factor: 1 / math.sqrt(factor))
    modulus = apply("sqrt", _squared_modulus(w))
    larger = apply("sqrt", (abs(w.re) + modulus) * 0.5) * unscale
    larger = where(z.either("isinf"), math.inf, larger)
    smaller = where(apply("isinf", y) | larger.equals(0), larger, abs(y) / (larger + larger))
    return Pair(where(x < 0, smaller, larger), copysign(where(x < 0, larger, smaller), y))


def _cis_for_growth(x: Real, y: Real) -> tuple[Real, Pair]:
    """(r, e^(x - r) cis y), with r = x unless e^x overflows, when its product with cis y may not.

    A reduced r is exact, and still so large that its sinh and cosh are e^r / 2.
    """
    limit = int(math.log(np.finfo(x.dtype).max))
    step = 3 * limit // 4
    cis = Pair(apply("cos", y), apply("sin", y))
    for _ in range(2):  # enough to lift the least subnormal sine to overflow
        cis = cis.scaled(where(x > limit, math.exp(step), x.like(1)))
        x = where(x > limit, x - step, x)
    return x, cis


def exp(z: Pair) -> Pair:
    x, y = z
    reduced, cis = _cis_for_growth(x, y)
    growth = apply("exp", reduced)
    re, im = cis.scaled(growth)
    # A modulus of zero or infinity survives an undefined angle.
    is_limit = apply("isinf", x) & ~apply("isfinite", y)
    is_real = y.equals(0) | (is_limit & (x < 0))
    return Pair(where(is_limit, growth, re), where(is_real, copysign(0, y), im))


def expm1(z: Pair) -> Pair:
    """As in NumPy, and unlike `exp`, an e^x that overflows in z's dtype is taken as infinite."""
    x, y = z.astype(DOUBLE)
    growth, cos = apply("exp", x), apply("cos", y)
    growth = where(apply("isinf", growth.astype(z.re.dtype)), math.inf, growth)
    half_sin = apply("sin", z.im * 0.5)  # narrow, so that its square underflows as in NumPy
    near_zero = apply("expm1", x) * cos - (2 * half_sin * half_sin).astype(DOUBLE)
    re = where((cos > 0.5) & (abs(x) < 1), near_zero, growth * cos - 1)
    return Pair(re, growth * apply("sin", y)).astype(z.re.dtype)


def _log(z: Pair, excess: Real) -> Pair:
    """log z, given |z|² - 1 in a form that keeps its digits near z = 1."""
    w, shift = _rescaled(z, math.log)
    far = apply("log", _squared_modulus(w)) * 0.5 - shift
    re = where((excess > -0.5) & (excess < 2), apply("log1p", excess) * 0.5, far)
    return Pair(where(z.either("isinf"), math.inf, re), apply("arctan2", z.im, z.re))


def log(z: Pair) -> Pair:
    larger, smaller = _larger_part(z), apply("minimum", abs(z.re), abs(z.im))
    return _log(z, (larger - 1) * (larger + 1) + smaller * smaller)


def log1p(z: Pair) -> Pair:
    x, y = z
    return _log(Pair(1 + x, y), x * (2 + x) + y * y)


def _hyperbolic(z: Pair) -> tuple[Real, Real, Pair]:
    """sinh x, cosh x and cis y, with any growth that would overflow moved to the last."""
    reduced, cis = _cis_for_growth(abs(z.re), z.im)
    return copysign(apply("sinh", reduced), z.re), apply("cosh", reduced), cis


def sinh(z: Pair) -> Pair:
    x, y = z
    sinh_x, cosh_x, cis = _hyperbolic(z)
    re = where(x.equals(0), x, where(apply("isinf", x), math.inf, x.like(math.nan)))
    re = where(apply("isfinite", y), sinh_x * cis.re, re)
    return Pair(re, where(y.equals(0), y, cosh_x * cis.im))


def cosh(z: Pair) -> Pair:
    x, y = z
    sinh_x, cosh_x, cis = _hyperbolic(z)
    has_angle = apply("isfinite", y)
    re = where(apply("isinf", x) & ~has_angle, math.inf, cosh_x * cis.re)
    im = where(x.equals(0) & ~has_angle, 0, sinh_x * cis.im)
    return Pair(re, where(y.equals(0), where(x.equals(x), y * copysign(1, x), y), im))


def tanh(z: Pair) -> Pair:
    """The addition formula (h + it) / (1 + iht), which never amplifies an error in h or t."""
    x, y = z
    h, t = apply("tanh", x), apply("tan", y)
    # As h nears ±1, 1 - h² cancels, and the real part is better seen as a correction to h.
    is_near, decay = abs(x) < 1, apply("exp", -2 * abs(x))
    sech_squared = where(is_near, 1 - h * h, 4 * decay / (1 + decay * (2 + decay)))
    denominator = 1 + (h * h) * (t * t)
    im = t * sech_squared / denominator
    re = where(is_near, h * ((1 + t * t) / denominator), h + (h * t) * im)
    is_limit = apply("isinf", x)
    is_real = y.equals(0) | (is_limit & ~apply("isfinite", y))
    return Pair(where(is_limit | x.equals(0), h, re), where(is_real, copysign(0, y), im))


def _is_far(z: Pair) -> Real:
    """Whether squares may overflow, long after 1 has become negligible beside `z`."""
    return _larger_part(z) > 2.0 ** (_half_range(z.re) - 2)


def _arcsin_parts(z: Pair) -> tuple[Real, Real]:
    """Re sqrt(1 - z²) and |Im arcsin z|, from the roots of 1 ± z as in Kahan's CASIN."""
    x, y = z.re, abs(z.im)
    minus, plus = sqrt(Pair(1 - x, y)), sqrt(Pair(1 + x, y))
    is_far = _is_far(z)
    cosine = where(is_far, y, minus.re * plus.re + minus.im * plus.im)
    # Far away the height is log 2|z|, and even |z| may overflow.
    half_modulus = apply("hypot", *z.scaled(0.5))
    sinh_height = where(is_far, half_modulus, minus.re * plus.im + minus.im * plus.re)
    height = apply("arcsinh", sinh_height) + where(is_far, LN2, x.like(0))
    # The roots halve y, which would lose a subnormal one.
    is_tiny = abs(x) + y < float(np.finfo(x.dtype).eps)
    # The imaginary axis keeps its real part even when y is NaN.
    return where(x.equals(0), 1, cosine), where(is_tiny, y, height)


def arcsin(z: Pair) -> Pair:
    cosine, height = _arcsin_parts(z)
    return Pair(apply("arctan2", z.re, cosine), copysign(height, z.im))


def arccos(z: Pair) -> Pair:
    cosine, height = _arcsin_parts(z)
    return Pair(apply("arctan2", cosine, z.re), -copysign(height, z.im))


def arccosh(z: Pair) -> Pair:
    angle, height = arccos(z)
    return Pair(abs(height), copysign(angle, z.im))


def arctanh(z: Pair) -> Pair:
    """Kahan's CATANH, in the right half-plane, where the argument of log1p is positive."""
    x, y = abs(z.re), z.im
    re = apply("log1p", 4 * x / _squared_modulus(Pair(1 - x, y))) * 0.25
    im = apply("arctan2", 2 * y, (1 - x) * (1 + x) - y * y) * 0.5
    # Beside the pole y² underflows.
    is_at_pole = x.equals(1) & (abs(y) < float(np.finfo(x.dtype).eps))
    re = where(is_at_pole, (LN2 - apply("log", abs(y))) * 0.5, re)
    # Far away the function is 1/z ± iπ/2.
    is_far, half_modulus = _is_far(z), apply("hypot", *z.scaled(0.5))
    re = where(is_far, x * 0.25 / half_modulus / half_modulus, re)
    im = where(is_far & (apply("isinf", y) | ~z.either("isnan")), copysign(math.pi / 2, y), im)
    return Pair(copysign(where(z.either("isinf") | x.equals(0), 0, re), z.re), im)


def _rotated(f: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """f(iz) / i. For an odd f that commutes with conjugation, that only swaps the parts."""

    def rotated(z: Pair) -> Pair:
        re, im = f(Pair(z.im, z.re))
        return Pair(im, re)

    return rotated


sin, tan, arctan, arcsinh = map(_rotated, (sinh, tanh, arctanh, arcsin))


def cos(z: Pair) -> Pair:
    return cosh(Pair(-z.im, z.re))
