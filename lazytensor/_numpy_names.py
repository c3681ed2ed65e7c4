"""The part of the top-level namespace that has NumPy's names."""

# fmt: off
# isort: off
from numpy import (
    bool, complex64, complex128, e, euler_gamma, float32, float64, inf, int8, int16, int32, int64,
    intp, nan, newaxis, pi, uint8, uint16, uint32, uint64,
)

from lazytensor._ops.applying import apply_along_axis, apply_over_axes, fromfunction, piecewise
from lazytensor._ops.calculus import (
    convolve, correlate, gradient, interp, polyval, sinc, trapezoid, unwrap,
)
from lazytensor._ops.creation import (
    arange, array, asarray, ascontiguousarray, copy, empty, empty_like, eye, full, full_like,
    identity, ones, ones_like, result_type, tri, tril, triu, zeros, zeros_like,
)
from lazytensor._ops.einsum import einsum
from lazytensor._ops.elementwise import (
    abs, absolute, acos, acosh, add, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2,
    arctanh, around, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_count,
    bitwise_invert, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor,
    cbrt, ceil, clip, conj, conjugate, copysign, cos, cosh, deg2rad, degrees, divide, divmod, equal,
    exp, exp2, expm1, fabs, fix, float_power, floor, floor_divide, fmax, fmin, fmod, frexp, gcd,
    greater, greater_equal, heaviside, hypot, imag, invert, isclose, iscomplex, isfinite, isinf,
    isnan, isneginf, isposinf, isreal, lcm, ldexp, left_shift, less, less_equal, log, log10, log1p,
    log2, logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum,
    minimum, mod, modf, multiply, negative, nextafter, not_equal, positive, pow, power, rad2deg,
    radians, real, reciprocal, remainder, right_shift, rint, round, sign, signbit, sin, sinh,
    spacing, sqrt, square, subtract, tan, tanh, true_divide, trunc, where,
)
from lazytensor._ops.grids import geomspace, indices, ix_, linspace, logspace, meshgrid
from lazytensor._ops.joining import (
    append, block, column_stack, concat, concatenate, diff, dstack, ediff1d, hstack, repeat, resize,
    roll, stack, tile, vstack,
)
from lazytensor._ops.matrices import cross, diag, diagflat, diagonal, inner, kron, trace, vander
from lazytensor._ops.nans import (
    nan_to_num, nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod,
    nanstd, nansum, nanvar,
)
from lazytensor._ops.padding import pad
from lazytensor._ops.polynomials import poly, polyadd, polyder, polyfit, polyint, polysub
from lazytensor._ops.products import dot, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat
from lazytensor._ops.quantiles import (
    median, nanmedian, nanpercentile, nanquantile, percentile, quantile,
)
from lazytensor._ops.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, array_equal, count_nonzero, max, mean, min,
    prod, std, sum, var,
)
from lazytensor._ops.scans import cumprod, cumsum, cumulative_prod, cumulative_sum
from lazytensor._ops.shapes import (
    broadcast_arrays, broadcast_to, expand_dims, flip, fliplr, flipud, matrix_transpose, moveaxis,
    permute_dims, ravel, reshape, rollaxis, rot90, sliding_window_view, squeeze, swapaxes,
    transpose, unstack,
)
from lazytensor._ops.sorting import (
    argpartition, argsort, digitize, isin, lexsort, partition, searchsorted, sort, sort_complex,
)
from lazytensor._ops.special import i0, log_softmax, logsumexp, sigmoid, softmax
from lazytensor._ops.splitting import (
    array_split, atleast_1d, atleast_2d, atleast_3d, dsplit, hsplit, split, vsplit,
)
from lazytensor._ops.standard import (
    __array_api_version__, __array_namespace_info__, broadcast_shapes, can_cast, finfo, from_dlpack,
    iinfo, isdtype,
)
from lazytensor._ops.statistics import (
    average, bincount, corrcoef, cov, histogram, histogram2d, histogram_bin_edges, histogramdd, ptp,
)
from lazytensor._ops.subscripts import c_, mgrid, ogrid, r_
from lazytensor._ops.taking import (
    choose, compress, delete, insert, ravel_multi_index, select, take, take_along_axis,
    unravel_index,
)
from lazytensor._ops.unsized import (
    argwhere, extract, flatnonzero, nonzero, unique, unique_all, unique_counts, unique_inverse,
    unique_values,
)
from lazytensor._ops.writing import copyto, fill_diagonal, place, put, put_along_axis, putmask

