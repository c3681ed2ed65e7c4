"""The routines behind linear systems, with their derivatives. None of them reports a failure:
a singular matrix shows as a zero on a diagonal, and gives infinities and NaN.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import Node, Type
from codegen.graph.routine import Algebra
from lazytensor._language.library import Differentiable, Partials, Tensors, call
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange, tril, triu, zeros
from lazytensor._ops.elementwise import where
from lazytensor._ops.shapes import moveaxis
from lazytensor.linalg import _inline, _libraries
from lazytensor.linalg._matrices import diagonals, on_diagonal, provided, triangle

PIVOT = np.dtype(np.int32)
_ZERO_PIVOT = (
    "A pivot before the last is zero, so the LU factors have no derivative.\n"
    "lt.linalg.det and lt.linalg.pinv have one at singular matrices."
)


class _OnColumns(Differentiable):
    """A linear map of each column of the last operand, which the other operands define."""

    def __call__(self, *operands: Tensor) -> Tensor:
        b = operands[-1]
        return call(self, operands, [b._node.type])[0] if b.size else b

    @abc.abstractmethod
    def transpose(self) -> Self: ...

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[-1].shape) - 2

    def is_linear(self, varying: Sequence[bool]) -> bool:
        return not any(varying[:-1])

    def batched(self, operands: Sequence[Node], mapped: Sequence[bool]) -> Sequence[Node] | None:
        """For a shared matrix, the members are further columns."""
        if any(mapped[:-1]):
            return None
        *matrices, b = map(Tensor, operands)
        columns = moveaxis(b, 0, -1)
        x = self(*matrices, columns.reshape(*b.shape[1:-1], b.shape[-1] * len(b)))
        return [moveaxis(x.reshape(columns.shape), -1, 0)._node]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not _inline.pays(operands[-1].shape[-2], must):
            return None
        return [self.expanded(*map(Tensor, operands))._node]

    @abc.abstractmethod
    def expanded(self, *operands: Tensor) -> Tensor:
        """The result, from primitives."""


@dataclass(frozen=True)
class Exchange(_OnColumns):
    """(pivots, b): `b` with its rows exchanged as those of the factored matrix were, or back."""

    name = "exchange_rows"
    backwards: bool = False

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        pivots, b = arrays
        return [_libraries.exchange_rows(xp, pivots, b, self.backwards)]

    def as_standard(self) -> Algebra:
        return Algebra("exchange", (self.backwards,))

    def expanded(self, *operands: Tensor) -> Tensor:
        pivots, b = operands
        return _inline.exchange_rows(pivots, b, self.backwards)

    def transpose(self) -> Self:
        return replace(self, backwards=not self.backwards)

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        return [None if tangents[1] is None else self(operands[0], tangents[1])]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        (y,) = cotangents
        return [None, None if y is None else self.transpose()(operands[0], y)]


@dataclass(frozen=True, kw_only=True)
class _Solver(_OnColumns):
    """Solves A x = b, or Aᵀ x = b. Derivatives see A through the first operand alone."""

    uses_blas = True
    transposed: bool = False

    def transpose(self) -> Self:
        return replace(self, transposed=not self.transposed)

    def work(self, operands: Sequence[Type]) -> float:
        return operands[0].nbytes * operands[-1].shape[-1] / 32

    @abc.abstractmethod
    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        """dA x or dAᵀ x, for a tangent of the first operand."""

    @abc.abstractmethod
    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        """The first operand's cotangent, when that of A is `left @ right.mT`."""

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        da, db = tangents[0], tangents[-1]
        if da is not None:
            change = self.change(operands, da, results[0])
            db = -change if db is None else db - change
        return [None if db is None else self(*operands[:-1], db)]

    def vjp(
        self, operands: Tensors, results: Tensors, cotangents: Partials, wanted: Sequence[bool]
    ) -> Partials:
        partials: list[Tensor | None] = [None] * len(operands)
        if cotangents[0] is not None:
            y = self.transpose()(*operands[:-1], cotangents[0])
            if wanted[0]:
                left, right = (results[0], -y) if self.transposed else (-y, results[0])
                partials[0] = self.pulled_back(operands, left, right)
            if wanted[-1]:
                partials[-1] = y
        return partials


@dataclass(frozen=True)
class Triangular(_Solver):
    """(a, b), where A is one triangle of `a`."""

    name = "solve_triangular"
    is_harmless = True
    lower: bool
    unit: bool = False

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        a, b = arrays
        return [_libraries.substitute(xp, a, b, self.lower, self.unit, self.transposed)]

    def as_standard(self) -> Algebra:
        return Algebra("triangular", (self.lower, self.unit, self.transposed))

    def expanded(self, *operands: Tensor) -> Tensor:
        a, b = operands
        lower = self.lower != self.transposed
        return _inline.substitute(a.mT if self.transposed else a, b, lower, self.unit)

    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        da = triangle(tangent, self.lower, strict=self.unit)
        return (da.mT if self.transposed else da) @ x

    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        return triangle(left @ right.mT, self.lower, strict=self.unit)


