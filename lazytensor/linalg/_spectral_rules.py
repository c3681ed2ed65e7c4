"""The derivatives of eigenvectors and singular vectors, and of functions of singular values.

They follow Giles (2008), "An extended collection of matrix derivative results", and Townsend
(2016), "Differentiating the singular value decomposition". Cotangents here are conjugated.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lazytensor._language.library import Partials, Tensors
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, eye, ones_like
from lazytensor._ops.elementwise import sqrt, where
from lazytensor._ops.joining import concat
from lazytensor._ops.reductions import squared_modulus
from lazytensor.linalg._elimination import LU, Solve
from lazytensor.linalg._given import Given
from lazytensor.linalg._matrices import (
    adjoint,
    diagonals,
    held,
    hermitian_from,
    on_diagonal,
    provided,
    triangle,
)
from lazytensor.linalg._ties import Gaps, Quotients, over_gaps

_ARBITRARY = (
    "The result depends on an arbitrary choice, so it has no derivative: the phase of a complex "
    "vector, or the extra vectors of full_matrices=True or mode='complete'.\n"
    "Use such vectors only in products like v @ v.conj().T, or fix their phases yourself."
)
_DEFECTIVE = (
    "The matrix has no basis of eigenvectors, to rounding, so its eigenvalues have no derivative.\n"
    "Write the result with products, solves or determinants."
)


def _skew(x: Tensor) -> Tensor:
    return (x - adjoint(x)) / 2


def _lengths(columns: Tensor) -> Tensor:
    largest = abs(columns).max(-2, keepdims=True, initial=0)
    unit = where(largest == 0, 1, largest)
    return sqrt(squared_modulus(columns / unit).sum(-2)) * unit[..., 0, :]


def _differences(values: Tensor) -> Gaps:
    return Gaps(-1, eye(values.shape[-1], dtype=bool))


def _unless_turned(x: Tensor, turn: Tensor, sizes: Tensor) -> Tensor:
    """`x`, unless the result changes with a `turn` of vectors that the matrix leaves open."""
    allowed = np.finfo(x.dtype).eps ** (1 / 3) * sizes.max(-1)[..., None, None]
    return provided(~(abs(turn) > allowed), x, _ARBITRARY)


@dataclass(frozen=True)
class _OfSpan(Given):
    """(tangent, vectors): a tangent that is right for the space that the vectors span."""

    name = "of_span"
    value_at = 0

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        return [None if tangents[0] is None else self(tangents[0], operands[1])]

    def is_linear(self, varying: Sequence[bool]) -> bool:
        return not varying[1]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        if (g := cotangents[0]) is None:
            return [None, None]
        return [_unless_turned(g, _skew(operands[1].mT @ g), _lengths(g)), None]


def completed(basis: Tensor, tangent: Tensor, is_checked: bool = False) -> Tensor:
    """The tangent of a unitary `basis` from that of its first columns; the rest turn least."""
    if tangent.shape == basis.shape:
        return tangent
    first, rest = basis[..., : tangent.shape[-1]], basis[..., tangent.shape[-1] :]
    moved = -first @ (adjoint(tangent) @ rest)
    return concat([tangent, _OfSpan()(moved, held(rest)) if is_checked else moved], -1)


def eigh_vectors_tangent(values: Tensor, vectors: Tensor, moved: Tensor) -> Tensor:
    return vectors @ over_gaps(adjoint(vectors) @ moved, _differences(values), values)


def eigh_cotangent(a: Tensor, results: Tensors, gradients: Tensors, lower: bool) -> Tensor:
    (values, vectors), (gw, gv) = results, gradients

    def composed(vectors: Tensors, values: Tensor) -> Tensor:
        return (vectors[0] * values[..., None, :]) @ adjoint(vectors[0])

    def numerators(vectors: Tensors, g: Tensors) -> Tensors:
        return [_skew(adjoint(vectors[0]) @ g[0])]

    sizes = _lengths(gv)
    quotients = Quotients(a, values, [vectors], numerators, [_differences(values)], composed)
    (inner,) = quotients(gw, [gv], sizes)
    if vectors.dtype.kind == "c":
        inner = _unless_turned(inner, (vectors.conj() * gv).imag.sum(-2, keepdims=True), sizes)
    whole = vectors @ where(on_diagonal(inner), gw[..., None], inner) @ adjoint(vectors)
    return _folded(whole, lower)


def _folded(whole: Tensor, lower: bool) -> Tensor:
    """The adjoint of `hermitian_from`, for a Hermitian matrix."""
    return where(on_diagonal(whole), whole.real, 2 * triangle(whole, lower, strict=True))


def _inverse_of_eigenvectors(vectors: Tensor) -> Tensor:
    identity = eye(vectors.shape[-1], dtype=vectors.dtype) + 0 * held(vectors)
    inverse = Solve()(vectors, *LU()(held(vectors)), identity)
    return provided(abs(inverse) < 1e-3 / np.finfo(vectors.dtype).eps, inverse, _DEFECTIVE)


def _anchors(vectors: Tensor) -> Tensor:
    """One over the largest element of each vector, which LAPACK makes real, and zero elsewhere."""
    is_anchor = (abs(vectors) + (vectors.imag == 0) * (vectors != 0)).argmax(-2, keepdims=True)
    is_anchor = is_anchor == arange(vectors.shape[-1])[:, None]
    return where(is_anchor, 1 / where(is_anchor, vectors, 1), 0)


def eig_tangents(values: Tensor, vectors: Tensor, da: Tensor) -> Tensors:
    inner = _inverse_of_eigenvectors(vectors) @ da @ vectors
    moved = vectors @ over_gaps(inner, _differences(values), values)
    stretch = (vectors.conj() * moved).real + 1j * (_anchors(vectors) * moved).imag
    return [diagonals(inner), moved - vectors * stretch.sum(-2, keepdims=True)]


def eig_cotangent(a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
    (values, vectors), (gw, gv) = results, gradients

    def numerators(vectors: Tensors, g: Tensors) -> Tensors:
        (v,), along = vectors, (g[0].conj() * vectors[0]).sum(-2, keepdims=True)
        return [adjoint(v) @ (g[0] - v * along.real + 1j * along.imag * _anchors(v).conj())]

    quotients = Quotients(a, values, [vectors], numerators, [_differences(values)], None)
    (inner,) = quotients(gw, [gv], _lengths(gv))
    inner = where(on_diagonal(inner), gw[..., None], inner)
    return adjoint(_inverse_of_eigenvectors(vectors)) @ inner @ adjoint(vectors)


def _sums(s: Tensor, dtype: np.dtype[np.generic]) -> Gaps:
    """A real matrix's diagonal is zero even if a singular value is."""
    return Gaps(1, eye(s.shape[-1], dtype=bool) & (dtype.kind != "c"))


