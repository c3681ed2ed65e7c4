"""Python's own numbers at run time. Where Python would raise or pass 62 bits, a check fails."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, INDEX
from lazytensor._capture.forms import LIMIT
from lazytensor._capture.run import Run
from lazytensor._capture.signals import Raised, Unsupported
from lazytensor._language import control, promotion
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import frexp, modf
from lazytensor._ops.special_calls import special_function

Bounds = tuple[int, int]

_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_GROWING = operator.add, operator.sub, operator.mul
_MOST_TRIPS = 2**46  # of a loop, which would take days
_EXACT = 2**53  # integers up to this are floats too
_STEP = 2**16  # so many steps of this size still do not wrap
_TOO_LARGE = "A Python integer has grown too large.\nConvert it to a float first."


def is_number(value: Any) -> bool:
    return value._weak if isinstance(value, Tensor) else type(value) in (bool, int, float, complex)


def weak(value: Any, dtype: Any = None) -> Tensor:
    """One element as a Python number."""
    node = prim.reshape(promotion.as_node(value), ())
    wide: Any = {"b": BOOL, "i": INDEX, "u": INDEX, "f": float, "c": complex}[node.dtype.kind]
    return Tensor(prim.cast(node, np.dtype(dtype or wide)), weak=True)


def _checked(value: Tensor, ok: Any, kind: type[Exception], message: str) -> Tensor:
    node = promotion.checked(value._node, promotion.as_node(ok), kind, message)
    return Tensor(node, weak=value._weak)


def bounds(run: Run, value: Any) -> Bounds:
    if not isinstance(value, Tensor):
        return int(value), int(value)
    if value.dtype == BOOL:
        return 0, 1
    if value._value in control.counters:
        return -_MOST_TRIPS, _MOST_TRIPS
    return run.world.bounds.get(value._value) or run.bounds.get(value._value, (-LIMIT, LIMIT))


def bounded(run: Run, value: Tensor, low: int, high: int) -> Tensor:
    run.bounds[value._value] = max(low, -LIMIT), min(high, LIMIT)
    return value


def _is_integer(value: Any) -> bool:
    return value.dtype.kind in "bi" if isinstance(value, Tensor) else isinstance(value, int)


def binary(run: Run, op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Both are Python numbers, and one is known only at run time."""
    if any(type(x) is int and abs(x) >= LIMIT << run.is_pure for x in (a, b)):
        raise Unsupported("a Python integer needs more than 62 bits")
    are_integers = _is_integer(a) and _is_integer(b)
    if op is operator.pow and not are_integers:
        return _power(a, b)
    result: Tensor = op(a, b)
    if result.dtype == BOOL and not (are_integers or run.is_pure):
        for each in filter(_is_integer, (a, b)):
            if max(map(abs, bounds(run, each))) > _EXACT:
                message = "A Python integer is too large to be compared with a float."
                result = _checked(result, abs(each) <= _EXACT, OverflowError, message)
    if op in _DIVISIONS and (isinstance(b, Tensor) or not b):
        result = _checked(result, b != 0, ZeroDivisionError, "Division by zero.")
    if op in (operator.lshift, operator.rshift) and bounds(run, b)[0] < 0:
        result = _checked(result, b >= 0, ValueError, "Negative shift count.")
    return (
        _integer_result(run, op, a, b, result) if are_integers and result.dtype == INDEX else result
    )


def _integer_result(
    run: Run, op: Callable[[Any, Any], Any], a: Any, b: Any, result: Tensor
) -> Tensor:
    (low, high), other = first, second = bounds(run, a), bounds(run, b)
    if op in _GROWING:
        corners = [op(*pair) for pair in itertools.product(first, second)]
        low, high = min(corners), max(corners)
        if max(-low, high) < LIMIT:
            return bounded(run, result, low, high)
    is_whole = op is operator.pow and other[0] >= 0
    if is_whole and (size := max(-low, high, 1) ** min(other[1], 64)) < LIMIT:
        return bounded(run, result, -size, size)
    if op in (operator.add, operator.sub):
        is_step = any(max(map(abs, each)) <= _STEP for each in (first, second))
        if is_step and (not run.is_pure or any(region.is_body for region in run.regions)):
            return result
        # A pure function's arguments may have all 64 bits, so there the signs must tell.
        same, other_sign = (a ^ b, a ^ result) if op is operator.sub else (a ^ result, b ^ result)
        fits = (same & other_sign) >= 0 if run.is_pure else (result > -LIMIT) & (result < LIMIT)
    elif op in (operator.mul, operator.pow, operator.lshift):  # in floats, which cannot wrap
        x, y = weak(a, float), weak(b, float)
        fits = ~(
            abs(x * 2.0**y if op is operator.lshift else op(x, y)) >= (LIMIT << run.is_pure) * 0.99
        )
    else:
        size = max(map(abs, other if op is operator.mod else first))
        if op is operator.and_ and (masks := [x[1] for x in (first, second) if x[0] >= 0]):
            return bounded(run, result, 0, min(masks))
        is_smaller = op in (operator.mod, operator.floordiv, operator.rshift)
        return bounded(run, result, -size, size) if is_smaller else result
    run.needs_python()
    return _checked(result, fits, OverflowError, _TOO_LARGE)


