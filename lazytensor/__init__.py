"""Write an iterative algorithm once as array code; run it as a few fused CPU or CUDA kernels."""

# fmt: off
# isort: off
import importlib as _importlib
import typing as _typing

from numpy import (
    bool, complex64, complex128, e, finfo, float32, float64, iinfo, inf, int8, int16, int32, int64,
    nan, newaxis, pi, uint8, uint16, uint32, uint64,
)

from lazytensor._compile.evaluate import evaluate
from lazytensor._compile.function import function
from lazytensor._compile.jit import jit
from lazytensor._compile.residency import shared, to_device, to_host
from lazytensor._language.control import cond, fori_loop, scan, while_loop
from lazytensor._ops.creation import (
    arange, array, asarray, copy, empty, empty_like, eye, full, full_like, identity, linspace, ones,
    ones_like, result_type, tensor, tril, triu, zeros, zeros_like,
)
from lazytensor._ops.elementwise import (
    abs, absolute, acos, acosh, add, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2,
    arctanh, around, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, cbrt, ceil, clip,
    conj, conjugate, copysign, cos, cosh, deg2rad, degrees, divide, equal, exp, exp2, expm1, fabs,
    float_power, floor, floor_divide, fmax, fmin, fmod, greater, greater_equal, heaviside, hypot,
    imag, invert, isclose, isfinite, isinf, isnan, left_shift, less, less_equal, log, log10, log1p,
    log2, logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum,
    minimum, mod, multiply, negative, nextafter, not_equal, positive, pow, power, rad2deg, radians,
    real, reciprocal, remainder, right_shift, rint, round, sign, signbit, sin, sinh, sqrt, square,
    subtract, tan, tanh, true_divide, trunc, where,
)
from lazytensor._ops.indexing import dynamic_slice, dynamic_update_slice
from lazytensor._ops.joining import (
    append, column_stack, concat, concatenate, diff, hstack, pad, repeat, roll, stack, tile, vstack,
)
from lazytensor._ops.matrices import cross, diag, diagonal, inner, trace
from lazytensor._ops.products import dot, matmul, outer, tensordot, vdot, vecdot
from lazytensor._ops.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, count_nonzero, max, mean, min, prod, std, sum,
    var,
)
from lazytensor._ops.shapes import (
    broadcast_arrays, broadcast_to, expand_dims, flip, matrix_transpose, meshgrid, moveaxis,
    permute_dims, ravel, reshape, squeeze, swapaxes, transpose, unstack,
)
from lazytensor._compile.statistics import cache_info
from lazytensor._language.tensor import Tensor
from lazytensor._ops import dispatch as _dispatch  # noqa: F401  Tensor finds it on use

if _typing.TYPE_CHECKING:
    from lazytensor import _compile as _compile, _ops as _ops, linalg as linalg

__all__ = [  # noqa: RUF022
    "Tensor", "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin", "angle",
    "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "around", "array", "asarray", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to",
    "cache_info", "cbrt", "ceil", "clip", "column_stack", "complex128", "complex64", "concat",
    "concatenate", "cond", "conj", "conjugate", "copy", "copysign", "cos", "cosh", "count_nonzero",
    "cross", "deg2rad", "degrees", "diag", "diagonal", "diff", "divide", "dot", "dynamic_slice",
    "dynamic_update_slice", "e", "empty", "empty_like", "equal", "evaluate", "exp", "exp2",
    "expand_dims", "expm1", "eye", "fabs", "finfo", "flip", "float32", "float64", "float_power",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "fori_loop", "full", "full_like", "function",
    "greater", "greater_equal", "heaviside", "hstack", "hypot", "identity", "iinfo", "imag", "inf",
    "inner", "int16", "int32", "int64", "int8", "invert", "isclose", "isfinite", "isinf", "isnan",
    "jit", "left_shift", "less", "less_equal", "linspace", "log", "log10", "log1p", "log2",
    "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "matrix_transpose", "max", "maximum", "mean", "meshgrid", "min", "minimum", "mod", "moveaxis",
    "multiply", "nan", "negative", "newaxis", "nextafter", "not_equal", "ones", "ones_like",
    "outer", "pad", "permute_dims", "pi", "positive", "pow", "power", "prod", "rad2deg", "radians",
    "ravel", "real", "reciprocal", "remainder", "repeat", "reshape", "result_type", "right_shift",
    "rint", "roll", "round", "scan", "shared", "sign", "signbit", "sin", "sinh", "sqrt", "square",
    "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "tan", "tanh", "tensor", "tensordot",
    "tile", "to_device", "to_host", "trace", "transpose", "tril", "triu", "true_divide", "trunc",
    "uint16", "uint32", "uint64", "uint8", "unstack", "var", "vdot", "vecdot", "vstack", "where",
    "while_loop", "zeros", "zeros_like",
]
# fmt: on

__version__ = "0.1.0"

_SUBMODULES = ("linalg",)


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"lazytensor has no attribute {name!r}.")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
