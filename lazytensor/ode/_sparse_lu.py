"""Sparse systems by SuperLU, on the host."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import Node
from lazytensor import Tensor
from lazytensor._language.library import Tensors
from lazytensor.linalg._banded import on_host
from lazytensor.linalg._elimination import _Solver

# SuperLU's factors are no arrays, so a step's later stages find them here, by their matrix.
_latest = threading.local()


def _factored(values: Any, rows: Any, columns: Any, n: int) -> Any:
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    if np.isfinite(values).all():
        with contextlib.suppress(RuntimeError):  # it is singular
            matrix = csc_array((values, (rows, columns)), (n, n))
            return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
    return None


@dataclass(frozen=True)
class SparseSolve(_Solver):
    """(values, rows, columns, b). A stack has one pattern, and a singular matrix gives NaN."""

    name = "solve_sparse"

    def run(self, xp: Any, *arrays: Any) -> Sequence[Any]:
        *matrices, b = map(on_host, arrays)
        members, given = list(np.ndindex(b.shape[:-2])), [(x.shape, x.tobytes()) for x in matrices]
        if getattr(_latest, "given", None) != given:
            _latest.given = _latest.factors = None
            stack = zip(*(x.reshape(len(members), -1) for x in matrices), strict=True)
            _latest.factors = [_factored(v, i, j, b.shape[-2]) for v, i, j in stack]
            _latest.given = given
        x = np.full_like(b, np.nan)
        for k, factors in zip(members, _latest.factors, strict=True):
            if factors:
                x[k] = factors.solve(b[k], "T" if self.transposed else "N")
        return [xp.asarray(x)]

    def inline(self, operands: Sequence[Node], must: bool) -> None:
        return None

    def expanded(self, *operands: Tensor) -> Tensor:
        return self(*operands)

    def change(self, operands: Tensors, tangent: Tensor, x: Tensor) -> Tensor:
        rows, columns = _pattern(operands)[:: -1 if self.transposed else 1]
        return lt.zeros_like(x).at[..., rows, :].add(tangent[..., None] * x[..., columns, :])

    def pulled_back(self, operands: Tensors, left: Tensor, right: Tensor) -> Tensor:
        rows, columns = _pattern(operands)
        return lt.sum(left[..., rows, :] * right[..., columns, :], -1)


def _pattern(operands: Tensors) -> list[Tensor]:
    return [x.reshape(-1, x.shape[-1])[0] for x in operands[1:3]]