def _power(a: Any, b: Any) -> Tensor:
    result: Tensor = a**b
    message = "A power of Python numbers overflows, divides by zero or is complex."
    were_finite = lt.isfinite(a) & lt.isfinite(b)
    return _checked(result, lt.isfinite(result) | ~were_finite, OverflowError, message)


def to_integer(value: Tensor) -> Tensor:
    if value.dtype.kind == "c":
        raise Unsupported("a complex number is converted to a real one")
    if (
        value.dtype.kind == "b"
        or (value.dtype.itemsize < 8 and value.dtype.kind != "f")
        or (value._weak and value.dtype == INDEX)
    ):
        return value if value._weak and value.dtype == INDEX else weak(value, INDEX)
    fits = (
        (value > -LIMIT) & (value < LIMIT)
        if value.dtype == INDEX
        else abs(weak(value, float)) < LIMIT * 0.99
    )
    return _checked(weak(value, INDEX), fits, OverflowError, "A number is no 62-bit integer.")


def to_float(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype.kind == "c":
        raise Unsupported("a complex number is converted to a real one")
    return weak(value, float) if isinstance(value, Tensor) else float(value)


def _of_floats(
    function: Callable[..., Any], fails: Callable[[Any, Any], Any] | None = None
) -> Callable[..., Tensor]:
    """`math` raises where NumPy makes a NaN or an infinity out of ordinary numbers.

    `fails` tells that from the argument and the result, where there is a quicker way.
    """

    def checked(*args: Any) -> Tensor:
        given = list(map(to_float, args))
        result = weak(function(*given))
        if result.dtype == BOOL:
            return result
        if fails:
            return _checked(
                result, ~fails(given[0], result), ValueError, "Math domain or range error."
            )
        were_finite = lt.all(lt.isfinite(lt.stack(given))) if given[1:] else lt.isfinite(given[0])
        had_nan = lt.any(lt.isnan(lt.stack(given))) if given[1:] else lt.isnan(given[0])
        ok = lt.isfinite(result) | had_nan | (~were_finite & lt.isinf(result))
        return _checked(result, ok, ValueError, "Math domain or range error.")

    return checked


def _rounding(function: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    return lambda x: to_integer(function(to_float(x)) if x.dtype.kind == "f" else x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Tensor:
    a, b = to_float(a), to_float(b)
    allowed = lt.maximum(rel_tol * lt.maximum(abs(a), abs(b)), abs_tol)
    return weak((a == b) | (lt.isfinite(a) & lt.isfinite(b) & (abs(a - b) <= allowed)))


def _integer(value: Any) -> Tensor:
    x = promotion.as_tensor(value)
    if x.dtype.kind not in "biu":
        raise Raised(TypeError, f"A {x.dtype} cannot be interpreted as an integer")
    return to_integer(x if isinstance(value, Tensor) else Tensor(x._node))


def _gcd(*integers: Any) -> Tensor:
    first, *others = map(_integer, integers)
    return weak(functools.reduce(lt.gcd, others, abs(first)))


def _lcm(*integers: Any) -> Tensor:
    result, *others = (abs(_integer(each)) for each in integers)
    for other in others:
        factor = other // lt.maximum(lt.gcd(result, other), 1)
        fits = weak(result, float) * weak(factor, float) < LIMIT * 0.99
        result = _checked(weak(result * factor), fits, OverflowError, _TOO_LARGE)
    return result


def _ldexp(x: Any, exponent: Any) -> Tensor:
    if not (is_number(exponent) and _is_integer(exponent)):
        raise Raised(TypeError, "Expected an int as second argument to ldexp")
    result = weak(lt.ldexp(x := to_float(x), weak(exponent, INDEX)))
    return _checked(result, ~lt.isinf(result) | lt.isinf(x), OverflowError, "Math range error.")


def _in_two(function: Callable[[Any], tuple[Tensor, Tensor]]) -> Callable[[Any], Any]:
    return lambda x: tuple(map(weak, function(to_float(x))))


_SAME_NAMES = (
    "cbrt exp2 expm1 log2 log10 log1p tan asin acos atan atan2 sinh cosh tanh "
    "asinh acosh atanh fabs fmod copysign degrees radians pow isnan isinf isfinite "
    "nextafter"
)
MATH: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _of_floats(getattr(np, name)) for name in _SAME_NAMES.split()},
    **{getattr(math, name): _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{
        getattr(math, x): _of_floats(getattr(np, x), lambda x, _: lt.isinf(x))
        for x in ("sin", "cos")
    },
    math.exp: _of_floats(np.exp, lambda x, y: (y == np.inf) & (x < y)),
    math.sqrt: _of_floats(np.sqrt, lambda x, _: x < 0),
    math.log: _of_floats(_log),
    math.hypot: _of_floats(lambda *sides: lt.hypot.reduce(lt.stack(sides))),
    math.isclose: _is_close,
    math.gcd: _gcd,
    math.lcm: _lcm,
    math.ldexp: _ldexp,
    math.frexp: _in_two(frexp),
    math.modf: _in_two(modf),
    **{getattr(math, x): _of_floats(special_function(x)) for x in ("erf", "erfc", "gamma")},
    math.lgamma: _of_floats(
        lambda x: lt.where(lt.isinf(x), np.inf, special_function("gammaln")(x))
    ),
}
rounded = _rounding(np.rint)
