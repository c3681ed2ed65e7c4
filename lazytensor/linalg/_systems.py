"""Square systems, inverses and determinants, under NumPy's and SciPy's names."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.graph import ops
from lazytensor._language.errors import public
from lazytensor._language.library import Partials, Tensors
from lazytensor._language.promotion import as_axes, as_node, as_tensor, common_shape, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops import elementwise
from lazytensor._ops.creation import arange, eye
from lazytensor._ops.elementwise import where
from lazytensor._ops.shapes import broadcast_to, moveaxis
from lazytensor.linalg._decompositions import SVD, Cholesky
from lazytensor.linalg._elimination import LU, PIVOT, Solve, SolveLU, Triangular
from lazytensor.linalg._given import Given, only_if
from lazytensor.linalg._matrices import as_square, diagonals, held, on_diagonal, provided

_SINGULAR = "The matrix is singular.\nlt.linalg.lstsq and lt.linalg.pinv take such matrices."
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _promoted(a: Tensor, b: Any) -> tuple[Tensor, Tensor]:
    rhs = inexact(b)
    if not rhs.ndim or rhs.shape[-min(rhs.ndim, 2)] != a.shape[-1]:
        raise ValueError(
            f"A matrix of shape {a.shape} does not fit a right-hand side of shape {rhs.shape}.\n"
            "For a stack of vectors, pass b[..., None]."
        )
    dtype = np.result_type(a.dtype, rhs.dtype)
    return a.astype(dtype), rhs.astype(dtype)


def _applied(solver: Callable[..., Tensor], *operands: Tensor, conjugate: bool = False) -> Tensor:
    """`solver`, for a vector or for stacks that broadcast. The first operand has the matrices."""
    *matrices, b = operands
    if conjugate:
        return _applied(solver, *matrices, b.conj()).conj()
    if b.ndim == 1:
        return _applied(solver, *matrices, b[:, None])[..., 0].copy()
    own = matrices[0].shape[:-2]
    batch = common_shape(own, b.shape[:-2])
    # Right-hand sides that share a matrix become further columns for it.
    padded = (1,) * (len(batch) - len(own)) + own
    shared = [k for k, n in enumerate(padded) if n == 1]
    last, kept = range(-len(shared), 0), tuple(n for n in own if n != 1)
    b = moveaxis(broadcast_to(b, batch + b.shape[-2:]), shared, last)
    columns = b.reshape(*kept, b.shape[len(kept)], math.prod(b.shape[len(kept) + 1 :]))
    x = solver(*(each.reshape(kept + each.shape[len(own) :]) for each in matrices), columns)
    return moveaxis(x.reshape(b.shape), last, shared).copy()


def solve_unchecked(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and where the pivots are not zero."""
    factors, pivots = LU()(held(a))
    return _applied(Solve(), a, factors, pivots, b), diagonals(factors) != 0


def identity_like(a: Tensor) -> Tensor:
    return eye(a.shape[-1], dtype=a.dtype)


@public
def solve(a: Any, b: Any) -> Tensor:
    """The `x` for which `a @ x == b`. In a loop, a matrix that does not change is factored once."""
    x, ok = solve_unchecked(*_promoted(as_square(a), b))
    return provided(ok, x, _SINGULAR)


@public
def inv(a: Any) -> Tensor:
    """The inverse of each matrix."""
    matrices = as_square(a)
    return solve(matrices, identity_like(matrices))


def _determinant_parts(a: Any, is_strict: bool = True) -> tuple[Tensor, Tensor]:
    """Whether the rows were exchanged an odd number of times, and the diagonal of U."""
    factors, pivots = LU(is_strict)(as_square(a))
    return (pivots != arange(pivots.shape[-1])).sum(-1) % 2 == 1, diagonals(factors)


