"""Sparse matrices as operands. SciPy's and CuPy's become three arrays, and their products become
gathers and sums, which fuse with what is around them.
"""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
import traceback
from dataclasses import dataclass, field, replace
from itertools import takewhile
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from codegen.graph import primitives as prim
from codegen.graph.node import DType, Node
from codegen.graph.origin import user_line, with_origin
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node, as_tensor, is_array_like
from lazytensor._language.records import STATIC
from lazytensor._language.tensor import Tensor

_LIBRARIES = {"numpy": "scipy.sparse", "cupy": "cupyx.scipy.sparse"}
_CURE = "Write it with products, as in A @ x + B @ x or A @ lt.ones(n), or do it before the call."


def _library_of(value: Any) -> Any:
    """Only a library that has been imported can have made `value`."""
    loaded = map(sys.modules.get, _LIBRARIES.values())
    return next((each for each in loaded if each and each.issparse(value)), None)


def is_foreign(value: Any) -> bool:
    return _library_of(value) is not None


def is_sparse(value: Any) -> bool:
    return isinstance(value, SparseMatrix) or is_foreign(value)


def answer_to_scipy(caller: FrameType) -> NDArray[Any] | None:
    """What a tensor converts to when SciPy only wants to learn whether to defer to it.

    SciPy has no protocol for that: its operators defer if `np.asanyarray` gives a 0-d array of
    objects. COO's `dot` refuses such an array, and otherwise goes on to `@`.
    """
    frames = (frame for frame, _ in traceback.walk_stack(caller))
    scipys = takewhile(
        lambda f: f.f_globals.get("__name__", "").startswith("scipy.sparse."), frames
    )
    names = [frame.f_code.co_name for frame in scipys]
    if not names or names[-1] not in ("__matmul__", "__mul__", "__truediv__", "dot"):
        return None
    return np.zeros((), float if names == ["dot"] else object)


