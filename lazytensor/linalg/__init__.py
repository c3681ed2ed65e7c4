"""Linear algebra, under the names of `numpy.linalg`, and SciPy's for factored systems."""

from numpy.linalg import LinAlgError

from lazytensor._ops.products import matmul, tensordot, vecdot
from lazytensor._ops.shapes import matrix_transpose
from lazytensor.linalg._banded import solve_banded
from lazytensor.linalg._exponential import expm
from lazytensor.linalg._norms import cond, matrix_norm, norm, vector_norm
from lazytensor.linalg._products import cross, diagonal, multi_dot, outer, trace
from lazytensor.linalg._spectra import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from lazytensor.linalg._systems import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    inv,
    lu_factor,
    lu_solve,
    matrix_power,
    slogdet,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)

__all__ = [
    "LinAlgError",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
