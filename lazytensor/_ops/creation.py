"""Functions that make tensors."""

import math
import operator
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import DType, Type
from lazytensor._language import arrays, promotion, views
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_operand, as_shape, as_tensor, convert
from lazytensor._language.sources import Named, data_node
from lazytensor._language.split import Split
from lazytensor._language.tensor import Tensor, check_device
from lazytensor._ops.elementwise import astype, where


@public
def tensor(name: str, shape: Any, dtype: Any = "float64") -> Tensor:
    """A placeholder, to be an input of `lt.function`."""
    if not isinstance(name, str):
        raise TypeError(
            "lt.tensor takes a name and a shape.\nFor a tensor of data, use lt.asarray."
        )
    type = Type(as_shape(shape), arrays.check_dtype(dtype))
    return Tensor(prim.placeholder(type, Named(name)), is_array=True)


@public
def asarray(
    data: Any, dtype: Any = None, copy: bool | None = None, *, device: Any = None
) -> Tensor:
    """A tensor over a snapshot of `data`. With `copy=False` it reads `data` when it is computed."""
    check_device(device)
    dtype = None if dtype is None else arrays.check_dtype(dtype)
    data = np.asarray(data) if isinstance(data, np.matrix) else data
    if isinstance(data, Tensor) and not copy:
        if not data._scalar and (dtype is None or dtype == data.dtype):
            return data
        if copy is False:
            raise ValueError("A scalar, or a tensor of another dtype, needs a copy; copy=False.")
    if copy is False:
        if not arrays.place_of(data):
            data = arrays.borrowed(data, dtype)
        node = data_node(data, borrow=True)
    elif dtype is None or isinstance(data, Tensor | np.ndarray | Split) or arrays.place_of(data):
        source = as_tensor(data)
        node = convert(source, dtype) if source._weak and dtype is not None else source._copied
    elif promotion.holds_tensor(data):
        node = promotion.as_node(promotion.in_range(data, dtype))
    else:
        node = data_node(np.asarray(arrays.unwrapped(data), dtype))
    return Tensor(node if dtype is None else convert(Tensor(node), dtype), is_array=True)


@public
def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    """A new tensor with the contents of an array, or of nested lists that may hold tensors."""
    x = asarray(object, dtype, copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@public
def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    """`lt.asarray` with one or more axes. Like a reshape, it is a view only of a contiguous one."""
    x = array(a, dtype, copy=None, ndmin=1)
    return x.ravel().reshape(x.shape)


@public
def copy(a: Any, order: str = "K") -> Tensor:
    """A tensor that does not see later writes to `a`, nor `a` writes to it.

    `order` matters only to writes through a reshape, as the compiler chooses layouts.
    """
    source = as_tensor(a)
    result = Tensor(source._copied if order == "K" else source._node, is_array=not source._scalar)
    if order == "C":
        result._first = None
    elif order == "F":
        result._first = result._value = views.by_columns(source._node)
    elif order not in ("K", "A"):
        raise ValueError(f"order is {order!r}, but must be 'C', 'F', 'A' or 'K'.")
    return result


@public
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Tensor:
    """A tensor filled with `fill_value`."""
    check_device(device)
    dtype = as_tensor(fill_value).dtype if dtype is None else arrays.check_dtype(dtype)
    value = convert(as_operand(fill_value), dtype)
    result = Tensor(promotion.broadcast_into(value, as_shape(shape)), is_array=True)
    return result if order == "C" else copy(result, order)


@public
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0.0, dtype, order, device=device)


@public
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, dtype, order, device=device)


@public
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
) -> Tensor:
    """`lt.full` with the shape and dtype of `a`."""
    model = a if isinstance(a, np.ndarray) else as_tensor(a)
    dtype = model.dtype if dtype is None else dtype
    result = full(model.shape if shape is None else shape, fill_value, dtype, device=device)
    if order not in ("K", "A"):
        return copy(result, order)
    # NumPy lays it out like the model.
    if isinstance(model, Tensor):
        first = result._first = model._first if model._root is None else model._copied
        is_permuted = first is not None and (first.op == "transpose" or first in views.permuted)
    else:
        is_permuted = views.is_permuted(model)
    if is_permuted:
        result._first = result._value = views.by_columns(result._value)
    return result


@public
def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Tensor:
    """Zeros with the shape and dtype of `a`."""
    return full_like(a, 0, dtype, order, shape=shape, device=device)


@public
def ones_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Tensor:
    """Ones with the shape and dtype of `a`."""
    return full_like(a, 1, dtype, order, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


def _fixed(value: Any) -> Any:
    """A number on which a shape depends."""
    if isinstance(value, Tensor):
        cure = "It decides a shape, so name the argument in lt.jit(..., static=...)."
        return value._computed("arange", cure)[()]
    return value


@public
def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """Evenly spaced values in [start, stop)."""
    check_device(device)
    start, stop, step = map(_fixed, (0, start, step) if stop is None else (start, stop, step))
    if dtype is None:
        dtype = np.result_type(np.int64, *(np.asarray(x).dtype for x in (start, stop, step)))
    dtype = arrays.check_dtype(dtype)
    if all(isinstance(x, int | np.integer) for x in (start, stop, step)) and step:
        length = len(range(start, stop, step))
    else:
        length = max(math.ceil(float(stop - start) / float(step)), 0)
    # NumPy rounds the first two values to the dtype, and continues with their difference.
    first, second = np.array([start, start + step]).astype(dtype)
    counter = Tensor(prim.cast(prim.iota(*arrays.check_size((length,))), dtype))
    with np.errstate(over="ignore"):
        return counter if (first, second) == (0, 1) else first + counter * (second - first)


def _diagonal_number(rows: int, columns: int) -> Tensor:
    return arange(columns) - arange(rows)[:, None]


@public
def eye(
    N: int, M: int | None = None, k: Any = 0, dtype: Any = float, *, device: Any = None
) -> Tensor:
    """Ones on the `k`th diagonal, and zeros elsewhere."""
    return astype(
        _diagonal_number(*as_shape((N, N if M is None else M))) == k, dtype, device=device
    )


@public
def tri(N: int, M: int | None = None, k: Any = 0, dtype: Any = float) -> Tensor:
    """Ones on and below the `k`th diagonal, and zeros above it."""
    return astype(_diagonal_number(*as_shape((N, N if M is None else M))) <= k, dtype)


@public
def identity(n: int, dtype: Any = float) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def _triangle(m: Any, keep: Any, k: Any) -> Tensor:
    x = as_tensor(m)
    rows, columns = (x.shape * 2)[-2:]
    return where(keep(_diagonal_number(rows, columns), k), x, zeros((), x.dtype))


@public
def tril(m: Any, k: Any = 0) -> Tensor:
    """`m` with zeros above its `k`th diagonal."""
    return _triangle(m, operator.le, k)


@public
def triu(m: Any, k: Any = 0) -> Tensor:
    """`m` with zeros below its `k`th diagonal."""
    return _triangle(m, operator.ge, k)


@public
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype to which NumPy promotes these."""

    def stand_in(x: Any) -> Any:
        kind = promotion.kind_of(x) if isinstance(x, Tensor) else None
        return x if kind is None else kind() if isinstance(kind, type) else kind

    return np.result_type(*map(stand_in, arrays_and_dtypes))
