"""The part of the top-level namespace that has NumPy's names."""

# fmt: off
# isort: off
from numpy import (
    bool, complex64, complex128, e, euler_gamma, finfo, float32, float64, iinfo, inf, int8, int16,
    int32, int64, intp, nan, newaxis, pi, uint8, uint16, uint32, uint64,
)

from lazytensor._ops.creation import (
    arange, array, asarray, copy, empty, empty_like, eye, full, full_like, identity, linspace, ones,
    ones_like, result_type, tril, triu, zeros, zeros_like,
)
from lazytensor._ops.einsum import einsum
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
from lazytensor._ops.joining import (
    append, column_stack, concat, concatenate, diff, hstack, pad, repeat, roll, stack, tile, vstack,
)
from lazytensor._ops.matrices import cross, diag, diagonal, inner, trace
from lazytensor._ops.nans import nan_to_num
from lazytensor._ops.products import dot, matmul, outer, tensordot, vdot, vecdot
from lazytensor._ops.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, count_nonzero, max, mean, min, prod, std, sum,
    var,
)
from lazytensor._ops.scans import cumprod, cumsum, cumulative_prod, cumulative_sum
from lazytensor._ops.shapes import (
    broadcast_arrays, broadcast_to, expand_dims, flip, matrix_transpose, meshgrid, moveaxis,
    permute_dims, ravel, reshape, squeeze, swapaxes, transpose, unstack,
)
from lazytensor._ops.sorting import (
    argpartition, argsort, digitize, isin, lexsort, partition, searchsorted, sort,
)
from lazytensor._ops.special import log_softmax, logsumexp, sigmoid, softmax
from lazytensor._ops.splitting import (
    array_split, atleast_1d, atleast_2d, atleast_3d, dsplit, hsplit, split, vsplit,
)
from lazytensor._ops.taking import (
    choose, compress, delete, insert, ravel_multi_index, select, take, take_along_axis,
    unravel_index,
)

__all__ = [  # noqa: RUF022
    "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin", "angle", "any",
    "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "argmax", "argmin", "argpartition", "argsort", "around", "array", "array_split", "asarray",
    "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to", "cbrt",
    "ceil", "choose", "clip", "column_stack", "complex128", "complex64", "compress", "concat",
    "concatenate", "conj", "conjugate", "copy", "copysign", "cos", "cosh", "count_nonzero", "cross",
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad", "degrees", "delete",
    "diag", "diagonal", "diff", "digitize", "divide", "dot", "dsplit", "e", "einsum", "empty",
    "empty_like", "equal", "euler_gamma", "exp", "exp2", "expand_dims", "expm1", "eye", "fabs",
    "finfo", "flip", "float32", "float64", "float_power", "floor", "floor_divide", "fmax", "fmin",
    "fmod", "full", "full_like", "greater", "greater_equal", "heaviside", "hsplit", "hstack",
    "hypot", "identity", "iinfo", "imag", "inf", "inner", "insert", "int16", "int32", "int64",
    "int8", "intp", "invert", "isclose", "isfinite", "isin", "isinf", "isnan", "left_shift", "less",
    "less_equal", "lexsort", "linspace", "log", "log10", "log1p", "log2", "log_softmax",
    "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logsumexp", "matmul", "matrix_transpose", "max", "maximum", "mean", "meshgrid", "min",
    "minimum", "mod", "moveaxis", "multiply", "nan", "nan_to_num", "negative", "newaxis",
    "nextafter", "not_equal", "ones", "ones_like", "outer", "pad", "partition", "permute_dims",
    "pi", "positive", "pow", "power", "prod", "rad2deg", "radians", "ravel", "ravel_multi_index",
    "real", "reciprocal", "remainder", "repeat", "reshape", "result_type", "right_shift", "rint",
    "roll", "round", "searchsorted", "select", "sigmoid", "sign", "signbit", "sin", "sinh",
    "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum",
    "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace", "transpose",
    "tril", "triu", "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unravel_index",
    "unstack", "var", "vdot", "vecdot", "vsplit", "vstack", "where", "zeros", "zeros_like",
]