@public
def slogdet(a: Any) -> SlogdetResult:
    """The sign and the logarithm of the modulus of each determinant."""
    is_odd, diagonal = _determinant_parts(a)
    moduli = abs(diagonal)
    if diagonal.dtype.kind == "c":
        sign = (diagonal / moduli).prod(-1)
    else:
        sign = where(diagonal < 0, -1, 1).prod(-1).astype(diagonal.dtype)
    sign = where((moduli == 0).any(-1), 0, where(is_odd, -sign, sign))
    return SlogdetResult(sign, elementwise.log(moduli).sum(-1))


@dataclass(frozen=True)
class _Determinant(Given):
    """(a, its determinant, whether a pivot before the last is zero, so that LU has no tangent)."""

    name = "det"

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (a, _, is_broken), (da, usual, _) = operands, tangents
        assert da is not None and usual is not None
        (cofactors,) = only_if(is_broken.any(), self._cofactors, a, is_broken)
        return [where(is_broken, (cofactors * da).sum((-2, -1)), usual)]

    @staticmethod
    def _cofactors(a: Tensor, is_broken: Tensor) -> Tensors:
        is_used = (is_broken & elementwise.isfinite(a).all((-2, -1)))[..., None, None]
        harmless = where(on_diagonal(a), 1 + arange(a.shape[-1], dtype=a.real.dtype), 0)
        u, s, vh = SVD(gives_vectors=True)(where(is_used, a, harmless))
        others = where(on_diagonal(a), 1, s.astype("float64")[..., None, :]).prod(-1)
        phase = _by_elimination(u @ vh)[0][..., None, None]
        cofactors = phase * ((u * others.astype(s.dtype)[..., None, :]) @ vh).conj()
        return [
            where(is_used, cofactors, where(is_broken[..., None, None], math.nan, 0 * harmless))
        ]


@public
def det(a: Any) -> Tensor:
    """The determinant of each matrix."""
    return _Determinant()(as_square(a), *_by_elimination(a))


def _by_elimination(a: Any) -> tuple[Tensor, Tensor]:
    is_odd, diagonal = _determinant_parts(a, is_strict=False)
    # Partial products may overflow where the whole does not, so only phases are multiplied.
    moduli = abs(held(diagonal))
    scales = where(elementwise.isfinite(moduli) & (moduli > 0), moduli, 1)
    modulus = elementwise.exp(elementwise.log(scales.astype("float64")).sum(-1))
    product = (diagonal / scales).prod(-1)
    product = product * where((product == 0) & (modulus == math.inf), 1, modulus)
    value = where(is_odd, -product, product).astype(diagonal.dtype) + 0  # never -0.0
    return value, (diagonal[..., :-1] == 0).any(-1)


@public
def matrix_power(a: Any, n: int) -> Tensor:
    """Each matrix to the integer power `n`, by repeated squaring."""
    base, n = Tensor(as_node(a)), operator.index(n)
    as_square(base)
    if n == 0:
        return broadcast_to(identity_like(base), base.shape).copy()
    if n == 1:
        return as_tensor(a)  # NumPy makes no copy either
    result = base = inv(base) if n < 0 else base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@public
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved last."""
    left, right = inexact(a), inexact(b)
    if axes is not None:
        moved = as_axes(axes, left.ndim)
        left = moveaxis(left, moved, range(-len(moved), 0))
    shape = left.shape[right.ndim :]
    if left.size != math.prod(shape) ** 2:
        raise np.linalg.LinAlgError(f"The shapes {left.shape} and {right.shape} are not square.")
    return solve(left.reshape((math.prod(shape),) * 2), right.ravel()).reshape(shape)


@public
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot(inverse, a, ind)`."""
    x, ind = inexact(a), operator.index(ind)
    if ind < 1:
        raise ValueError(f"ind is {ind}, but must be positive.")
    rows, columns = x.shape[:ind], x.shape[ind:]
    return inv(x.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@public
def cholesky(a: Any, /, *, upper: bool = False) -> Tensor:
    """The L for which `a == L @ L.conj().T`, from the lower triangle; or Lᴴ from the upper."""
    matrices = as_square(a)
    return Cholesky()(matrices.mT)[0].mT.copy() if upper else Cholesky()(matrices)[0]


def _finite(x: Tensor, is_checked: bool) -> Tensor:
    message = "The array must not contain infinities or NaN."
    return provided(elementwise.isfinite(x), x, message, ValueError) if is_checked else x


def _transposition(trans: int | str) -> str:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"trans is {trans!r}, but must be 0, 1, 2, 'N', 'T' or 'C'.")
    return _TRANSPOSITIONS[trans]


