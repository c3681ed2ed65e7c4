"""What the functions and rules of this package all do to stacks of matrices."""

from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import DType
from lazytensor._language.promotion import checked, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import eye, tril, triu
from lazytensor._ops.elementwise import where
from lazytensor._ops.matrices import diagonal


def as_matrices(value: Any) -> Tensor:
    a = inexact(value)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"Expected a matrix or a stack of them, not shape {a.shape}.")
    return a


def as_square(value: Any, kind: type[Exception] = np.linalg.LinAlgError) -> Tensor:
    a = inexact(value)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise kind(f"Expected a square matrix or a stack of them, not shape {a.shape}.")
    return a


def provided(
    ok: Tensor, x: Tensor, message: str, kind: type[Exception] = np.linalg.LinAlgError
) -> Tensor:
    return Tensor(checked(x._node, ok._node, kind, message))


def held(x: Tensor) -> Tensor:
    """`x`, which derivatives take for a constant."""
    return Tensor(prim.stop_gradient(x._node))


def real_dtype(x: Tensor) -> DType:
    return prim.real_dtype(x.dtype)


def noise(x: Tensor) -> float:
    """The share of the largest value, of a decomposition, within which two cannot be told apart."""
    return 16 * float(np.finfo(x.dtype).eps)


def in_double(x: Tensor) -> Tensor:
    """As NumPy computes. Where small singular values decide, less gives another result."""
    return x.astype(np.result_type(x.dtype, "float64"))


def adjoint(a: Tensor) -> Tensor:
    return a.mT.conj()


def diagonals(a: Tensor) -> Tensor:
    return diagonal(a, 0, -2, -1)


def on_diagonal(a: Tensor) -> Tensor:
    return eye(a.shape[-2], a.shape[-1], dtype=bool)


def triangle(a: Tensor, lower: bool, strict: bool = False) -> Tensor:
    return tril(a, -strict) if lower else triu(a, int(strict))


def hermitian_from(a: Tensor, lower: bool) -> Tensor:
    """The matrix that LAPACK sees in one triangle of `a`."""
    strict = triangle(a, lower, strict=True)
    return where(on_diagonal(a), a.real, strict + adjoint(strict))
