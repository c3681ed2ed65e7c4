"""Eigenvalues, orthogonal decompositions, and what is read off singular values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.library import Partials, Tensors
from lazytensor._language.promotion import as_tensor, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import reductions
from lazytensor._ops.creation import zeros
from lazytensor._ops.elementwise import maximum, where
from lazytensor._ops.shapes import broadcast_to
from lazytensor.linalg._decompositions import QR, SVD, Eig, Eigh
from lazytensor.linalg._given import Given, only_if
from lazytensor.linalg._matrices import (
    adjoint,
    as_matrices,
    as_square,
    held,
    hermitian_from,
    in_double,
    noise,
    provided,
)
from lazytensor.linalg._spectral_rules import function_tangent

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


@dataclass(frozen=True)
class _PseudoInverse(Given):
    """(a, its pseudo-inverse, its singular values, which of them count).

    Golub and Pereyra (1973), theorem 4.3, holds to any order at equal singular values, but only if
    those that do not count are zero.
    """

    name = "pinv"

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (a, _, singular, counts), (p,), da = operands, results, tangents[0]
        if da is None:
            return [None]
        is_cut = (_significant(singular, noise(a)) & ~counts).any(-1)[..., None, None]
        (cut,) = only_if(is_cut.any(), self._truncated, a, counts, da)
        is_wide = a.shape[-2] < a.shape[-1]  # so that no product is larger than the matrix
        whole = self._tall(a.mT, p.mT, da.mT).mT if is_wide else self._tall(a, p, da)
        return [where(is_cut, cut, whole)]

    @staticmethod
    def _truncated(a: Tensor, counts: Tensor, da: Tensor) -> Tensors:
        factors = SVD(gives_vectors=True)(a)
        f = where(counts, 1 / where(counts, factors[1], 1), 0)
        return [adjoint(function_tangent(factors, da, f, counts, -f[..., None] * f[..., None, :]))]

    @staticmethod
    def _tall(a: Tensor, p: Tensor, da: Tensor) -> Tensor:
        left, right = p @ adjoint(p) @ adjoint(da), adjoint(p @ da) @ p
        return left + right - (p @ da + left @ a) @ p - (p @ a) @ right


@dataclass(frozen=True)
class _Refined(Given):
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


def _inverted(a: Tensor, share: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The pseudo-inverse, V S⁺ and Uᴴ, whose product it is, and which singular values count."""
    u, singular, vh = SVD(gives_vectors=True)(held(a))
    counts = _significant(singular, share)
    left = adjoint(vh) * where(counts, 1 / singular, 0)[..., None, :]
    return _PseudoInverse()(a, left @ adjoint(u), singular, counts), left, adjoint(u), counts


@public
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Tensor:
    """The pseudo-inverse, in which singular values up to `rcond` times the largest are zero."""
    matrices = _read(a, hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding_level(matrices) if rtol is None else rtol
    elif rtol is not _UNSET:
        raise ValueError("Give rcond or rtol, not both.")
    return _inverted(in_double(matrices), rcond)[0].astype(matrices.dtype)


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
    dtype = np.result_type(matrix.dtype, rhs.dtype)
    matrix, real = in_double(matrix.astype(dtype)), np.finfo(dtype).dtype
    if rcond is None:
        rcond = _rounding_level(matrix)
    rcond = where(as_tensor(rcond) < 0, np.finfo(matrix.dtype).eps / 2, rcond)
    inverse, left, right, counts = _inverted(matrix, rcond)
    x = _Refined()(inverse @ rhs, left @ (right @ rhs))
    residuals = zeros(0, real)
    if matrix.shape[0] > matrix.shape[1]:
        squares = reductions.squared_modulus(matrix @ x - rhs).sum(0).reshape(-1)
        message = (
            "The matrix is rank deficient, so NumPy's residuals would be empty.\n"
            "Use only the other results of lstsq, and compute a @ x - b yourself."
        )
        residuals = provided(counts, squares, message).astype(real)
    singular = _Refined()(svdvals(matrix), SVD(gives_vectors=True)(held(matrix))[1])
    return x.astype(dtype), residuals, counts.sum(dtype="int32"), singular.astype(real)


def nuclear_norm(a: Any) -> Tensor:
    """Like `abs` at zero, a singular value that is zero but for rounding has the slope zero."""
    matrices = as_matrices(a)
    singular = svdvals(matrices)
    return where(_significant(singular, noise(matrices)), singular, held(singular)).sum(-1)


@dataclass(frozen=True)
class _Shrunk(Given):
    """(a, the result, the amount for each singular value). The rule has no gaps to divide by."""

    name = "shrunk"

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (a, _, amount), (da, _, d_amount) = operands, tangents
        u, s, vh = SVD(gives_vectors=True)(a)
        is_kept, change = (s > amount) | (amount == 0), None
        if da is not None:
            change = function_tangent((u, s, vh), da, where(is_kept, s - amount, 0), is_kept, 1.0)
        if d_amount is not None:
            less = (u * where(s > amount, -d_amount, 0)[..., None, :]) @ vh
            change = less if change is None else change + less
        return [change]


def with_singular_values_shrunk(a: Any, amount: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices whose singular values are less by `amount`, but not negative, and those."""
    matrices = as_matrices(a)
    u, s, vh = SVD(gives_vectors=True)(matrices)
    shrunk = maximum(s - amount, 0)
    value = held((u * shrunk[..., None, :]) @ vh)
    return _Shrunk()(matrices, value, broadcast_to(amount, s.shape)), shrunk
