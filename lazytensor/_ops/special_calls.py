"""Error, gamma, beta and Bessel functions, as calls to `scipy.special` or to its twin in CuPy."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph.node import Type
from codegen.graph.primitives import stop_gradient
from codegen.graph.routine import SpecialFunction
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.promotion import as_tensor, kind_of
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import exp, isfinite, log, log1p, minimum, sign, sqrt, where
from lazytensor._ops.shapes import broadcast_arrays

Slope = Callable[..., Tensor]  # of a function's value and its operands

_ERF_SLOPE, _GAUSS_PEAK = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


def _library(xp: Any) -> Any:
    return importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")


@dataclass(frozen=True)
class Special(Differentiable):
    """Of real operands, which have one type."""

    name = "special"
    is_harmless = True
    function: str
    order: int = 0  # the first argument of Hurwitz's zeta, which gives the derivatives of psi

    def __call__(self, *operands: Tensor) -> Tensor:
        x = operands[0]
        return call(self, operands, [x._node.type])[0] if x.size else x.copy()

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        function, first = (
            getattr(_library(xp), self.function),
            [float(self.order)] * bool(self.order),
        )
        return [xp.asarray(function(*first, *arrays), arrays[0].dtype)]

    def as_standard(self) -> SpecialFunction | None:
        return None if self.order else SpecialFunction(self.function)

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[0].shape)

    def work(self, operands: Sequence[Type]) -> float:
        return 40 * operands[0].size * len(operands) ** 2

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (y,), varied = results, [(k, t) for k, t in enumerate(tangents) if t is not None]
        if self.order:
            return [
                t * (-self.order * Special("zeta", self.order + 1)(*operands)) for _, t in varied
            ]
        slopes = PARTIALS.get(self.function) or [SLOPES[self.function]]
        first, *others = (t * slopes[k](y, *operands) for k, t in varied)
        return [sum(others, first)]


def _over(y: Tensor, x: Tensor) -> Tensor:
    """For a Bessel function of the first kind and of order one, which starts as x / 2."""
    return where(x == 0, 0.5, y / where(x == 0, 1, x))


# Each function's derivative, from its value and its operand.
SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "erf": lambda y, x: _ERF_SLOPE * exp(-x * x),
    "erfc": lambda y, x: -_ERF_SLOPE * exp(-x * x),
    "erfcx": lambda y, x: 2 * x * y - _ERF_SLOPE,
    "erfinv": lambda y, x: exp(y * y) / _ERF_SLOPE,
    "erfcinv": lambda y, x: -exp(y * y) / _ERF_SLOPE,
    "ndtr": lambda y, x: _GAUSS_PEAK * exp(-x * x / 2),
    "log_ndtr": lambda y, x: 2 * _GAUSS_PEAK / Special("erfcx")(-x / math.sqrt(2)),
    "ndtri": lambda y, x: exp(y * y / 2) / _GAUSS_PEAK,
    "gamma": lambda y, x: y * Special("psi")(x),
    "gammaln": lambda y, x: Special("psi")(x),
    "psi": lambda y, x: Special("zeta", 2)(x),
    "j0": lambda y, x: -Special("j1")(x),
    "j1": lambda y, x: Special("j0")(x) - _over(y, x),
    "y0": lambda y, x: -Special("y1")(x),
    "y1": lambda y, x: Special("y0")(x) - y / x,
    "i0": lambda y, x: Special("i1")(x),
    "i1": lambda y, x: Special("i0")(x) - _over(y, x),
    "i0e": lambda y, x: Special("i1e")(x) - sign(x) * y,
    "i1e": lambda y, x: Special("i0e")(x) - _over(y, x) - sign(x) * y,
    "k0": lambda y, x: -Special("k1")(x),
    "k1": lambda y, x: -Special("k0")(x) - y / x,
    "exp1": lambda y, x: -exp(-x) / x,
    "expi": lambda y, x: exp(x) / x,
}


def _log_power(
    base: Tensor, exponent: Tensor, logarithm: Callable[[Tensor], Tensor] = log
) -> Tensor:
    """`exponent * logarithm(base)`, which is zero where the exponent is, at any base."""
    return exponent * logarithm(where((exponent == 0) & ~isfinite(logarithm(base)), 0.5, base))


def _gamma_density(_: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return exp(_log_power(x, a - 1) - x - Special("gammaln")(a))


def _beta_density(_: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return exp(_log_power(x, a - 1) + _log_power(-x, b - 1, log1p) - Special("betaln")(a, b))


def _by_shape(lower: Callable[..., Tensor], upper: Callable[..., Tensor], k: int) -> Slope:
    """A distribution function's derivative by a parameter, which has no closed form.

    The logarithm of the smaller tail is so smooth that central differences give ten digits.
    """

    def slope(y: Tensor, *operands: Tensor) -> Tensor:
        given = [x.astype("float64") for x in operands]
        is_lower, step = lower(*given) < 0.5, Tensor(stop_gradient(given[k]._node))
        step = minimum(step, sqrt(step)) / 64

        def tail(steps: int) -> Tensor:
            moved = [x + steps * step if j == k else x for j, x in enumerate(given)]
            return where(is_lower, lower(*moved), upper(*moved))

        tails = {n: tail(n) for n in range(-3, 4)}
        is_void = (tails[-3] == 0) | (tails[3] == 0)
        change = (
            weight * log(where(is_void, 1, tails[n]) / where(is_void, 1, tails[-n]))
            for n, weight in ((1, 3 / 4), (2, -3 / 20), (3, 1 / 60))
        )
        return (where(is_lower, tails[0], -tails[0]) * sum(change) / step).astype(y.dtype)

    return slope


def _beta_complement(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return Special("betainc")(b, a, 1 - x)


def _negated(slope: Slope) -> Slope:
    return lambda *given: -slope(*given)


def _log_beta(own: Tensor, other: Tensor) -> Tensor:
    return Special("psi")(own) - Special("psi")(own + other)


_GAMMA = _by_shape(Special("gammainc"), Special("gammaincc"), 0), _gamma_density
# Likewise for functions of several operands, by each.
PARTIALS: dict[str, Sequence[Slope]] = {
    "gammainc": _GAMMA,
    "gammaincc": [*map(_negated, _GAMMA)],
    "betainc": [
        *(_by_shape(Special("betainc"), _beta_complement, k) for k in (0, 1)),
        _beta_density,
    ],
    "betaln": [lambda y, a, b: _log_beta(a, b), lambda y, a, b: _log_beta(b, a)],
    "beta": [lambda y, a, b: y * _log_beta(a, b), lambda y, a, b: y * _log_beta(b, a)],
}


def in_scipys_dtype(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, of operands in the dtype that SciPy's ufunc `name` computes in."""

    def converted(*given: Any) -> Tensor:
        operands, ufunc = [*map(as_tensor, given)], getattr(_library(np), name)
        kinds = (
            kind_of(x) if len(given) > 1 and x.dtype.kind != "b" else x.dtype for x in operands
        )
        dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
        return function(*(Tensor(x._node).astype(dtype) for x in operands))

    return converted


def special_function(name: str) -> Callable[..., Tensor]:
    def function(*operands: Tensor) -> Tensor:
        if operands[0].dtype.kind == "c":
            raise NotImplementedError(f"{name} is supported for real values.\nUse lt.callback.")
        return Special(name)(*broadcast_arrays(*operands))

    return in_scipys_dtype(name, function)
