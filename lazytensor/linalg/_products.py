"""Products and diagonals, where `numpy.linalg` differs from NumPy's top level."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops import matrices, products


@public
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of the matrices in the last two axes."""
    return matrices.diagonal(x, offset, -2, -1)


@public
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum along a diagonal of the matrices in the last two axes."""
    return matrices.trace(x, offset, -2, -1, dtype)


@public
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The outer product of two vectors."""
    x, y = Tensor(as_node(x1)), Tensor(as_node(x2))
    if (x.ndim, y.ndim) != (1, 1):
        raise ValueError(f"outer needs two vectors, not shapes {x.shape} and {y.shape}.")
    return products.outer(x, y)


@public
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `axis`."""
    x, y = Tensor(as_node(x1)), Tensor(as_node(x2))
    if (x.shape[axis], y.shape[axis]) != (3, 3):
        raise ValueError(f"cross needs vectors of length 3, not shapes {x.shape} and {y.shape}.")
    return matrices.cross(x, y, axis=axis)


@public
def multi_dot(arrays: Iterable[Any]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and last may be vectors."""
    chain = [Tensor(as_node(each)) for each in arrays]
    if len(chain) < 2:
        raise ValueError("multi_dot needs two or more arrays.")
    if len(chain) == 2:
        return products.dot(*chain)
    shape = chain[0].shape[:-1] + chain[-1].shape[1:]
    chain[0] = chain[0][None] if chain[0].ndim == 1 else chain[0]
    chain[-1] = chain[-1][:, None] if chain[-1].ndim == 1 else chain[-1]
    if any(each.ndim != 2 for each in chain):
        raise np.linalg.LinAlgError("multi_dot needs matrices, with vectors only at the ends.")
    sides = [len(each) for each in chain] + [chain[-1].shape[1]]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The multiplications for chain[i:j], and where to split it."""
        options = (
            (cheapest(i, k)[0] + cheapest(k, j)[0] + sides[i] * sides[k] * sides[j], k)
            for k in range(i + 1, j)
        )
        return min(options, default=(0, i))

    def product(i: int, j: int) -> Tensor:
        split = cheapest(i, j)[1]
        return chain[i] if j == i + 1 else product(i, split) @ product(split, j)

    return product(0, len(chain)).reshape(shape).copy()
