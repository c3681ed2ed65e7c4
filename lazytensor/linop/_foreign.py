"""Other libraries' operators, as callbacks on the host."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

import lazytensor as lt
from codegen.graph.node import DType, Shape
from lazytensor._language import arrays
from lazytensor._language.errors import public
from lazytensor._language.promotion import is_array_like
from lazytensor._language.records import STATIC, nest
from lazytensor._language.tensor import Tensor
from lazytensor._sparse import is_sparse
from lazytensor.linop._arguments import checked_shape
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._matrices import Matrix


class _Method:
    """One of an object's methods. It is equal to itself however often the object is wrapped."""

    def __init__(self, owner: Any, name: str, takes: Shape, gives: Shape, dtype: DType) -> None:
        self._call = getattr(owner, name)  # which keeps the owner, and so its id, alive
        self._takes, self._gives, self._is_real = takes, gives, dtype.kind != "c"
        self._owner, self._key = owner, (id(owner), name, takes, gives, dtype)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self._key == other._key

    def _on_host(self, x: Any) -> Any:
        x = arrays.host_array(x)
        if self._is_real and x.dtype.kind == "c":  # many would drop the imaginary part
            return self._on_host(x.real.copy()) + 1j * self._on_host(x.imag.copy())
        return arrays.host_array(self._call(x.reshape(self._takes))).reshape(self._gives)

    def __call__(self, x: Tensor) -> Tensor:
        like = lt.zeros(self._gives, x.dtype)
        y: Tensor = lt.callback(self._on_host, like, x, pure=True)
        return y


def _paired(forward: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor]) -> Any:
    """`forward`, with `adjoint` as its derivative's."""
    function = lt.custom_vjp(lambda x: forward(x))
    function.defvjp(lambda x: (forward(x), None), lambda _, y: (adjoint(y),))
    return function


@nest
class Wrapped(LinearOperator):
    methods: tuple[_Method, _Method] = field(metadata=STATIC)
    unit: Any  # lets a combination see the dtype that the other library works in

    def __init__(self, owner: Any, input_shape: Shape, output_shape: Shape, dtype: DType) -> None:
        names, takes = ("op", "adj_op"), (input_shape, output_shape)
        if hasattr(owner, "matvec"):
            names, takes = ("matvec", "rmatvec"), ((owner.shape[1],), (owner.shape[0],))
        forward = _Method(owner, names[0], takes[0], output_shape, dtype)
        adjoint = _Method(owner, names[1], takes[1], input_shape, dtype)
        self._define(input_shape, output_shape, methods=(forward, adjoint), unit=dtype.type(1))

    def _widened(self, x: Tensor) -> Tensor:
        return x.astype(np.result_type(x.dtype, 1j)) if self._is_complex else x

    def _forward(self, x: Tensor) -> Tensor:
        y: Tensor = _paired(*self.methods)(self._widened(x))
        return y

    def _adjoint(self, y: Tensor) -> Tensor:
        x: Tensor = _paired(*self.methods[::-1])(self._widened(y))
        return x


def _floating(dtype: Any) -> DType:
    return np.result_type(arrays.check_dtype(dtype), 1.0)


def _from_matvec(operator: Any, shape: Shape | None, dtype: Any) -> Wrapped:
    rows, columns = operator.shape
    shape = shape or checked_shape(getattr(operator, "dims", columns))
    if math.prod(shape) != columns:
        raise ValueError(f"The operator has {columns} columns, so it cannot take shape {shape}.")
    dtype = _floating(getattr(operator, "dtype", float) if dtype is None else dtype)
    return Wrapped(operator, shape, checked_shape(getattr(operator, "dimsd", rows)), dtype)


def _from_op(operator: Any, shape: Shape | None, dtype: Any) -> Wrapped:
    if shape is None:
        raise TypeError(
            f"A {type(operator).__name__} does not say what shape it takes.\n"
            "Wrap it with lt.linop.aslinearoperator(operator, input_shape)."
        )
    probe = np.zeros(shape, _floating(dtype))
    result = arrays.host_array(operator.op(probe))
    dtype = np.result_type(probe.dtype, 1j if result.dtype.kind == "c" else 1.0)
    return Wrapped(operator, shape, checked_shape(result.shape), dtype)


@public
def aslinearoperator(
    operator: Any, input_shape: Any = None, *, dtype: Any = None
) -> LinearOperator:
    """One of our operators for a dense or sparse matrix, or for another library's operator.

    An object with `matvec` and `rmatvec` (SciPy, PyLops) or `op` and `adj_op` (ModOpt) is called
    on the host at each application. ModOpt's do not know their `input_shape`, so give it. `dtype`
    is what such an operator works in: by default its own `dtype`, or else double precision.
    """
    shape = None if input_shape is None else checked_shape(input_shape)
    if is_array_like(operator) or is_sparse(operator):
        operator = Matrix(operator)
    if isinstance(operator, LinearOperator):
        if shape in (None, operator.input_shape):
            return operator
        reshaped: LinearOperator = operator @ lt.linop.Reshape(shape, operator.input_shape)
        return reshaped
    if all(hasattr(operator, name) for name in ("matvec", "rmatvec", "shape")):
        return _from_matvec(operator, shape, dtype)
    if hasattr(operator, "op") and hasattr(operator, "adj_op"):
        return _from_op(operator, shape, dtype)
    raise TypeError(
        f"A {type(operator).__name__} is not a linear operator.\nPass a matrix, or an object with "
        "matvec and rmatvec or op and adj_op. For a function, use lt.linop.from_function."
    )
