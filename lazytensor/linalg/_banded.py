"""Banded systems, by elimination with partial pivoting in LAPACK's storage.

A narrow band is a loop of scalar code, which is several times as fast as LAPACK's call of BLAS for
each column. A wide one goes to LAPACK.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.graph.node import Node, Type
from codegen.graph.routine import Routine
from lazytensor._language.errors import public
from lazytensor._language.library import Tensors, call
from lazytensor._language.promotion import common_shape, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._ops.creation import arange
from lazytensor._ops.elementwise import where
from lazytensor._ops.joining import stack
from lazytensor._ops.shapes import broadcast_to
from lazytensor.linalg import _narrow_bands
from lazytensor.linalg._elimination import PIVOT, _Solver
from lazytensor.linalg._libraries import lapack, one_by_one
from lazytensor.linalg._matrices import held, provided
from lazytensor.linalg._narrow_bands import is_narrow, shifted
from lazytensor.linalg._systems import _applied, _finite, _promoted


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


@dataclass(frozen=True)
class _BandedLU(Routine):
    """The factors as `gbtrf` leaves them, transposed, and the row that each was exchanged with."""

    name = "banded_lu"
    uses_blas = True
    lower: int
    upper: int

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        def factored(bands: Any) -> Sequence[Any]:
            room = np.zeros((self.lower + len(bands), bands.shape[1]), bands.dtype, order="F")
            room[self.lower :] = bands
            factors, pivots, _ = lapack("gbtrf", bands.dtype)(
                room, self.lower, self.upper, overwrite_ab=True
            )
            return factors.T, pivots

        return [xp.asarray(x) for x in one_by_one(np, factored, on_host(arrays[0]))]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not is_narrow(self.lower, self.upper):
            return None
        return [x._node for x in _narrow_bands.factored(Tensor(operands[0]), self.lower)]


@dataclass(frozen=True)
class _BandedSolve(_Solver):
    """(bands, factors, pivots, b). Only derivatives read the first."""

    name = "solve_banded"
    lower: int
    upper: int

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        def solved(factors: Any, pivots: Any, b: Any) -> Sequence[Any]:
            solve = lapack("gbtrs", b.dtype)
            # SciPy shifts the pivots in place during the call.
            x, _ = solve(factors.T, self.lower, self.upper, b, pivots.copy(), int(self.transposed))
            return [x]

        return [xp.asarray(one_by_one(np, solved, *map(on_host, arrays[1:]))[0])]

    def inline(self, operands: Sequence[Node], must: bool) -> Sequence[Node] | None:
        if not is_narrow(self.lower, self.upper):
            return None
        return [self.expanded(*map(Tensor, operands))._node]

    def expanded(self, *operands: Tensor) -> Tensor:
        _, factors, pivots, b = operands
        return _narrow_bands.solved(factors, pivots, b, self.lower, self.transposed)

    def _offsets(self) -> range:
        """Row minus column, of each band."""
        return range(-self.upper, self.lower + 1)

    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        bands = [(tangent[..., k, :, None], d) for k, d in enumerate(self._offsets())]
        first, *others = (
            band * shifted(x, d, -2) if self.transposed else shifted(band * x, -d, -2)
            for band, d in bands
        )
        return sum(others, first)

    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        return stack([(shifted(left, d, -2) * right).sum(-1) for d in self._offsets()], -2)


class Banded:
    """Factored matrices, whose unused corners are zero. A singular one gives infinities or NaN."""

    def __init__(self, bands: Tensor, lower: int, upper: int) -> None:
        *batch, count, n = bands.shape
        types = Type((*batch, n, lower + count), bands.dtype), Type((*batch, n), PIVOT)
        factors, pivots = call(_BandedLU(lower, upper), [held(bands)], types)
        self._operands, self._solver = (bands, factors, pivots), _BandedSolve(lower, upper)
        self.diagonal = factors[..., lower + upper]

    def solve(self, b: Tensor) -> Tensor:
        return _applied(self._solver, *self._operands, b)


@public
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = False,
) -> Tensor:
    """Solves `a @ x == b`, where `ab[u + i - j, j] == a[i, j]` holds the bands of `a`.

    `l_and_u` counts the bands below and above the diagonal. Leading axes are stacks. In a loop, a
    matrix that does not change is factored once. Nothing is ever overwritten.
    """
    (lower, upper), bands = map(operator.index, l_and_u), inexact(ab)
    if min(lower, upper) < 0 or bands.ndim < 2 or bands.shape[-2] != lower + upper + 1:
        raise ValueError(
            f"ab has the shape {bands.shape}, which does not fit (l, u) = {(lower, upper)}.\n"
            "It needs l + u + 1 rows, one for each band, with the uppermost first."
        )
    bands, rhs = _promoted(bands, b)
    if not (bands.size and rhs.size):
        stacks = common_shape(bands.shape[:-2], rhs.shape[:-2])
        return broadcast_to(rhs, stacks + rhs.shape[-2:]).copy()
    rows = arange(-upper, lower + 1)[:, None] + arange(n := bands.shape[-1])
    bands = where((rows >= 0) & (rows < n), bands, 0)
    matrix = Banded(_finite(bands, check_finite), lower, upper)
    x = matrix.solve(_finite(rhs, check_finite))
    return provided(matrix.diagonal != 0, x, "The banded matrix is singular.")
