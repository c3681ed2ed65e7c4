"""Error, gamma and Bessel functions, as calls to `scipy.special` or to its twin in CuPy."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph.node import Type
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.promotion import as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import exp, sign, where

_ERF_SLOPE, _GAUSS_PEAK = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


def _library(xp: Any) -> Any:
    return importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")


@dataclass(frozen=True)
class Special(Differentiable):
    """Of one real operand."""

    name = "special"
    function: str
    order: int = 0  # the first argument of Hurwitz's zeta, which gives the derivatives of psi

    def __call__(self, x: Tensor) -> Tensor:
        return call(self, [x], [x._node.type])[0] if x.size else x.copy()

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        (x,), function = arrays, getattr(_library(xp), self.function)
        return [xp.asarray(function(float(self.order), x) if self.order else function(x), x.dtype)]

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[0].shape)

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (x,), (y,), (t,) = operands, results, tangents
        if self.order:
            return [t * (-self.order * Special("zeta", self.order + 1)(x))]
        return [t * SLOPES[self.function](y, x)]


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


def special_function(name: str) -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        operand = Tensor(as_node(x))
        dtype = getattr(_library(np), name).resolve_dtypes((operand.dtype, None))[1]
        if dtype.kind == "c":
            raise NotImplementedError(f"{name} is supported for real values.\nUse lt.callback.")
        return Special(name)(operand.astype(dtype))

    return function
