"""Smooth terms. Each has a value `f(x)` and a gradient `f.grad(x)`.

A loss compares `A @ x` with data, and sums over it. `A` is an operator, a dense or sparse matrix,
or None for the identity. Where `A` is orthogonal, all but the logistic loss have a prox as well.
"""

from lazytensor.loss._terms import Huber, LeastSquares, Logistic, Poisson, Smooth

__all__ = ["Huber", "LeastSquares", "Logistic", "Poisson", "Smooth"]
