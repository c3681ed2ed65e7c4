"""Restates a fit to a sinogram with an operator whose singular values are more nearly level.

Views overlap at low frequencies, so those outweigh the others by up to the number of views. A ramp
filter undoes that, and weights undo the filter, so the objective stays the same. To a primal-dual
method it is a dual step for each frequency.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lazytensor as lt
from lazytensor._language.promotion import inexact
from lazytensor._language.records import nest
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import matched
from lazytensor.linop._arithmetic import by_parts, times
from lazytensor.linop._base import LinearOperator
from lazytensor.linop._radon import Radon
from lazytensor.prox._algebra import Scaled
from lazytensor.prox._term import Term


def _weights(A: Radon) -> NDArray[Any]:
    """A model of the eigenvalues of AAᴴ over the largest, for each cosine along the detector."""
    scanner, views = A._scanner, A.output_shape[-2]
    cycles = np.arange(scanner.detectors) * scanner.depth / (2 * scanner.detectors * scanner.pitch)
    return np.asarray((1 + views / np.maximum(math.pi * cycles, 1)) / (1 + views))


def _filtered(A: Radon, y: Tensor) -> Tensor:
    return times(_weights(A) ** -0.5, by_parts(lambda part: lt.fft.dct(part, norm="ortho"), y))


@nest
class Levelled(LinearOperator):
    A: Radon

    def __init__(self, A: Radon) -> None:
        self._define(A.input_shape, A.output_shape, A=A)

    def _forward(self, x: Tensor) -> Tensor:
        return _filtered(self.A, self.A._forward(x))

    def _adjoint(self, y: Tensor) -> Tensor:
        y = times(_weights(self.A) ** -0.5, y)
        return self.A._adjoint(by_parts(lambda part: lt.fft.idct(part, norm="ortho"), y))


@lt.jit
def _restated(A: Radon, b: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The data and the weights, in the precision of `x`."""
    y = _filtered(A, matched(b, inexact(x)).reshape(A.output_shape))
    return y, lt.broadcast_to(matched(_weights(A), y), y.shape)


def levelled(term: Term, x: Any) -> Term:
    """`term`, restated if it is plain least squares of a `Radon`."""
    if isinstance(term, Scaled):
        return Scaled(levelled(term._term, x), term._factor)
    if not isinstance(term, lt.loss.LeastSquares) or term._misfit.sample_weight is not None:
        return term
    if not isinstance(A := term._operator, Radon):
        return term
    b, weights = _restated(A, term._misfit.data, x)
    return lt.loss.LeastSquares(Levelled(A), b, sample_weight=weights)
