"""The routines for Cholesky, QR, eigenvalues and singular values, with their derivatives."""

import abc
import contextlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Node, Type
from codegen.graph.routine import Algebra
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import eye, ones, tril, triu, zeros_like
from lazytensor._ops.elementwise import where
from lazytensor._ops.padding import pad
from lazytensor._ops.shapes import broadcast_to
from lazytensor.linalg import _inline
from lazytensor.linalg import _spectral_rules as rules
from lazytensor.linalg._elimination import Triangular, cubic_work
from lazytensor.linalg._libraries import one_by_one
from lazytensor.linalg._matrices import (
    adjoint,
    diagonals,
    hermitian_from,
    noise,
    on_diagonal,
    provided,
)

_LARGEST_STACK = 1 << 26  # elements, well below where cuSOLVER's 32-bit workspace size overflows
_DEPENDENT = (
    "The first min(m, n) columns are not independent, so their QR factors have no derivative.\n"
    "lt.linalg.pinv and lt.linalg.lstsq take such matrices."
)


def _raising(xp: Any) -> Any:
    """CuPy ignores cuSOLVER's failures unless asked."""
    if xp is np:
        return np.errstate(all="ignore")
    return importlib.import_module("cupyx").errstate(linalg="raise")


class _Decomposition(Differentiable):
    """Its last result says, for each matrix, whether it succeeded."""

    uses_blas = True
    failure: ClassVar[str | None] = None

    def __call__(self, a: Tensor) -> list[Tensor]:
        types = self.types(a._node.type)
        if not a.size:  # what is left is an identity, or empty
            return [_identity(type) for type in types]
        *results, ok = call(self, [a], [*types, Type(a.shape[:-2], BOOL)])
        return [provided(ok, x, self.failure) for x in results] if self.failure else results

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[-1].shape) - 2

    @abc.abstractmethod
    def types(self, a: Type) -> list[Type]: ...

    @abc.abstractmethod
    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        """NumPy's or CuPy's results for a stack. It may raise LinAlgError."""

    @abc.abstractmethod
    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors: ...

    def admits(self, xp: Any, a: Any) -> bool:
        """Iterative methods may never return from infinities and NaN."""
        return True

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        (a,) = arrays
        if self.admits(xp, a):
            with contextlib.suppress(np.linalg.LinAlgError), _raising(xp):
                return *self.by_namespace(xp, a), xp.ones(a.shape[:-2], bool)
        if a.ndim > 2:  # find out which ones failed
            return one_by_one(xp, lambda each: self.run(xp, each), a)
        types = self.types(Type(a.shape, a.dtype))
        return *(xp.full(shape, np.nan, dtype) for shape, dtype in types), xp.zeros((), bool)

    def work(self, operands: Sequence[Type]) -> float:
        return 10 * cubic_work(operands[0])

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        assert tangents[0] is not None
        return [*self.tangents(operands[0], results[:-1], tangents[0]), None]