__all__ = [  # noqa: RUF022
    "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos", "acosh", "add",
    "all", "allclose", "amax", "amin", "angle", "any", "append", "apply_along_axis",
    "apply_over_axes", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argpartition", "argsort", "argwhere", "around", "array",
    "array_equal", "array_split", "asarray", "ascontiguousarray", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average", "bincount",
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "block", "bool", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "c_", "can_cast", "cbrt", "ceil", "choose", "clip",
    "column_stack", "complex128", "complex64", "compress", "concat", "concatenate", "conj",
    "conjugate", "convolve", "copy", "copysign", "copyto", "corrcoef", "correlate", "cos", "cosh",
    "count_nonzero", "cov", "cross", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "deg2rad", "degrees", "delete", "diag", "diagflat", "diagonal", "diff", "digitize", "divide",
    "divmod", "dot", "dsplit", "dstack", "e", "ediff1d", "einsum", "empty", "empty_like", "equal",
    "euler_gamma", "exp", "exp2", "expand_dims", "expm1", "extract", "eye", "fabs", "fill_diagonal",
    "finfo", "fix", "flatnonzero", "flip", "fliplr", "flipud", "float32", "float64", "float_power",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "frexp", "from_dlpack", "fromfunction", "full",
    "full_like", "gcd", "geomspace", "gradient", "greater", "greater_equal", "heaviside",
    "histogram", "histogram2d", "histogram_bin_edges", "histogramdd", "hsplit", "hstack", "hypot",
    "i0", "identity", "iinfo", "imag", "indices", "inf", "inner", "insert", "int16", "int32",
    "int64", "int8", "interp", "intp", "invert", "isclose", "iscomplex", "isdtype", "isfinite",
    "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal", "ix_", "kron", "lcm", "ldexp",
    "left_shift", "less", "less_equal", "lexsort", "linspace", "log", "log10", "log1p", "log2",
    "log_softmax", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logspace", "logsumexp", "matmul", "matrix_transpose", "matvec", "max",
    "maximum", "mean", "median", "meshgrid", "mgrid", "min", "minimum", "mod", "modf", "moveaxis",
    "multiply", "nan", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax",
    "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum",
    "nanvar", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "ogrid", "ones",
    "ones_like", "outer", "pad", "partition", "percentile", "permute_dims", "pi", "piecewise",
    "place", "poly", "polyadd", "polyder", "polyfit", "polyint", "polysub", "polyval", "positive",
    "pow", "power", "prod", "ptp", "put", "put_along_axis", "putmask", "quantile", "r_", "rad2deg",
    "radians", "ravel", "ravel_multi_index", "real", "reciprocal", "remainder", "repeat", "reshape",
    "resize", "result_type", "right_shift", "rint", "roll", "rollaxis", "rot90", "round",
    "searchsorted", "select", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh",
    "sliding_window_view", "softmax", "sort", "sort_complex", "spacing", "split", "sqrt", "square",
    "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan",
    "tanh", "tensordot", "tile", "trace", "transpose", "trapezoid", "tri", "tril", "triu",
    "true_divide", "trunc", "uint16", "uint32", "uint64", "uint8", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unravel_index", "unstack", "unwrap",
    "vander", "var", "vdot", "vecdot", "vecmat", "vsplit", "vstack", "where", "zeros", "zeros_like",
]
