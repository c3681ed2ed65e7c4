"""Random first weights, of shape (*window, inputs, outputs), scaled to keep signals' variance."""

import math
from collections.abc import Callable
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_shape
from lazytensor._language.tensor import Tensor

Initializer = Callable[[Any, Any, Any], Any]  # of a key, a shape and a dtype


def _fans(shape: Any) -> tuple[int, int]:
    """How many values each output reads, and how many each input reaches."""
    if len(sizes := as_shape(shape)) < 2 or 0 in sizes:
        raise ValueError(f"Weights have the shape (..., inputs, outputs), not {sizes}.")
    *window, inputs, outputs = sizes
    return math.prod(window) * inputs, math.prod(window) * outputs


@public
def glorot_uniform(key: Any, shape: Any, dtype: Any = "float32") -> Tensor:
    """Variance 2 / (fan in + fan out), which suits tanh: Glorot and Bengio (2010)."""
    limit = math.sqrt(6 / sum(_fans(shape)))
    weights: Tensor = lt.random.uniform(key, shape, dtype, -limit, limit)
    return weights


@public
def he_normal(key: Any, shape: Any, dtype: Any = "float32") -> Tensor:
    """Variance 2 / fan in, which suits relu: He, Zhang, Ren and Sun (2015)."""
    weights: Tensor = math.sqrt(2 / _fans(shape)[0]) * lt.random.normal(key, shape, dtype)
    return weights


@public
def lecun_normal(key: Any, shape: Any, dtype: Any = "float32") -> Tensor:
    """Variance 1 / fan in: LeCun, Bottou, Orr and Müller (1998)."""
    weights: Tensor = math.sqrt(1 / _fans(shape)[0]) * lt.random.normal(key, shape, dtype)
    return weights
