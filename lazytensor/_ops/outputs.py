"""NumPy's `out=` and `where=`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.graph import primitives as prim
from codegen.graph.node import BOOL, Node, Shape
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.tensor import Tensor
from lazytensor._ops.ragged import Ragged


def destination(target: Any) -> Tensor:
    """`target`, which is about to be written to."""
    if isinstance(target, Ragged):
        target._refuse()
    if not isinstance(target, Tensor):
        raise TypeError(
            "A tensor cannot be written into a NumPy array.\n"
            "Write `x = x + t` rather than `x += t`, or make `x` a tensor with lt.asarray."
        )
    if target._scalar:
        raise TypeError("A scalar cannot be written to.\nMake it a 0-d array with lt.asarray.")
    return target


def write_result(
    name: str, result: Node, out: Any, casting: Any = "same_kind", where: Any = True
) -> Tensor:
    target = destination(out)
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"Cannot cast the {result.dtype} result of {name} to its output's {target.dtype}."
        )
    value = promotion.broadcast_into(promotion.convert(Tensor(result), target.dtype), target.shape)
    if where is not True:
        value = prim.elementwise("where", as_mask(where, target.shape), value, target._node)
    target._write(value)
    return target


def public_with_out(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As `public`, and adds the keyword `out`."""

    @functools.wraps(function)
    def writing(*args: Any, out: Any = None, **kwargs: Any) -> Tensor:
        result, name = function(*args, **kwargs), function.__name__
        if out is None:
            return result
        target = destination(out)
        if target.shape != result.shape:
            raise ValueError(f"{name} gives the shape {result.shape}, but `out` has {out.shape}.")
        if prim.real_dtype(target.dtype).itemsize > prim.real_dtype(result.dtype).itemsize:
            raise TypeError(
                f"{name} computes in {result.dtype}, but `out` is {target.dtype}, in which NumPy "
                "may compute.\nConvert the operands with astype first."
            )
        return write_result(name, result._node, target)

    return public(writing)


def as_mask(where: Any, shape: Shape) -> Node:
    mask = promotion.as_node(where)
    if mask.dtype != BOOL:
        raise TypeError(f"`where` must be Boolean, not {mask.dtype}.")
    return promotion.broadcast_into(mask, shape)
