"""Running sums and products."""

from typing import Any

from codegen.graph import primitives as prim
from codegen.graph.node import Node
from lazytensor._language.promotion import as_axis, as_node, convert
from lazytensor._language.tensor import Tensor
from lazytensor._ops.outputs import public_with_out
from lazytensor._ops.reductions import accumulator


def along(a: Any, axis: Any) -> tuple[Node, int]:
    """An array with its axis, where None asks for the flattened array."""
    x = as_node(a)
    if axis is None or not x.shape:
        x = prim.reshape(x, (x.size,))
    return x, as_axis(0 if axis is None else axis, len(x.shape))


def _running(op: str, a: Any, axis: Any, dtype: Any, include_initial: bool = False) -> Tensor:
    x, axis = along(a, axis)
    x = prim.cumulate(op, convert(Tensor(x), accumulator(x, dtype)), axis)
    if include_initial:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = prim.concat([prim.full(edge, prim.identity(op, x.dtype), x.dtype), x], axis)
    return Tensor(x)


def _named_axis(x: Any, axis: int | None) -> int:
    if axis is None and len(as_node(x).shape) > 1:
        raise ValueError("An array of more than one dimension needs an `axis`.")
    return 0 if axis is None else axis


@public_with_out
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened array."""
    return _running("add", a, axis, dtype)


@public_with_out
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running product along `axis`, or of the flattened array."""
    return _running("multiply", a, axis, dtype)


@public_with_out
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, which may start with a zero."""
    return _running("add", x, _named_axis(x, axis), dtype, include_initial)


@public_with_out
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`, which may start with a one."""
    return _running("multiply", x, _named_axis(x, axis), dtype, include_initial)