@public
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = False,
) -> Tensor:
    """Solves with one triangle of `a`, its transpose (`trans=1`) or its adjoint (`trans=2`)."""
    matrices, rhs = (_finite(x, check_finite) for x in _promoted(as_square(a, ValueError), b))
    form = _transposition(trans)
    solver = Triangular(bool(lower), bool(unit_diagonal), transposed=form != "N")
    x = _applied(solver, matrices, rhs, conjugate=form == "C")
    return x if unit_diagonal else provided(diagonals(matrices) != 0, x, _SINGULAR)


@public
def cho_factor(a: Any, lower: bool = False, *, check_finite: bool = False) -> tuple[Tensor, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    matrices = _finite(as_square(a, ValueError), check_finite)
    return cholesky(matrices, upper=not lower), bool(lower)


@public
def cho_solve(c_and_lower: tuple[Any, bool], b: Any, *, check_finite: bool = False) -> Tensor:
    """Solves with the matrix that has this Cholesky factor."""
    c, lower = c_and_lower[0], bool(c_and_lower[1])
    factor, x = (_finite(x, check_finite) for x in _promoted(as_square(c, ValueError), b))

    def solver(factor: Tensor, x: Tensor) -> Tensor:
        plain, transposed = Triangular(lower), Triangular(lower, transposed=True)
        if lower:
            return transposed(factor, plain(factor, x).conj()).conj()
        return plain(factor, transposed(factor, x.conj()).conj())

    return _applied(solver, factor, x)


@public
def lu_factor(a: Any, *, check_finite: bool = False) -> tuple[Tensor, Tensor]:
    """L and U in one matrix, and the row with which each was exchanged. `a` may be singular."""
    factors, pivots = LU()(_finite(as_square(a, ValueError), check_finite))
    return factors.mT.copy(), pivots


@public
def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int | str = 0, *, check_finite: bool = False
) -> Tensor:
    """Solves with the matrix that `lu_factor` took. A singular one gives infinities or NaN."""
    lu, rhs = _promoted(as_square(lu_and_piv[0], ValueError), b)
    pivots, form = _valid_pivots(Tensor(as_node(lu_and_piv[1])), lu), _transposition(trans)
    solver = SolveLU(transposed=form != "N")
    return _applied(solver, lu.mT, pivots, _finite(rhs, check_finite), conjugate=form == "C")


def _valid_pivots(pivots: Tensor, lu: Tensor) -> Tensor:
    """LAPACK trusts its pivots, and would write wherever they point."""
    if pivots.shape != lu.shape[:-1] or pivots.dtype.kind not in "iu":
        raise ValueError(
            f"Factors of shape {lu.shape} need integer pivots of shape {lu.shape[:-1]}, "
            f"not {pivots._node.type}."
        )
    source = pivots._node.inputs[0] if pivots._node.op == "result" else pivots._node
    if isinstance(source, ops.Call) and isinstance(source.routine, LU):
        return pivots
    rows = arange(lu.shape[-1])
    fits = (pivots >= rows) & (pivots < len(rows))
    message = "These pivots did not come from lu_factor: pivot i must be from i to n - 1."
    return provided(fits, where(fits, pivots, rows).astype(PIVOT), message, ValueError)
