"""`LinearOperator`: what every operator can do, given its forward map and its adjoint.

An operator is a frozen dataclass, and so a nest. Its shapes and settings are part of a compiled
program, and its arrays are that program's arguments.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import DType, Shape
from lazytensor import linop  # the algebra is looked up on use, as it needs this class
from lazytensor._arguments import held
from lazytensor._language import nests
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor, inexact, is_array_like
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor.linop._following import Following
from lazytensor.linop._norms import recalled
from lazytensor.linop._power import ROUGH, Accuracy, largest_singular_value

Bound = Tensor | float | None  # None if there is no closed form

_MARGIN = 1.02  # as power iteration approaches the norm from below


@nest
class LinearOperator(Following):
    """A linear map from arrays of `input_shape` to arrays of `output_shape`.

    `A @ x` has the precision of `x`, and is a tensor if `x` is one. A flat `x` gives a flat result.
    To make an operator of your own, use `from_function`.
    """

    input_shape: Shape = dataclasses.field(metadata=STATIC)
    output_shape: Shape = dataclasses.field(metadata=STATIC)

    __array_ufunc__ = None  # so that an array on the left defers
    _estimate = None  # of the norm, on the copies that `with_norms` makes

    @public
    def __init__(self) -> None:
        raise TypeError(
            "LinearOperator is only the operators' base class.\n"
            "Make one with lt.linop.from_function or lt.linop.aslinearoperator."
        )

    def _define(self, input_shape: Shape, output_shape: Shape, **fields: Any) -> None:
        self._hold(input_shape=input_shape, output_shape=output_shape, **fields)

    def _forward(self, x: Tensor) -> Tensor:
        """`x` is real or complex, never integer, and has the input shape."""
        raise NotImplementedError

    def _adjoint(self, y: Tensor) -> Tensor:
        model = lt.zeros(self.input_shape, np.result_type(y.dtype, 1j if self._is_complex else 1.0))
        x: Tensor = lt.linear_transpose(self._forward, model)(y.astype(model.dtype).conj())[0]
        return x.conj()

    def _bound(self) -> Bound:
        """An upper bound on the norm."""
        return 1.0 if self.is_orthogonal else None

    @property
    def _bound_is_exact(self) -> bool:
        return self.is_orthogonal

    @property
    def _is_complex(self) -> bool:
        """Whether it can take real arrays to complex ones."""
        return any(dtype.kind == "c" for dtype in self._held_dtypes())

    def _broadcast(self, shape: Shape) -> LinearOperator:
        """An elementwise operator, for arrays of `shape` if it can be. Any other stays as it is."""
        return self

    def _held_dtypes(self) -> list[DType]:
        leaves = nests.leaves_of(self)
        numbers = [as_tensor(x) if isinstance(x, int | float | complex) else x for x in leaves]
        weak = {"c": np.dtype("F")}
        return [
            weak.get(x.dtype.kind, np.dtype("f")) if getattr(x, "_weak", False) else x.dtype
            for x in numbers
        ]

    @property
    def is_orthogonal(self) -> bool:
        """Whether `A.H` is known to be the inverse, on both sides."""
        return False

    @property
    def dtype(self) -> DType:
        """The narrowest floating dtype that holds its coefficients."""
        inexact = [dtype for dtype in self._held_dtypes() if dtype.kind in "fc"]
        return np.result_type("F" if self._is_complex else "f", *inexact)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of its matrix."""
        return math.prod(self.output_shape), math.prod(self.input_shape)

    @property
    def H(self) -> LinearOperator:
        """The adjoint: the conjugate transpose."""
        return linop._algebra.Adjoint(self)

    @property
    def T(self) -> LinearOperator:
        """The transpose, not conjugated."""
        return self.H.conj()

    def conj(self) -> LinearOperator:
        """The operator whose matrix is the conjugate of this one's."""
        return linop._algebra.Conjugate(self) if self._is_complex else self

    @public
    def __matmul__(self, other: Any) -> Any:
        if not is_array_like(other):
            return linop._toeplitz.composed(self, linop.aslinearoperator(other))
        x = held(other, "An operator's argument")
        if tuple(x.shape) not in (self.input_shape, self.shape[1:]):
            raise ValueError(
                f"{self!r} takes an array of shape {self.input_shape}, not {tuple(x.shape)}.\n"
                "For batch or coil axes, put them in the operator's shape, or use lt.vmap."
            )
        return _apply(self, x)

    @public
    def __rmatmul__(self, other: Any) -> LinearOperator:
        return linop._algebra.Product(linop.aslinearoperator(other), self)

    @public
    def __add__(self, other: Any) -> LinearOperator:
        return linop._algebra.Sum(self, linop.aslinearoperator(other))

    __radd__ = __add__

    @public
    def __sub__(self, other: Any) -> LinearOperator:
        return linop._algebra.Sum(self, -linop.aslinearoperator(other))

    @public
    def __rsub__(self, other: Any) -> LinearOperator:
        return linop._algebra.Sum(linop.aslinearoperator(other), -self)

    @public
    def __mul__(self, factor: Any) -> LinearOperator:
        return linop._algebra.Scaled(self, factor)

    __rmul__ = __mul__

    @public
    def __truediv__(self, divisor: Any) -> LinearOperator:
        return linop._algebra.Scaled(self, linop._algebra.reciprocal(divisor))

    def __neg__(self) -> LinearOperator:
        return linop._algebra.Scaled(self, -1.0)

    @public
    def norm(self, *, tol: float = 1e-4, max_iter: int = 1000) -> Any:
        """The spectral norm: in closed form where one is known, and else by power iteration.

        That stops when its relative error seems below `tol`, and its result is remembered for as
        long as the operator acts alike. In a trace, the result is a tensor.
        """
        if not tol >= 0 or max_iter < 1:
            raise ValueError(f"norm needs tol >= 0 and max_iter >= 1, not {tol} and {max_iter}.")
        accuracy = Accuracy(float(tol), max_iter)
        known = self._known(accuracy, is_bound=False)
        return _number(_norm(self, *accuracy) if known is None else known)

    @public
    def norm_bound(self) -> Any:
        """A bound on the norm for step sizes: a closed form, or a quick estimate with a margin."""
        known = self._known(ROUGH, is_bound=True)
        return _number(_norm_bound(self) if known is None else _MARGIN * known)

    def _known(self, accuracy: Accuracy, is_bound: bool) -> Any:
        return recalled(self, accuracy, is_bound) if self._estimate is None else self._estimate

    @public
    def matvec(self, x: Any) -> Any:
        """`A @ x` between flat vectors, which is what SciPy's and PyLops' solvers call."""
        return (self @ x.reshape(-1)).reshape(-1)

    @public
    def rmatvec(self, y: Any) -> Any:
        """`A.H @ y` between flat vectors."""
        return self.H.matvec(y)

    @public
    def to_scipy(self, dtype: Any = None) -> Any:
        """A `scipy.sparse.linalg.LinearOperator` on flat host vectors, by default in double."""
        from scipy.sparse import linalg

        def on_host(apply: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda x: lt.to_host(apply(np.asarray(x)))

        dtype = np.result_type(self.dtype, float) if dtype is None else dtype
        products = on_host(self.matvec), on_host(self.rmatvec)
        return linalg.LinearOperator(self.shape, *products, dtype=dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.input_shape} to {self.output_shape}>"


def _number(value: Any) -> Any:
    return value if isinstance(value, Tensor) else float(lt.to_host(value))


@lt.jit
def _apply(operator: LinearOperator, x: Tensor) -> Tensor:
    x = inexact(x)
    if x.shape == operator.input_shape:
        return operator._forward(x)
    return operator._forward(x.reshape(operator.input_shape)).reshape(-1)


@lt.jit
def _norm(operator: LinearOperator, tol: float, max_iter: int) -> Bound:
    if operator._bound_is_exact:
        return operator._bound()
    return largest_singular_value(operator, tol, max_iter)


@lt.jit
def _norm_bound(operator: LinearOperator) -> Tensor | float:
    if (bound := operator._bound()) is not None:
        return bound
    return _MARGIN * largest_singular_value(operator, *ROUGH)


def applied(operator: LinearOperator | None, x: Tensor, who: object) -> Tensor:
    """None is the identity. A matrix knows nothing of axes, so either side may be flat."""
    if operator is None:
        return x
    if x.shape != operator.input_shape and not (
        x.size == operator.shape[1] and 1 in (x.ndim, len(operator.input_shape))
    ):
        raise ValueError(f"{who} takes an array of shape {operator.input_shape}, not {x.shape}.")
    return operator._forward(x.reshape(operator.input_shape))


def applied_back(operator: LinearOperator | None, y: Tensor, shape: Shape) -> Tensor:
    return y if operator is None else operator._adjoint(y).reshape(shape)