@dataclass(frozen=True, eq=False, repr=False)
class SparseMatrix:
    """What a traced function sees of a sparse argument: compressed rows, or compressed columns."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int] = field(metadata=STATIC)
    format: str = field(metadata=STATIC)  # "csr" or "csc"
    _flavour: str = field(metadata=STATIC)  # "array" or "matrix", as the class's name ends

    ndim = 2
    __array_priority__ = 10.1  # so that an array on the left defers

    @classmethod
    def _of(cls, matrix: Any) -> SparseMatrix:
        """Over the arrays of a CSR or CSC matrix, uncopied. Other formats are converted."""
        if matrix.ndim != 2:
            raise ValueError(f"A sparse operand must have two axes, not shape {matrix.shape}.")
        flavour = "matrix" if isinstance(matrix, _library_of(matrix).spmatrix) else "array"
        a = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        count, (m, n) = a.nnz, a.shape  # the arrays may have room to spare
        data, indices = (x if x.size == count else x[:count] for x in (a.data, a.indices))
        return cls(data, indices, a.indptr, (int(m), int(n)), a.format, flavour)

    def _restored(self) -> Any:
        """SciPy's or CuPy's matrix, if these are their arrays and make one."""
        parts = self.data, self.indices, self.indptr
        homes = {type(part).__module__ if hasattr(part, "flags") else "" for part in parts}
        if len(homes) > 1 or (library := _LIBRARIES.get(homes.pop())) is None:
            return self
        kind = getattr(importlib.import_module(library), f"{self.format}_{self._flavour}")
        # A nest's leaves may have been replaced by anything.
        with contextlib.suppress(TypeError, ValueError):
            if (matrix := kind(parts, shape=self.shape)).nnz == self.nnz:
                return matrix
        return self

    @property
    def dtype(self) -> DType:
        dtype: DType = self.data.dtype
        return dtype

    @property
    def nnz(self) -> int:
        return int(self.data.size)

    @public
    def with_data(self, data: Any) -> SparseMatrix:
        """The same pattern with other values, by which one can then differentiate."""
        values = Tensor(as_node(data))
        if values.shape != (self.nnz,):
            raise ValueError(f"The data must have shape {(self.nnz,)}, not {values.shape}.")
        return replace(self, data=values)

    def transpose(self) -> SparseMatrix:
        return replace(self, shape=self.shape[::-1], format="csc" if self._by_rows else "csr")

    T = mT = property(transpose)

    def conj(self) -> SparseMatrix:
        return self.with_data(as_tensor(self.data).conj())

    conjugate = conj

    @public
    def astype(self, dtype: Any) -> SparseMatrix:
        return self.with_data(as_tensor(self.data).astype(dtype))

    def __neg__(self) -> SparseMatrix:
        return self.with_data(-as_tensor(self.data))

    @public
    def __mul__(self, other: Any) -> Any:
        return matmul(self, other) if self._multiplies(other) else self._scaled(other)

    @public
    def __rmul__(self, other: Any) -> Any:
        return matmul(other, self) if self._multiplies(other) else self._scaled(other)

    def _multiplies(self, other: Any) -> bool:
        """For SciPy's older classes, `*` is the matrix product."""
        return self._flavour == "matrix" and _is_operand(other) and np.ndim(other) > 0

    def _scaled(self, factor: Any) -> SparseMatrix:
        return self.with_data(as_tensor(self.data) * _scalar(factor))

    @public
    def __truediv__(self, divisor: Any) -> SparseMatrix:
        return self.with_data(as_tensor(self.data) / _scalar(divisor))

    @public
    def __matmul__(self, other: Any) -> Tensor:
        return matmul(self, other) if _is_operand(other) else NotImplemented

    @public
    def __rmatmul__(self, other: Any) -> Tensor:
        return matmul(other, self) if _is_operand(other) else NotImplemented

    @public
    def dot(self, other: Any) -> Tensor:
        return matmul(self, other)

    @public
    def diagonal(self, k: int = 0) -> Tensor:
        (m, n), k = self.shape, operator.index(k)
        rows, columns = map(Tensor, self._coordinates())
        data = as_node(self.data)
        zeros = prim.full(data.shape, 0, data.dtype)
        sums = self._row_sums(prim.elementwise("where", (columns - rows == k)._node, data, zeros))
        return Tensor(prim.slice_axis(sums, 0, slice(max(-k, 0), max(min(m, n - k), 0))))

    @public
    def toarray(self) -> Tensor:
        zeros = prim.full(self.shape, 0, self.dtype)
        return Tensor(prim.scatter(zeros, (0, 1), self._coordinates(), as_node(self.data), "add"))

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name in self.__dataclass_fields__:
                return object.__getattribute__(self, name)
            if name == f"to{self.format}":
                return lambda: self
            message = f"`.{name}` is not supported on a traced sparse matrix.\n{_CURE}"
            raise AttributeError(with_origin(message, user_line()))

    @public
    def __add__(self, other: Any) -> NoReturn:
        raise TypeError(f"A traced sparse matrix cannot be added or subtracted.\n{_CURE}")

    __radd__ = __sub__ = __rsub__ = __add__

    def __repr__(self) -> str:
        return f"<{self.format} {self.dtype}{list(self.shape)} with {self.nnz} stored elements>"

    @property
    def _by_rows(self) -> bool:
        return self.format == "csr"

    def _coordinates(self) -> tuple[Node, Node]:
        """Each stored element's row and column. A loop computes them once."""
        minor, starts = (
            as_node(self.indices),
            prim.slice_axis(as_node(self.indptr), 0, slice(1, -1)),
        )
        none, ones = prim.full(minor.shape, 0, minor.dtype), prim.full(starts.shape, 1, minor.dtype)
        major = prim.cumulate("add", prim.scatter(none, (0,), [starts], ones, "add"), 0)
        return (major, minor) if self._by_rows else (minor, major)

    def _row_sums(self, values: Node) -> Node:
        """`values` has a row for each stored element."""
        if self._by_rows:
            return prim.fold_segments("add", values, as_node(self.indptr))
        zeros = prim.full((self.shape[0], *values.shape[1:]), 0, values.dtype)
        return prim.scatter(zeros, (0,), [as_node(self.indices)], values, "add")

    def _times(self, x: Node, axis: int) -> Node:
        """The product with each vector along `axis` of `x`."""
        dtype = np.result_type(self.dtype, x.dtype)
        picked = prim.cast(prim.gather(x, (axis,), [self._coordinates()[1]]), dtype)
        data = prim.reshape(as_node(self.data), (self.nnz, *[1] * (len(x.shape) - 1)))
        weights = prim.broadcast(prim.cast(data, dtype), picked.shape)
        sums = self._row_sums(prim.elementwise("multiply", weights, picked))
        return prim.move_axis(sums, 0, axis)


def _is_operand(value: Any) -> bool:
    return is_array_like(value) or is_sparse(value)


def _scalar(value: Any) -> Tensor:
    if not is_array_like(value) or (x := as_tensor(value)).ndim:
        raise TypeError(
            "A sparse matrix can be scaled only by a scalar.\n"
            "Use @ for the matrix product, or .toarray() for the elementwise one."
        )
    return x


def _operand(matrix: Any) -> SparseMatrix:
    """A captured matrix is put into rows now, as those multiply fastest."""
    return matrix if isinstance(matrix, SparseMatrix) else SparseMatrix._of(matrix.tocsr())


def matmul(a: Any, b: Any) -> Tensor:
    """The product of a sparse and a dense operand, in either order."""
    if is_sparse(a) and is_sparse(b):
        raise TypeError(
            "Two sparse matrices cannot be multiplied in a compiled function.\n"
            "Write A @ (B @ x), or form the product before the call."
        )
    on_left = is_sparse(a)
    matrix, x = (_operand(a), as_node(b)) if on_left else (_operand(b.T), as_node(a))
    axis = max(len(x.shape) - 1 - on_left, 0)
    if not x.shape or x.shape[axis] != matrix.shape[1]:
        shapes = (a.shape, x.shape) if on_left else (x.shape, b.shape)
        raise ValueError(f"matmul cannot multiply shapes {shapes[0]} and {shapes[1]}.")
    return Tensor(matrix._times(x, axis))


def apply_operator(name: str, a: Any, b: Any) -> Any:
    """The ufunc `name`, as Python's operator between a tensor and a sparse matrix."""
    if name == "matmul":
        return matmul(a, b)
    if name == "multiply":
        return _operand(a) * b if is_sparse(a) else _operand(b).__rmul__(a)
    if name == "divide" and is_sparse(a):
        return _operand(a) / b
    return NotImplemented
