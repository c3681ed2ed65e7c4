"""Activations. They keep NaN, and at a kink take the slope on its left, as PyTorch's do."""

import math
from typing import Any

import lazytensor as lt
from lazytensor._language.errors import public
from lazytensor._language.promotion import inexact
from lazytensor._language.tensor import Tensor

sigmoid, tanh = lt.sigmoid, lt.tanh


@public
def relu(x: Any) -> Tensor:
    """`max(x, 0)`."""
    return lt.where(x <= 0, 0, x)


@public
def leaky_relu(x: Any, slope: Any = 0.01) -> Tensor:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return lt.where(x <= 0, slope * x, x)


@public
def elu(x: Any) -> Tensor:
    """`x` where it is positive, and `exp(x) - 1` elsewhere."""
    # An overflow on the unused side would still reach the gradient.
    return lt.where(x <= 0, lt.expm1(lt.where(x <= 0, x, 0)), x)


@public
def softplus(x: Any) -> Tensor:
    """`log(1 + exp(x))`."""
    result: Tensor = lt.logaddexp(inexact(x), 0)
    return result


@public
def silu(x: Any) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    result: Tensor = x * sigmoid(x)
    return result


@public
def gelu(x: Any) -> Tensor:
    """Hendrycks and Gimpel's (2016) unit, in its tanh form, which is JAX's default."""
    result: Tensor = 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return result
