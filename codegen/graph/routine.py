"""Work that is left to a library's function, or to the user's."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from codegen.graph.node import DType, Node, Type

BLAS_PREFIX = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


class FourierTransform(NamedTuple):
    """A real signal's spectrum may be halved along the last of `axes`."""

    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    is_inverse: bool
    scale: float


class Algebra(NamedTuple):
    """A dense factorisation or solve, of each matrix in a stack.

    | Name | Operands | Results | Flags |
    |---|---|---|---|
    | lu | a | the packed factors, transposed; pivots | |
    | exchange | pivots, b | x | backwards |
    | triangular | a, b | x | lower, unit, transposed |
    | lu_solve | factors, pivots, b | x | transposed |
    | cholesky | a | the lower factor, success | |
    | qr | a | q, r, success | gives q |
    | eigh | a | values, vectors, success | gives vectors, lower |
    | svd | a | u, s, vh, success | gives vectors, full |
    """

    name: Literal["lu", "exchange", "triangular", "lu_solve", "cholesky", "qr", "eigh", "svd"]
    flags: tuple[bool, ...] = ()


class SpecialFunction(NamedTuple):
    """A ufunc of `scipy.special`, of up to three real operands of one type."""

    name: str


class Variates(NamedTuple):
    """Standard random numbers, by one of NumPy's methods. Integers have a second operand, the most.

    The first is the address of a stream, which has three words: the address of a `bitgen_t`,
    whether the polar method has a number to spare, and that number.
    """

    method: Literal["uniform", "normal", "exponential", "polar", "lemire", "masked"]


class Routine(abc.ABC):
    """Equal routines compute the same, so a subclass is usually a frozen dataclass.

    It reports a failure, such as a singular matrix, as a result. The language adds the check.
    """

    name: ClassVar[str]  # it appears in generated source
    stacks: ClassVar[bool] = True  # it maps over further leading axes that all operands share
    uses_blas: ClassVar[bool] = False  # and so threads that must not meet ours
    # It takes any bits without harm or delay, so a GPU may run it for an iteration not needed.
    is_harmless: ClassVar[bool] = False
    # It only hands its arrays to a link between ranks, so a GPU may capture it.
    is_bare_message: ClassVar[bool] = False
    # Those that `inline`, `batched` and `as_standard` read, if not all. They key a stored plan.
    shaping_fields: ClassVar[tuple[str, ...] | None] = None

    @abc.abstractmethod
    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        """`xp` is NumPy or CuPy. The arrays must be neither changed nor kept."""

    def fill(self, xp: Any, operands: Sequence[Any], places: Sequence[Any]) -> None:
        """Writes its results into `places`."""
        with np.errstate(all="ignore"):
            values = self.run(xp, *operands)
        for place, value in zip(places, values, strict=True):
            place[...] = value

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        """The same results from primitives, where that is faster.

        With `must`, a call would force a slower plan on much more than this.
        """
        return None

    def batched(self, operands: Sequence[Node], mapped: Sequence[bool]) -> Sequence[Node] | None:
        """The results for a stack, if there is a better way than repeating shared operands."""
        return None

    def as_standard(self) -> Standard | None:
        """What it computes, for a back end that can call that without Python."""
        return None

    def leading_axes(self, operands: Sequence[Type]) -> int:
        """How many first axes of its operands and results it only maps over, if it is sure."""
        return 0

    def work(self, operands: Sequence[Type]) -> float:
        """Roughly the 64-byte vector instructions that it takes."""
        return sum(each.nbytes for each in operands) / 2


class Invocation(NamedTuple):
    """A routine with its types as it sees them, which stay complex when the graph's do not."""

    routine: Routine
    operands: tuple[Type, ...]
    results: tuple[Type, ...]

    @property
    def types(self) -> tuple[Type, ...]:
        return self.operands + self.results

    def run(self, xp: Any, arrays: Sequence[Any]) -> None:
        """`arrays` are the operands, then the places for the results."""
        count = len(self.operands)
        self.routine.fill(xp, arrays[:count], arrays[count:])


@dataclass(frozen=True)
class Sort(Routine):
    """Along the last axis, with NaN last: the values, or the stable order that sorts them."""

    name = "sort"
    is_harmless = True
    gives_order: bool

    def as_standard(self) -> Sort:
        return self

    def leading_axes(self, operands: Sequence[Type]) -> int:
        return len(operands[0].shape) - 1

    def work(self, operands: Sequence[Type]) -> float:
        return operands[0].nbytes * math.log2(2 * operands[0].shape[-1] + 2) / 8

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        (x,) = arrays
        return [xp.argsort(x, axis=-1, kind="stable") if self.gives_order else xp.sort(x, axis=-1)]


@dataclass(frozen=True)
class Gemm(Routine):
    """`batch` contiguous row-major products C = A B, of shapes (m, k) and (k, n).

    A transposed operand is stored as (k, m) or (n, k).
    """

    name = "product"
    stacks = False
    uses_blas = is_harmless = True

    dtype: DType
    batch: int
    m: int
    n: int
    k: int
    transpose_a: bool
    transpose_b: bool
    is_symmetric: bool = False  # A and B are one array

    def as_standard(self) -> Gemm:
        return self

    def work(self, operands: Sequence[Type]) -> float:
        return self.batch * self.m * self.n * self.k * self.dtype.itemsize / 64

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        a, b = arrays
        return [(a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)]


Standard = FourierTransform | Algebra | SpecialFunction | Variates | Sort | Gemm
