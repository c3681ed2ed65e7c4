"""Functions that replace or pass over NaN."""

from typing import Any

import numpy as np

from lazytensor._language.errors import public
from lazytensor._language.promotion import as_node
from lazytensor._language.tensor import Tensor
from lazytensor._ops.elementwise import from_parts, isnan, where
from lazytensor._ops.outputs import write_result


@public
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """`x` with numbers for NaN and the infinities: by default zero and the largest finite ones."""
    y = Tensor(as_node(x))
    if y.dtype.kind == "c":
        y = from_parts(*(nan_to_num(part, True, nan, posinf, neginf) for part in (y.real, y.imag)))
    elif y.dtype.kind == "f":
        largest = np.finfo(y.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for found, number in (isnan(y), nan), (y == np.inf, high), (y == -np.inf, low):
            y = where(found, Tensor(as_node(number)).astype(y.dtype), y)
    if copy or not isinstance(x, Tensor) or x._scalar:
        return y
    return write_result("nan_to_num", y._node, x)