def _unpacked(factors: Tensor) -> tuple[Tensor, Tensor]:
    return where(on_diagonal(factors), 1, tril(factors.mT)), triu(factors.mT)


@dataclass(frozen=True)
class SolveLU(_Solver):
    """(factors, pivots, b), where the first two are `LU`'s results for A."""

    name = "lu_solve"

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        factors, pivots, b = arrays
        return [_libraries.solve_lu(xp, factors, pivots, b, self.transposed)]

    def as_standard(self) -> Algebra:
        return Algebra("lu_solve", (self.transposed,))

    def expanded(self, *operands: Tensor) -> Tensor:
        factors, pivots, b = operands
        if self.transposed:
            b = _inline.substitute(factors, b, lower=True, unit=False)
            b = _inline.substitute(factors, b, lower=False, unit=True)
            return _inline.exchange_rows(pivots, b, backwards=True)
        b = _inline.exchange_rows(pivots, b, backwards=False)
        b = _inline.substitute(factors.mT, b, lower=True, unit=True)
        return _inline.substitute(factors.mT, b, lower=False, unit=False)

    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        (lower, upper), pivots = _unpacked(operands[0]), operands[1]
        d_lower, d_upper = tril(tangent.mT, -1), triu(tangent.mT)
        if self.transposed:
            x = Exchange()(pivots, x)
            return upper.mT @ (d_lower.mT @ x) + d_upper.mT @ (lower.mT @ x)
        return Exchange(backwards=True)(pivots, d_lower @ (upper @ x) + lower @ (d_upper @ x))

    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        (lower, upper), left = _unpacked(operands[0]), Exchange()(operands[1], left)
        return (tril(left @ (upper @ right).mT, -1) + triu((lower.mT @ left) @ right.mT)).mT


@dataclass(frozen=True)
class Solve(_Solver):
    """(a, factors, pivots, b): `SolveLU`, with derivatives by `a`, which it never reads.

    So the factorisation need not be differentiated, and serves derivatives of every order.
    """

    name = "solve"

    @property
    def _plain(self) -> SolveLU:
        return SolveLU(transposed=self.transposed)

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return self._plain.run(xp, *arrays[1:])

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node]:
        needed = operands[1:]
        return super().inline(operands, must) or prim.call(self._plain, needed, [needed[-1].type])

    def expanded(self, *operands: Tensor) -> Tensor:
        return self._plain.expanded(*operands[1:])

    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        return (tangent.mT if self.transposed else tangent) @ x

    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT


@dataclass(frozen=True)
class LU(Differentiable):
    """P A = L U with partial pivoting: L and U packed and then transposed, and SciPy's pivots."""

    name = "lu_factor"
    uses_blas = True
    is_strict: bool = True  # a derivative that does not exist raises, and is not just any number

    def __call__(self, a: Tensor) -> Sequence[Tensor]:
        if not a.size:
            return a, zeros(a.shape[:-1], PIVOT)
        return call(self, [a], [a._node.type, Type(a.shape[:-1], PIVOT)])

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[-1].shape) - 2

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        return _libraries.factor_lu(xp, *arrays)

    def as_standard(self) -> Algebra:
        return Algebra("lu")

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not _inline.pays(operands[0].shape[-1], must):
            return None
        lu, pivots = _inline.factor_lu(Tensor(operands[0]))
        return _inline.nodes([lu.mT, pivots])

    def work(self, operands: Sequence[Type]) -> float:
        return cubic_work(operands[0])

    def jvp(self, operands: Tensors, results: Tensors, tangents: Partials) -> Partials:
        """L⁻¹ P dA = (L⁻¹ dL) U + dU, where L⁻¹ dL is strictly lower and dU is upper."""
        (factors, pivots), (da,) = results, tangents
        assert da is not None
        (lower, upper), n = _unpacked(factors), da.shape[-1]
        whole = Triangular(lower=True, unit=True)(factors.mT, Exchange()(pivots, da))
        # The last pivot is not needed, and is zero where a determinant crosses zero.
        is_sound = (diagonals(factors) != 0) | (arange(n) == n - 1)
        safe = where(on_diagonal(factors) & ((factors == 0) | (arange(n) == n - 1)), 1, factors)
        if self.is_strict:
            safe = provided(is_sound, safe, _ZERO_PIVOT)
        strict = tril(Triangular(lower=True)(safe, whole.mT).mT, -1)
        return [(tril(lower @ strict, -1) + triu(whole - strict @ upper)).mT, None]


def cubic_work(matrices: Type) -> float:
    return matrices.nbytes * min(matrices.shape[-2:]) / 64
