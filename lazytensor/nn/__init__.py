"""Small neural networks. A layer holds no weights: `init` makes them, as a plain nest."""

from lazytensor.nn._activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from lazytensor.nn._images import AveragePool, Conv, MaxPool, flatten
from lazytensor.nn._initializers import glorot_uniform, he_normal, lecun_normal
from lazytensor.nn._layers import MLP, Dense, Layer, Sequential
from lazytensor.nn._losses import (
    binary_cross_entropy,
    cross_entropy,
    huber,
    mean_absolute_error,
    mean_squared_error,
)

__all__ = [
    "MLP",
    "AveragePool",
    "Conv",
    "Dense",
    "Layer",
    "MaxPool",
    "Sequential",
    "binary_cross_entropy",
    "cross_entropy",
    "elu",
    "flatten",
    "gelu",
    "glorot_uniform",
    "he_normal",
    "huber",
    "leaky_relu",
    "lecun_normal",
    "mean_absolute_error",
    "mean_squared_error",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]