def svd_vectors_tangents(left: Tensor, s: Tensor, right: Tensor, da: Tensor) -> Tensors:
    (m, n), k = da.shape[-2:], s.shape[-1]
    u, v = left[..., :k], adjoint(right)[..., :k]
    moved = da @ v
    inner = adjoint(u) @ moved
    # Dividing by gaps and by sums apart, no singular value is squared.
    alike = over_gaps(inner - _skew(inner), _differences(s), s)
    opposed = over_gaps(_skew(inner), _sums(s, da.dtype), s)
    du, dv = u @ (alike + opposed), v @ (alike - opposed)
    if m > n:
        du = du + over_gaps(moved - u @ inner, Gaps(0), s)
    if n > m:
        dv = dv + over_gaps(adjoint(da) @ u - v @ adjoint(inner), Gaps(0), s)
    return [completed(left, du), adjoint(completed(adjoint(right), dv))]


def svd_cotangent(a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
    (left, s, right), (gl, gs, gr) = results, gradients
    k, is_wide = s.shape[-1], left.shape[-2] < right.shape[-1]
    is_square = left.shape[-2] == right.shape[-1]

    def composed(vectors: Tensors, s: Tensor) -> Tensor:
        return (vectors[0][..., :k] * s[..., None, :]) @ vectors[1][..., :k, :]

    def upright(pair: Tensors) -> Tensors:
        """The long vectors and the short ones, as columns."""
        return [pair[0], adjoint(pair[1])][:: -1 if is_wide else 1]

    def numerators(vectors: Tensors, g: Tensors) -> Tensors:
        (basis, v), (g_basis, gv) = upright(vectors), upright(g)
        u, gu = basis[..., :k], g_basis[..., :k]
        if basis.shape != u.shape:
            gu = gu - basis[..., k:] @ (adjoint(g_basis[..., k:]) @ u)
        ours, theirs = adjoint(u) @ gu, adjoint(v) @ gv
        return [_skew(ours + theirs), _skew(ours - theirs), gu - u @ ours][: 3 - is_square]

    (basis, v), (g_basis, gv) = upright([left, right]), upright([gl, gr])
    u, gu, g_rest = basis[..., :k], g_basis[..., :k], g_basis[..., k:]
    sizes = _lengths(gu) + _lengths(gv) + _lengths(adjoint(g_rest) @ u)
    gaps = [_differences(s), _sums(s, left.dtype), Gaps(0)][: 3 - is_square]
    quotients = Quotients(a, s, [left, right], numerators, gaps, composed)
    alike, opposed, *beyond = quotients(gs, [gl, gr], sizes)
    inner = alike + opposed + where(on_diagonal(alike), gs[..., None], 0)
    if left.dtype.kind == "c":
        phases = (u.conj() * gu).imag.sum(-2) + (v.conj() * gv).imag.sum(-2)
        inner = _unless_turned(inner, phases[..., None], sizes)
    if g_rest.size:
        inner = _unless_turned(inner, _skew(adjoint(basis[..., k:]) @ g_rest), _lengths(g_basis))
    whole = sum(beyond, u @ inner) @ adjoint(v)
    return adjoint(whole) if is_wide else whole


def function_tangent(
    svd: Tensors, da: Tensor, f: Tensor, is_kept: Tensor, among_kept: Tensor | float
) -> Tensor:
    """Of (u * f) @ vh, where f is zero for the singular values that are not kept.

    `among_kept` has f's divided differences, in a closed form that holds at ties too. Zeros can be
    kept only if f is the identity.
    """
    (u, s, vh), count = svd, Gaps(1).of(is_kept.astype("int8"))

    def ratio(gaps: Gaps, is_used: Tensor) -> Tensor:
        is_zero = is_used & (gaps.of(s) == 0)
        is_used = is_used & ~is_zero
        return where(is_used, gaps.of(f) / where(is_used, gaps.of(s), 1), is_zero)

    alike = where(count == 2, among_kept, ratio(Gaps(-1), count == 1))
    return _weighted(
        u, vh, da, alike, ratio(Gaps(1), count > 0), ratio(Gaps(0), is_kept[..., None, :])
    )


def _weighted(u: Tensor, vh: Tensor, da: Tensor, *weights: Tensor) -> Tensor:
    """`da`, with weights for its Hermitian and skew parts in these bases, and for the rest."""
    (m, n), moved = da.shape[-2:], da @ adjoint(vh)
    inner = adjoint(u) @ moved
    turned = sum(map(operator.mul, weights, (inner - _skew(inner), _skew(inner))))
    if n > m:
        return u @ (turned @ vh + weights[2].mT * (adjoint(u) @ da - inner @ vh))
    return (u @ turned + (moved - u @ inner) * weights[2] if m > n else u @ turned) @ vh


@dataclass(frozen=True)
class GradientByValues(Given):
    """(a, the result, its values, their gradient g): (u * g) @ vh, for a function of values alone.

    Its rule takes divided differences of g, so Hessians hold at ties. That rule is its own adjoint.
    """

    name = "gradient_by_values"
    decomposition: Callable[[Tensor], Tensors]  # that gives vectors
    lower: bool | None  # the triangle that eigh reads, or None for an SVD

    def of(self, a: Tensor, values: Tensor, g: Tensor) -> Tensor:
        return self(a, held(self._read_back(self._composed(self._bases(a), g))), values, g)

    def _bases(self, a: Tensor) -> Tensors:
        first, second, *rest = self.decomposition(a)
        if self.lower is None:
            return [first[..., : second.shape[-1]], rest[0][..., : second.shape[-1], :]]
        return [second, adjoint(second)]

    @staticmethod
    def _composed(bases: Tensors, values: Tensor) -> Tensor:
        return (bases[0] * values[..., None, :]) @ bases[1]

    def _read(self, a: Tensor) -> Tensor:
        return a if self.lower is None else hermitian_from(a, self.lower)

    def _read_back(self, whole: Tensor) -> Tensor:
        return whole if self.lower is None else _folded(whole, self.lower)

    def _by_turning(self, operands: Tensors, da: Tensor) -> Tensor:
        (a, _, values, g), gaps = operands, [_differences(operands[2])]
        if self.lower is None:
            gaps += [_sums(values, a.dtype), Gaps(0)][: 2 - (a.shape[-1] == a.shape[-2])]

        def numerators(_: Tensors, g: Tensors) -> Tensors:
            return [each.of(g[0]) for each in gaps]

        u, vh = bases = self._bases(a)
        quotients = Quotients(a, values, bases, numerators, gaps, self._composed, True)
        weights = quotients(ones_like(g), [g], abs(g))
        return self._read_back(_weighted(u, vh, self._read(da), *weights))

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        (da, _, _, dg), parts = tangents, []
        if da is not None:
            parts.append(self._by_turning(operands, da))
        if dg is not None:
            parts.append(self._read_back(self._composed(self._bases(operands[0]), dg)))
        return [functools.reduce(operator.add, parts) if parts else None]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        assert cotangents[0] is not None
        (u, vh), given = self._bases(operands[0]), cotangents[0].conj()
        by_matrix = self._by_turning(operands, given).conj() if wanted[0] else None
        return [by_matrix, None, None, (u.conj() * (self._read(given) @ adjoint(vh))).real.sum(-2)]
