"""Eigenvalues, orthogonal decompositions, and what is read off singular values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.graph.node import Node
from lazytensor._language.errors import public
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.promotion import as_tensor, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.creation import zeros
from lazytensor._ops.elementwise import where
from lazytensor.linalg._decompositions import QR, SVD, Eig, Eigh
from lazytensor.linalg._matrices import (
    adjoint,
    as_matrices,
    as_square,
    held,
    hermitian_from,
    provided,
    real_dtype,
)

_UNSET: Any = object()


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@public
def qr(a: Any, mode: str = "reduced") -> Any:
    """Orthonormal Q and upper triangular R. `mode` is "reduced", "complete" or "r" for R alone."""
    if mode == "raw":
        raise NotImplementedError("mode='raw' is not supported.\nUse 'reduced', 'complete' or 'r'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode is {mode!r}, but must be 'reduced', 'complete' or 'r'.")
    results = QR(mode)(as_matrices(a))
    return results[0] if mode == "r" else QRResult(*results)


@public
def eig(a: Any) -> EigResult:
    """Eigenvalues in no set order, and eigenvectors as columns. Both are always complex."""
    return EigResult(*Eig(gives_vectors=True)(as_square(a)))


@public
def eigvals(a: Any) -> Tensor:
    """The eigenvalues, in no set order. They are always complex."""
    return Eig(gives_vectors=False)(as_square(a))[0]


def _is_lower(side: str) -> bool:
    if side not in ("L", "l", "U", "u"):
        raise ValueError(f"UPLO is {side!r}, but must be 'L' or 'U'.")
    return side in "Ll"


@public
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, from one triangle of a Hermitian `a`."""
    return EighResult(*Eigh(_is_lower(UPLO), gives_vectors=True)(as_square(a)))


@public
def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues, from one triangle of a Hermitian `a`."""
    return Eigh(_is_lower(UPLO), gives_vectors=False)(as_square(a))[0]


def _read(a: Any, hermitian: bool) -> Tensor:
    return hermitian_from(as_square(a), lower=True) if hermitian else as_matrices(a)


@public
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """U, the descending singular values S, and Vh; or S alone."""
    matrices = _read(a, hermitian)
    if not compute_uv:
        return svdvals(matrices)
    is_full = bool(full_matrices) and matrices.shape[-1] != matrices.shape[-2]
    return SVDResult(*SVD(gives_vectors=True, is_full=is_full)(matrices))


@public
def svdvals(x: Any, /) -> Tensor:
    """The descending singular values."""
    return SVD(gives_vectors=False)(as_matrices(x))[0]


def _rounding_level(a: Tensor) -> float:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def _significant(singular: Tensor, share: Any) -> Tensor:
    return singular > as_tensor(share)[..., None] * singular[..., :1]


@public
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The number of singular values above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("Give tol or rtol, not both.")
    if (x := inexact(A)).ndim < 2:
        return (x != 0).any().astype(int)
    singular = svdvals(held(_read(x, hermitian)))
    if tol is not None:
        return (singular > as_tensor(tol)[..., None]).sum(-1)
    return _significant(singular, _rounding_level(x) if rtol is None else rtol).sum(-1)


class _Given(Differentiable):
    """(source, value): `value`, to which the subclass gives a derivative by `source`."""

    is_harmless = True

    def __call__(self, source: Tensor, value: Tensor) -> Tensor:
        return call(self, [source, value], [value._node.type])[0] if source.size else value

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return [arrays[1].copy()]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node]:
        return operands[1:]


@dataclass(frozen=True)
class _PseudoInverse(_Given):
    """Golub and Pereyra (1973), theorem 4.3. Unlike the SVD's, it allows equal singular values."""

    name = "pinv"

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        a, (p,), da = operands[0], results, tangents[0]
        if da is None:
            return [None]
        if a.shape[-2] < a.shape[-1]:  # so that no product is larger than the matrix
            return [self._tall(a.mT, p.mT, da.mT).mT]
        return [self._tall(a, p, da)]

    @staticmethod
    def _tall(a: Tensor, p: Tensor, da: Tensor) -> Tensor:
        left, right = p @ adjoint(p) @ adjoint(da), adjoint(p @ da) @ p
        return left + right - (p @ da + left @ a) @ p - (p @ a) @ right


@dataclass(frozen=True)
class _Refined(_Given):
    """A more accurate value for `source`."""

    name = "refined"

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        return tangents[:1]

    def is_linear(self, varying: Sequence[bool]) -> bool:
        return True

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        return [cotangents[0], None]


def _inverted(a: Tensor, share: Any) -> tuple[Tensor, Tensor, Tensor]:
    """V S⁺ and Uᴴ, whose product is the pseudo-inverse, and which singular values count."""
    u, singular, vh = SVD(gives_vectors=True)(held(a))
    counts = _significant(singular, share)
    return adjoint(vh) * where(counts, 1 / singular, 0)[..., None, :], adjoint(u), counts


@public
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Tensor:
    """The pseudo-inverse, in which singular values up to `rcond` times the largest are zero."""
    matrices = _read(a, hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding_level(matrices) if rtol is None else rtol
    elif rtol is not _UNSET:
        raise ValueError("Give rcond or rtol, not both.")
    left, right, _ = _inverted(matrices, rcond)
    return _PseudoInverse()(matrices, left @ right)


@public
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest `x` that minimises ‖a @ x - b‖, the squared residuals, the rank, and the
    singular values.
    """
    matrix, rhs = inexact(a), inexact(b)
    if matrix.ndim != 2 or rhs.ndim not in (1, 2) or len(rhs) != len(matrix):
        raise np.linalg.LinAlgError(
            f"lstsq needs shapes (m, n) and (m,) or (m, k), not {matrix.shape} and {rhs.shape}."
        )
    matrix = matrix.astype(np.result_type(matrix.dtype, rhs.dtype))
    if rcond is None:
        rcond = _rounding_level(matrix)
    rcond = where(as_tensor(rcond) < 0, np.finfo(matrix.dtype).eps / 2, rcond)
    left, right, counts = _inverted(matrix, rcond)
    x = _Refined()(_PseudoInverse()(matrix, left @ right) @ rhs, left @ (right @ rhs))
    residuals = zeros(0, real_dtype(matrix))
    if matrix.shape[0] > matrix.shape[1]:
        squares = reductions.squared_modulus(matrix @ x - rhs).sum(0).reshape(-1)
        message = (
            "The matrix is rank deficient, so NumPy's residuals would be empty.\n"
            "Use only the other results of lstsq, and compute a @ x - b yourself."
        )
        residuals = provided(counts, squares, message)
    singular = SVD(gives_vectors=True)(held(matrix))[1]
    return x, residuals, counts.sum(dtype="int32"), _Refined()(svdvals(matrix), singular)