class _Spectral(_Decomposition):
    """Of values and, if it gives them, vectors."""

    @abc.abstractmethod
    def cotangent(self, a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
        """Unlike the transpose of `tangents`, it holds at ties. Both sides are conjugated."""

    def by_values(self) -> rules.GradientByValues | None:
        """The rule for when only the values are used, if not the transpose of `tangents`."""
        return None

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials | None:
        pairs = list(zip(results[:-1], cotangents, strict=False))
        if all(ct is None or x.ndim < operands[0].ndim for x, ct in pairs):
            ((values, ct),) = (pair for pair in pairs if pair[0].ndim < operands[0].ndim)
            rule = self.by_values()
            return [rule.of(operands[0], values, ct).conj()] if rule and ct is not None else None
        gradients = [zeros_like(x) if ct is None else ct.conj() for x, ct in pairs]
        found = self.cotangent(operands[0], results[:-1], gradients)
        return [found.conj() if operands[0].dtype.kind == "c" else found.real]


def _identity(type: Type) -> Tensor:
    if not type.size:
        return ones(*type)
    return broadcast_to(eye(type.shape[-1], dtype=type.dtype), type.shape).copy()


@dataclass(frozen=True)
class Cholesky(_Decomposition):
    """The lower factor, from the lower triangle."""

    name = "cholesky"
    failure = "The matrix is not positive definite."

    def types(self, a: Type) -> list[Type]:
        return [a]

    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        return [xp.linalg.cholesky(a)]

    def as_standard(self) -> Algebra:
        return Algebra("cholesky")

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not _inline.pays(operands[0].shape[-1], must):
            return None
        return _inline.nodes(_inline.factor_cholesky(Tensor(operands[0])))

    def work(self, operands: Sequence[Type]) -> float:
        return cubic_work(operands[0]) / 2

    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors:
        (lower,), solve = results, Triangular(lower=True)
        inner = solve(lower, adjoint(solve(lower, hermitian_from(da, lower=True))))
        return [lower @ where(on_diagonal(inner), inner / 2, tril(inner))]


@dataclass(frozen=True)
class QR(_Decomposition):
    name = "qr"
    mode: str  # "reduced", "complete" or "r"

    def types(self, a: Type) -> list[Type]:
        *batch, m, n = a.shape
        k = m if self.mode == "complete" else min(m, n)
        q, r = Type((*batch, m, k), a.dtype), Type((*batch, k, n), a.dtype)
        return [r] if self.mode == "r" else [q, r]

    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        results = xp.linalg.qr(a, mode=self.mode)
        return [results] if self.mode == "r" else list(results)

    def as_standard(self) -> Algebra:
        return Algebra("qr", (self.mode != "r",))

    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors:
        basis, whole = QR("reduced")(a) if self.mode == "r" else results
        k = min(a.shape[-2:])
        q, r = basis[..., :k], whole[..., :k, :]
        square = r[..., :k]
        is_dependent = abs(diagonals(square)) <= noise(a) * abs(square).max(-2)
        square = provided(~is_dependent, square, _DEPENDENT)
        scaled = Triangular(lower=False, transposed=True)(square, da[..., :k].mT).mT
        inner = adjoint(q) @ scaled
        # Qᴴ dQ is skew-Hermitian, and the diagonal of R stays real.
        half = where(on_diagonal(inner), inner / 2, tril(inner))
        turn = half - adjoint(half)
        dr = triu(adjoint(q) @ da - turn @ r)
        if self.mode == "r":
            return [dr]
        widths = [(0, full - part) for full, part in zip(whole.shape, r.shape, strict=True)]
        return [
            rules.completed(basis, scaled + q @ (turn - inner), is_checked=True),
            pad(dr, widths),
        ]


@dataclass(frozen=True)
class Eigh(_Spectral):
    name = "eigh"
    failure = "The eigenvalues did not converge.\nLook for NaN or infinities in the matrix."
    lower: bool
    gives_vectors: bool

    def types(self, a: Type) -> list[Type]:
        values = Type(a.shape[:-1], prim.real_dtype(a.dtype))
        return [values, a] if self.gives_vectors else [values]

    def admits(self, xp: Any, a: Any) -> bool:
        return bool(xp.isfinite(xp.tril(a) if self.lower else xp.triu(a)).all())

    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        n, side = a.shape[-1], "L" if self.lower else "U"
        most = max(_LARGEST_STACK // max(n, 32) ** 2, 1)
        if xp is not np and a.size > most * n * n:
            flat = a.reshape(-1, n, n)
            parts = [self.by_namespace(xp, flat[k : k + most]) for k in range(0, len(flat), most)]
            joined = map(xp.concatenate, zip(*parts, strict=True))
            return [x.reshape(*a.shape[:-2], *x.shape[1:]) for x in joined]
        if self.gives_vectors:
            return list(xp.linalg.eigh(a, UPLO=side))
        return [xp.linalg.eigvalsh(a, UPLO=side)]

    def as_standard(self) -> Algebra:
        return Algebra("eigh", (self.gives_vectors, self.lower))

    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors:
        values, vectors = results if self.gives_vectors else Eigh(self.lower, True)(a)
        moved = hermitian_from(da, self.lower) @ vectors
        d_values = (vectors.conj() * moved).real.sum(-2)
        if not self.gives_vectors:
            return [d_values]
        return [d_values, rules.eigh_vectors_tangent(values, vectors, moved)]

    def cotangent(self, a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
        return rules.eigh_cotangent(a, results, gradients, self.lower)

    def by_values(self) -> rules.GradientByValues:
        return rules.GradientByValues(Eigh(self.lower, True), self.lower)


@dataclass(frozen=True)
class Eig(_Spectral):
    """Always complex, as a dtype cannot depend on values. It is always NumPy's own function: the
    values are not sorted, so another rounding could give them in another order.
    """

    name = "eig"
    failure = Eigh.failure
    gives_vectors: bool

    def types(self, a: Type) -> list[Type]:
        vectors = a._replace(dtype=np.result_type(a.dtype, "c8"))
        return [vectors._replace(shape=a.shape[:-1]), *[vectors] * self.gives_vectors]

    def admits(self, xp: Any, a: Any) -> bool:
        return bool(xp.isfinite(a).all())

    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        a = a if xp is np else xp.asnumpy(a)  # CuPy would also miss a failure within a stack
        results = np.linalg.eig(a) if self.gives_vectors else [np.linalg.eigvals(a)]
        return [xp.asarray(x, np.result_type(a.dtype, "c8")) for x in results]

    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors:
        values, vectors = results if self.gives_vectors else Eig(True)(a)
        return rules.eig_tangents(values, vectors, da)[: 1 + self.gives_vectors]

    def cotangent(self, a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
        return rules.eig_cotangent(a, results, gradients)


@dataclass(frozen=True)
class SVD(_Spectral):
    name = "svd"
    failure = "The SVD did not converge.\nLook for NaN or infinities in the matrix."
    gives_vectors: bool
    is_full: bool = False

    def types(self, a: Type) -> list[Type]:
        *batch, m, n = a.shape
        values = Type((*batch, min(m, n)), prim.real_dtype(a.dtype))
        left, right = (m, n) if self.is_full else (min(m, n),) * 2
        u, vh = Type((*batch, m, left), a.dtype), Type((*batch, right, n), a.dtype)
        return [u, values, vh] if self.gives_vectors else [values]

    def admits(self, xp: Any, a: Any) -> bool:
        return bool(xp.isfinite(a).all())

    def by_namespace(self, xp: Any, a: Any) -> Sequence[Any]:
        results = xp.linalg.svd(a, full_matrices=self.is_full, compute_uv=self.gives_vectors)
        return list(results) if self.gives_vectors else [results]

    def as_standard(self) -> Algebra:
        return Algebra("svd", (self.gives_vectors, self.is_full))

    def tangents(self, a: Tensor, results: Tensors, da: Tensor) -> Tensors:
        left, s, right = results if self.gives_vectors else SVD(True)(a)
        k = s.shape[-1]
        ds = (left[..., :k].conj() * (da @ adjoint(right)[..., :k])).real.sum(-2)
        if not self.gives_vectors:
            return [ds]
        du, dvh = rules.svd_vectors_tangents(left, s, right, da)
        return [du, ds, dvh]

    def cotangent(self, a: Tensor, results: Tensors, gradients: Tensors) -> Tensor:
        return rules.svd_cotangent(a, results, gradients)

    def by_values(self) -> rules.GradientByValues:
        return rules.GradientByValues(SVD(True, self.is_full), None)
