"""Stochastic optimisers, and `fit`, which compiles whole epochs of them."""

from lazytensor.optim._adaptive import AdaGrad, Adam, AdamW, RMSProp
from lazytensor.optim._files import load, save
from lazytensor.optim._fit import FitResult, fit
from lazytensor.optim._schedules import CosineDecay, ExponentialDecay, StepDecay
from lazytensor.optim._sgd import SAGA, SGD

__all__ = [
    "SAGA",
    "SGD",
    "AdaGrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "FitResult",
    "RMSProp",
    "StepDecay",
    "fit",
    "load",
    "save",
]
