"""Smooth terms. Each has a value `f(x)` and a gradient `f.grad(x)`.

A loss compares `A @ x` with data, and sums over it. `A` is an operator, a dense or sparse matrix,
or None for the identity. Where `A` is orthogonal, all but the two for labels have a prox as well.

`sample_weight` multiplies each row's term. With `intercept=True`, a loss is that of `A @ x + c` for
the best c, which `f.intercept(x)` gives.
"""

from lazytensor.loss._terms import Huber, LeastSquares, Logistic, Multinomial, Poisson, Smooth

__all__ = ["Huber", "LeastSquares", "Logistic", "Multinomial", "Poisson", "Smooth"]
